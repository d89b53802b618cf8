"""RandomErasing (Zhong et al., 2020)."""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator, TypeAdapter

from batchwell._core.arrays import NDArray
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
from batchwell_service.engine.ops.operation import Erased, Operation, below
from batchwell_service.engine.ops.shapes import Shapes

ERASURE_UNIFORMS = BOX_UNIFORMS + 2  # the last two are the key of any noise

_NUMBERS = TypeAdapter(tuple[Number, ...])


def draw_erasures(
    uniforms: NDArray, shapes: Shapes, scale: Any, ratio: tuple[float, float], wanted: NDArray
) -> NDArray:
    """Return each sample's box and key. The box is empty if it is not wanted, or none fitted."""
    for_box, for_key = uniforms[:BOX_UNIFORMS], uniforms[BOX_UNIFORMS:]
    heights, widths = attempted_sides(for_box, shapes, scale, ratio)
    fits = (heights < shapes.height) & (widths < shapes.width)
    boxes, found = first_that_fits(for_box, shapes, heights, widths, fits)
    boxes[~(found & wanted)] = 0
    return np.concatenate((boxes, below(for_key, 2**32).T), 1)


def _value(value: Any) -> Any:
    if value is None or value == "random":  # v2 keeps the second as the first
        return "random"
    if isinstance(value, str) or not listed(value):
        raise ValueError('give a number, one for each channel, or "random"')
    return _NUMBERS.validate_python(listed(value))


class RandomErasing(Operation):
    """Writes `value`, or standard normal noise, into a box of random area and aspect ratio."""

    example = ""
    erases = True

    p: Probability = 0.5
    scale: Annotated[tuple[Probability, Probability], Two, Ascending] = (0.02, 0.33)
    ratio: PositiveRange = (0.3, 3.3)
    value: Annotated[tuple[float, ...] | Literal["random"], PlainValidator(_value)] = default(0)
    inplace: InPlace = False

    @property
    def varies(self) -> bool:
        return self.p > 0

    @property
    def erased_values(self) -> list[Erased]:
        return ["pixel" if self.value == "random" else self.value]

    def output_shapes(self, shapes: Shapes) -> Shapes:
        if self.value != "random":
            check_per_channel("value", self.value, shapes)
        return shapes

    def draw(self, samples: Samples) -> None:
        uniforms = self.uniforms(samples, 1 + ERASURE_UNIFORMS)
        wanted = uniforms[0] < self.p
        samples.draws.erasures.append(
            draw_erasures(uniforms[1:], samples.shapes, self.scale, self.ratio, wanted)
        )
