"""RandomErasing (Zhong et al., 2020)."""

from typing import Annotated, Any

from pydantic import BeforeValidator

from batchwell_service.engine.ops.arguments import (
    Ascending,
    InPlace,
    Number,
    PositiveRange,
    Probability,
    Two,
    check_per_channel,
    default,
    listed,
)
from batchwell_service.engine.ops.boxes import BOX_UNIFORMS, attempted_sides, first_that_fits
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes


def _numbers(value: Any) -> Any:
    if value is None or isinstance(value, str):
        raise ValueError("random values are not served: give a number, or one for each channel")
    if not listed(value):
        raise ValueError("give a number, or one for each channel")
    return listed(value)


class RandomErasing(Operation):
    """Writes `value` into a box of random area and aspect ratio."""

    example = ""
    erases = True

    p: Probability = 0.5
    scale: Annotated[tuple[Probability, Probability], Two, Ascending] = (0.02, 0.33)
    ratio: PositiveRange = (0.3, 3.3)
    value: Annotated[tuple[Number, ...], BeforeValidator(_numbers)] = default(0)
    inplace: InPlace = False

    @property
    def varies(self) -> bool:
        return self.p > 0

    def output_shapes(self, shapes: Shapes) -> Shapes:
        check_per_channel("value", self.value, shapes)
        return shapes

    def draw(self, samples: Samples) -> None:
        uniforms, shapes = self.uniforms(samples, 1 + BOX_UNIFORMS), samples.shapes
        heights, widths = attempted_sides(uniforms[1:], shapes, self.scale, self.ratio)
        fits = (heights < shapes.height) & (widths < shapes.width)
        boxes, found = first_that_fits(uniforms[1:], shapes, heights, widths, fits)
        boxes[~found | (uniforms[0] >= self.p)] = 0
        samples.draws.erasures.append(boxes)
