"""ColorJitter."""

import itertools
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels import blend
from batchwell_service.engine.kernels.hue import shift_hue
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.arguments import (
    Ascending,
    NotNegative,
    Numeric,
    Two,
    default,
    either_way,
)
from batchwell_service.engine.ops.draws import Function, Samples
from batchwell_service.engine.ops.masks import colour
from batchwell_service.engine.ops.operation import Operation, below, between
from batchwell_service.engine.ops.turns import in_turns

_ORDERS = np.array(list(itertools.permutations(range(4))))


@colour
def adjust_brightness(images: Images, brightness_factor: NDArray) -> None:
    blend.blend_with_flat(images, images.each(brightness_factor, np.float32), False)


@colour
def adjust_contrast(images: Images, contrast_factor: NDArray) -> None:
    blend.blend_with_flat(images, images.each(contrast_factor, np.float32), True)


@colour
def adjust_saturation(images: Images, saturation_factor: NDArray) -> None:
    blend.blend_with_grey(images, images.each(saturation_factor, np.float32))


@colour
def adjust_hue(images: Images, hue_factor: NDArray) -> None:
    in_turns(shift_hue, images, (hue_factor * 255).astype(np.int32))


def _around_one(value: Any) -> Any:
    if not isinstance(value, int | float | None):
        return value
    less, more = either_way(value or 0)
    return max(1 + less, 0), 1 + more


Turn = Annotated[float, Field(ge=-0.5, le=0.5), Numeric]
Factors = Annotated[tuple[NotNegative, NotNegative], Two, BeforeValidator(_around_one), Ascending]
Turns = Annotated[
    tuple[Turn, Turn], Two, BeforeValidator(lambda x: either_way(0 if x is None else x)), Ascending
]


class ColorJitter(Operation):
    """Changes brightness, contrast, saturation and hue by uniform amounts, in a random order."""

    example = "0.4, 0.4, 0.4, 0.1"

    brightness: Factors = default(0)
    contrast: Factors = default(0)
    saturation: Factors = default(0)
    hue: Turns = default(0)

    def draw(self, samples: Samples) -> None:
        uniforms, coloured = self.uniforms(samples, 5), samples.shapes.channels == 3
        brightness = between(uniforms[0], *self.brightness)
        contrast = between(uniforms[1], *self.contrast)
        saturation = between(uniforms[2], *self.saturation)
        hue = between(uniforms[3], *self.hue)
        steps: tuple[tuple[Function, NDArray, dict[str, Any]], ...] = (
            (adjust_brightness, brightness != 1, {"brightness_factor": brightness}),
            (adjust_contrast, contrast != 1, {"contrast_factor": contrast}),
            (adjust_saturation, coloured & (saturation != 1), {"saturation_factor": saturation}),
            # Even a turn of 0 changes levels, since HSV has only 8 bits.
            (adjust_hue, coloured & any(self.hue), {"hue_factor": hue}),
        )
        for turn in _ORDERS[below(uniforms[4], len(_ORDERS))].T:
            for number, (function, changes, arguments) in enumerate(steps):
                samples.call(function, when=changes & (turn == number), **arguments)
