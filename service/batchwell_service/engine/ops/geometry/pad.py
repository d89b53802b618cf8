"""Pad."""

from typing import Any

import numpy as np

from batchwell_service.engine.kernels import box
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.arguments import (
    Fill,
    MaskFill,
    Padding,
    PaddingMode,
    check_per_channel,
    default,
    fill_levels,
)
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import as_v2, geometry
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


@geometry(as_v2(masks.pad, "padding", "padding_mode"))
def pad(images: Images, padding: Any, fill: tuple[float, ...], padding_mode: str) -> None:
    corners = -images.each(np.asarray(padding)[..., 1::-1], np.int64, 2)
    mode = box.PADDING_MODES.index(padding_mode)
    box.take_windows(images, corners, (1, 1), mode, fill_levels(fill))


def padded(shapes: Shapes, padding: Any) -> Shapes:
    left, top, right, bottom = np.asarray(padding).T
    return shapes.resized(shapes.height + top + bottom, shapes.width + left + right)


def call_pad(samples: Samples, padding: Any, fill: tuple[float, ...], mode: str) -> None:
    """`padding` is (left, top, right, bottom), or an array of one for each sample."""
    before = samples.shapes
    after = padded(before, padding)
    arguments = {"padding": padding, "fill": fill, "padding_mode": mode}
    samples.call(pad, when=after.differ_from(before), becomes=after, **arguments)


class Pad(Operation):
    """Adds a border of one width, of `(sides, top and bottom)`, or `(left, top, right, bottom)`."""

    example = '6, padding_mode="reflect"'
    random = False

    padding: Padding
    fill: Fill = default(0)
    padding_mode: PaddingMode = "constant"
    mask_fill: MaskFill = None

    def output_shapes(self, shapes: Shapes) -> Shapes:
        check_per_channel("fill", self.fill, shapes)
        return padded(shapes, self.padding)

    def draw(self, samples: Samples) -> None:
        call_pad(samples, self.padding, self.fill, self.padding_mode)
