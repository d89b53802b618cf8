"""RandomCrop."""

from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, StrictBool

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels import box
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import (
    Fill,
    MaskFill,
    Padding,
    PaddingMode,
    Size,
    check_per_channel,
    default,
    fill_levels,
)
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.pad import call_pad, padded
from batchwell_service.engine.ops.masks import geometry
from batchwell_service.engine.ops.operation import Operation, below
from batchwell_service.engine.ops.shapes import Shapes


@geometry()
def crop(images: Images, top: NDArray, left: NDArray, height: int, width: int) -> None:
    """Outside the image it is black."""
    box.take_windows(images, np.stack((top, left), 1), (1, 1), 0, fill_levels((0,)))


def call_crop(samples: Samples, top: NDArray, left: NDArray, height: int, width: int) -> None:
    before = samples.shapes
    after = before.resized(height, width)
    window = {"top": top, "left": left, "height": height, "width": width}
    samples.will_read_only(top, left, height, width)
    samples.call(crop, when=after.differ_from(before), becomes=after, **window)


class RandomCrop(Operation):
    """Pads, and then crops at a uniform place."""

    example = "32, padding=4"
    crops = True

    size: Size
    padding: Annotated[Padding, BeforeValidator(lambda value: 0 if value is None else value)] = (
        default(None)
    )
    pad_if_needed: StrictBool = False
    fill: Fill = default(0)
    padding_mode: PaddingMode = "constant"
    mask_fill: MaskFill = None

    def shapes_on_the_way(self, shapes: Shapes) -> list[Shapes]:
        shapes = padded(shapes, self.padding)
        return [padded(shapes, self._needed(shapes)) if self.pad_if_needed else shapes]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        check_per_channel("fill", self.fill, shapes)
        (larger,), (height, width) = self.shapes_on_the_way(shapes), self.size
        larger.require(
            (larger.height >= height) & (larger.width >= width),
            f"size={self.size} does not fit in {{image}}: give a smaller size, more padding, or "
            "pad_if_needed=True",
        )
        return shapes.resized(height, width)

    def draw(self, samples: Samples) -> None:
        call_pad(samples, self.padding, self.fill, self.padding_mode)
        if self.pad_if_needed:
            call_pad(samples, self._needed(samples.shapes), self.fill, self.padding_mode)
        down, across = self.uniforms(samples, 2)
        shapes, (height, width) = samples.shapes, self.size
        top, left = below(down, shapes.height - height + 1), below(across, shapes.width - width + 1)
        call_crop(samples, top, left, height, width)

    def _needed(self, shapes: Shapes) -> NDArray:
        """torchvision adds all that an axis lacks to each of its two ends."""
        rows, columns = np.maximum(self.size - shapes.table[:, 1:], 0).T
        return np.stack((columns, rows, columns, rows), 1)
