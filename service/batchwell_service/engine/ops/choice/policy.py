"""What AutoAugment, RandAugment and TrivialAugmentWide share: primitives and their magnitudes."""

import math
from enum import IntEnum
from functools import lru_cache
from typing import Annotated, Any, ClassVar, NamedTuple

import numpy as np
from pydantic import Field

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels import math64
from batchwell_service.engine.kernels.table import autocontrast, equalize
from batchwell_service.engine.ops.arguments import Numeric, check_per_channel
from batchwell_service.engine.ops.colour.color_jitter import (
    adjust_brightness,
    adjust_contrast,
    adjust_saturation,
)
from batchwell_service.engine.ops.colour.random_adjust_sharpness import adjust_sharpness
from batchwell_service.engine.ops.colour.random_invert import invert
from batchwell_service.engine.ops.colour.random_posterize import posterize
from batchwell_service.engine.ops.colour.random_solarize import solarize
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.random_affine import affine
from batchwell_service.engine.ops.geometry.random_rotation import rotate
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.shapes import Shapes

Bins = Annotated[int, Field(ge=2, le=256), Numeric]


class Primitive(IntEnum):
    """What a policy may do to an image. RandAugment and TrivialAugmentWide never invert."""

    IDENTITY, SHEAR_X, SHEAR_Y, TRANSLATE_X, TRANSLATE_Y, ROTATE = range(6)
    BRIGHTNESS, COLOR, CONTRAST, SHARPNESS = range(6, 10)
    POSTERIZE, SOLARIZE, AUTOCONTRAST, EQUALIZE, INVERT = range(10, 15)


class Strongest(NamedTuple):
    """The magnitudes of a policy's last bin. The defaults are AutoAugment's and RandAugment's."""

    shear: float = 0.3
    shift_pixels: float = 0
    shift_share: float = 150 / 331  # of the side
    degrees: float = 30
    enhancement: float = 0.9
    dropped_bits: int = 4


def _spaced(first: Any, last: Any, bins: int, chosen: NDArray) -> NDArray:
    """Return torch.linspace(first, last, bins)[chosen], which counts from the nearer end."""
    first, last = (np.asarray(each, np.float32) for each in (first, last))
    step = ((last - first) / np.float32(bins - 1)).astype(float)
    exact = np.where(chosen < bins // 2, first + step * chosen, last - step * (bins - 1 - chosen))
    rounded: NDArray = exact.astype(np.float32).astype(float)
    return rounded


@lru_cache(maxsize=64)
def _magnitudes(strongest: Strongest, bins: int) -> NDArray:
    """Return each primitive's argument for each bin, but for shifts, which depend on the image."""
    every, magnitudes = np.arange(bins), np.zeros((len(Primitive), bins))
    slopes = _spaced(0, strongest.shear, bins, every)
    magnitudes[Primitive.SHEAR_X : Primitive.SHEAR_Y + 1] = [
        math.degrees(math64.atan(each)) for each in slopes
    ]
    magnitudes[Primitive.ROTATE] = _spaced(0, strongest.degrees, bins, every)
    magnitudes[Primitive.BRIGHTNESS : Primitive.SHARPNESS + 1] = _spaced(
        0, strongest.enhancement, bins, every
    )
    bins_per_bit = np.float32((bins - 1) / strongest.dropped_bits)
    magnitudes[Primitive.POSTERIZE] = 8 - np.rint(every.astype(np.float32) / bins_per_bit)
    magnitudes[Primitive.SOLARIZE] = _spaced(255, 0, bins, every)
    return magnitudes


class Policy(Operation):
    """An operation that picks primitives. Each subclass has `interpolation` and `fill`."""

    strongest: ClassVar[Strongest] = Strongest()

    @property
    def moves(self) -> bool:
        return True

    @property
    def _warping(self) -> dict[str, Any]:
        """Subclasses declare these two themselves, since torchvision has them last."""
        return self.model_dump(include={"interpolation", "fill"})

    def output_shapes(self, shapes: Shapes) -> Shapes:
        check_per_channel("fill", self._warping["fill"], shapes)
        return shapes

    def call_primitives(
        self, samples: Samples, primitives: NDArray, chosen: NDArray, bins: int, negative: NDArray
    ) -> None:
        """Give each sample its primitive, at the magnitude of its chosen bin and with its sign."""
        shapes, strongest = samples.shapes, self.strongest
        gets = primitives == np.arange(len(Primitive))[:, None]
        magnitude, sign = _magnitudes(strongest, bins)[primitives, chosen], 1 - 2 * negative
        signed, factor, moves = sign * magnitude, 1 + sign * magnitude, magnitude != 0
        warping = self._warping

        along = gets[Primitive.SHEAR_X : Primitive.SHEAR_Y + 1].T
        shearing: dict[str, Any] = {
            "shear": np.where(along, signed[:, None], 0),
            "translate": (0, 0),
            "center": (0, 0),
        }
        samples.call(affine, when=along.any(1) & moves, angle=0.0, scale=1.0, **shearing, **warping)

        side = np.where(gets[Primitive.TRANSLATE_X], shapes.width, shapes.height)
        farthest = strongest.shift_pixels + strongest.shift_share * side
        pixels = sign * _spaced(0, farthest, bins, chosen).astype(np.int64)
        shift = gets[Primitive.TRANSLATE_X : Primitive.TRANSLATE_Y + 1].T * pixels[:, None]
        shifting: dict[str, Any] = {"shear": (0.0, 0.0), "translate": shift, "center": None}
        samples.call(affine, when=shift.any(1), angle=0.0, scale=1.0, **shifting, **warping)

        turning: dict[str, Any] = {"angle": signed, "expand": False, "center": None}
        samples.call(rotate, when=gets[Primitive.ROTATE] & moves, **turning, **warping)
        samples.call(
            adjust_brightness, when=gets[Primitive.BRIGHTNESS] & moves, brightness_factor=factor
        )
        coloured = gets[Primitive.COLOR] & (shapes.channels == 3)
        samples.call(adjust_saturation, when=coloured & moves, saturation_factor=factor)
        samples.call(adjust_contrast, when=gets[Primitive.CONTRAST] & moves, contrast_factor=factor)
        samples.call(
            adjust_sharpness, when=gets[Primitive.SHARPNESS] & moves, sharpness_factor=factor
        )
        bits = magnitude.astype(np.int64)
        samples.call(posterize, when=gets[Primitive.POSTERIZE] & (bits < 8), bits=bits)
        samples.call(solarize, when=gets[Primitive.SOLARIZE], threshold=magnitude)
        samples.call(autocontrast, when=gets[Primitive.AUTOCONTRAST])
        samples.call(equalize, when=gets[Primitive.EQUALIZE])
        samples.call(invert, when=gets[Primitive.INVERT])
