"""timm's CenterCropOrPad."""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.ops.arguments import (
    Fill,
    MaskFill,
    PaddingMode,
    Size,
    check_per_channel,
    default,
)
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.center_crop import CenterCrop
from batchwell_service.engine.ops.geometry.pad import call_pad, padded
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


class CenterCropOrPad(Operation):
    """Crops the centre, and pads a smaller image as Pad does. It is timm's."""

    example = "(20, 44), fill=128"
    crops = True
    random = False

    size: Size
    fill: Fill = default(0)
    padding_mode: PaddingMode = "constant"
    mask_fill: MaskFill = 0

    def shapes_on_the_way(self, shapes: Shapes) -> list[Shapes]:
        return [padded(shapes, self._needed(shapes))]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        check_per_channel("fill", self.fill, shapes[self._needed(shapes).any(1)])
        return shapes.resized(*self.size)

    def draw(self, samples: Samples) -> None:
        call_pad(samples, self._needed(samples.shapes), self.fill, self.padding_mode)
        CenterCrop(size=self.size).draw(samples)

    def _needed(self, shapes: Shapes) -> NDArray:
        """The larger half of what an axis lacks goes last."""
        lack = np.maximum(self.size - shapes.table[:, 1:], 0)[:, ::-1]
        return np.hstack((lack // 2, lack - lack // 2))
