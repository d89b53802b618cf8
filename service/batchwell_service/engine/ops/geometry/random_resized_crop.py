"""RandomResizedCrop."""

from typing import Annotated

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.arguments import (
    Antialias,
    Ascending,
    NotNegative,
    PositiveRange,
    ResizeFilter,
    Size,
    Two,
)
from batchwell_service.engine.ops.boxes import BOX_UNIFORMS, attempted_sides, first_that_fits
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.resize import resize_boxes
from batchwell_service.engine.ops.masks import as_v2, geometry
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


@geometry(as_v2(masks.resized_crop, "top", "left", "height", "width", "size"))
def resized_crop(
    images: Images,
    top: NDArray,
    left: NDArray,
    height: NDArray,
    width: NDArray,
    size: tuple[int, int],
    interpolation: str,
) -> None:
    resize_boxes(images, np.stack((top, left, height, width), 1), interpolation)


class ResizedCrop(Operation):
    """What torchvision's and timm's share: all but the filter."""

    size: Size
    scale: Annotated[tuple[NotNegative, NotNegative], Two, Ascending] = (0.08, 1.0)
    ratio: PositiveRange = (3 / 4, 4 / 3)

    def output_shapes(self, shapes: Shapes) -> Shapes:
        shapes.require(
            self._central_boxes(shapes)[:, 2:].min(1) > 0,
            f"ratio={self.ratio} can leave nothing of {{image}}: give a range nearer to 1",
        )
        return shapes.resized(*self.size)

    def call_crop(self, samples: Samples, uniforms: NDArray, interpolation: str) -> None:
        shapes = samples.shapes
        widths, heights = attempted_sides(uniforms, shapes, self.scale, self.ratio)
        fits = (widths > 0) & (widths <= shapes.width) & (heights > 0) & (heights <= shapes.height)
        boxes, found = first_that_fits(uniforms, shapes, heights, widths, fits)
        if not found.all():
            boxes[~found] = self._central_boxes(shapes[~found])
        top, left, height, width = boxes.T
        after = shapes.resized(*self.size)
        changes = after.differ_from(shapes) | (height < shapes.height) | (width < shapes.width)
        window = {"top": top, "left": left, "height": height, "width": width}
        resizing = {"size": self.size, "interpolation": interpolation}
        samples.will_read_only(top, left, height, width)
        samples.call(resized_crop, when=changes, becomes=after, **window, **resizing)

    def _central_boxes(self, shapes: Shapes) -> NDArray:
        """When no attempt fits: the largest box in the centre whose ratio is within the range."""
        (least, most), ratios = self.ratio, shapes.width / shapes.height
        height = np.where(ratios < least, np.rint(shapes.width / least), shapes.height)
        width = np.where(ratios > most, np.rint(shapes.height * most), shapes.width)
        top, left = (shapes.height - height) // 2, (shapes.width - width) // 2
        return np.stack((top, left, height, width), 1).astype(np.int64)


class RandomResizedCrop(ResizedCrop):
    """Crops a box of random area and aspect ratio, and resizes it to `size`."""

    example = "32, scale=(0.3, 1)"
    crops = True

    interpolation: ResizeFilter = "bilinear"
    antialias: Antialias = True

    def draw(self, samples: Samples) -> None:
        self.call_crop(samples, self.uniforms(samples, BOX_UNIFORMS), self.interpolation)
