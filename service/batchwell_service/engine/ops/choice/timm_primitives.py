"""The primitives of timm's RandAugment, and the argument that each takes at a magnitude.

`timm_NAME` has the arguments of the function NAME in `timm.data.auto_augment`. The last bit of an
argument can decide a pixel, so the formulas keep the order of timm's products.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels import math64, table
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.arguments import PILLOW_FILTERS
from batchwell_service.engine.ops.colour import color_jitter
from batchwell_service.engine.ops.colour.pillow_blur import pillow_blur
from batchwell_service.engine.ops.colour.random_adjust_sharpness import adjust_sharpness
from batchwell_service.engine.ops.colour.random_invert import invert
from batchwell_service.engine.ops.colour.random_posterize import posterize
from batchwell_service.engine.ops.colour.random_solarize import solarize
from batchwell_service.engine.ops.draws import Call, Function
from batchwell_service.engine.ops.geometry.random_affine import warp_images
from batchwell_service.engine.ops.geometry.random_rotation import rotate
from batchwell_service.engine.ops.masks import OnMasks, colour, geometry

Levels = tuple[int, ...]

_X_BY_Y, _X_OFFSET, _Y_BY_X, _Y_OFFSET = 1, 2, 3, 5  # places in an affine matrix


def _warp(images: Images, place: int, value: NDArray, resample: int, fillcolor: Levels) -> None:
    matrices = images.each((1, 0, 0, 0, 1, 0), width=6)
    matrices[:, place] = value
    warp_images(images, matrices, PILLOW_FILTERS[resample], fillcolor)


def _affine_on_masks(
    call: Call, name: str, axis: int, along: Any
) -> tuple[Function, dict[str, Any]]:
    still = {"angle": 0.0, "translate": (0, 0), "scale": 1.0, "shear": (0.0, 0.0), "center": (0, 0)}
    return masks.affine, {
        **still,
        name: np.outer(along, np.eye(2)[axis]),
        "fill": call.for_masks["fill"],
    }


def _shearing(axis: int) -> OnMasks:
    def on_masks(call: Call) -> tuple[Function, dict[str, Any]]:
        angles = [math.degrees(math64.atan(each)) for each in call.arguments["factor"].tolist()]
        return _affine_on_masks(call, "shear", axis, angles)

    return on_masks


def _shifting(axis: int) -> OnMasks:
    def on_masks(call: Call) -> tuple[Function, dict[str, Any]]:
        given, sides = call.arguments, call.new_shapes[:, 2 - axis]
        pixels = given["pixels"] if "pixels" in given else given["pct"] * sides
        return _affine_on_masks(call, "translate", axis, -np.floor(pixels + 0.5))  # as Pillow

    return on_masks


def _turning(call: Call) -> tuple[Function, dict[str, Any]]:
    turn = {"angle": call.arguments["degrees"], "expand": False, "center": None}
    return masks.rotate, {**turn, "fill": call.for_masks["fill"]}


@geometry(_shearing(0))
def timm_shear_x(images: Images, factor: NDArray, resample: int, fillcolor: Levels) -> None:
    _warp(images, _X_BY_Y, factor, resample, fillcolor)


@geometry(_shearing(1))
def timm_shear_y(images: Images, factor: NDArray, resample: int, fillcolor: Levels) -> None:
    _warp(images, _Y_BY_X, factor, resample, fillcolor)


@geometry(_shifting(0))
def timm_translate_x_abs(images: Images, pixels: NDArray, resample: int, fillcolor: Levels) -> None:
    _warp(images, _X_OFFSET, pixels, resample, fillcolor)


@geometry(_shifting(1))
def timm_translate_y_abs(images: Images, pixels: NDArray, resample: int, fillcolor: Levels) -> None:
    _warp(images, _Y_OFFSET, pixels, resample, fillcolor)


@geometry(_shifting(0))
def timm_translate_x_rel(images: Images, pct: NDArray, resample: int, fillcolor: Levels) -> None:
    _warp(images, _X_OFFSET, pct * images.new_shapes[:, 2], resample, fillcolor)


@geometry(_shifting(1))
def timm_translate_y_rel(images: Images, pct: NDArray, resample: int, fillcolor: Levels) -> None:
    _warp(images, _Y_OFFSET, pct * images.new_shapes[:, 1], resample, fillcolor)


@geometry(_turning)
def timm_rotate(images: Images, degrees: NDArray, resample: int, fillcolor: Levels) -> None:
    rotate(images, degrees, PILLOW_FILTERS[resample], False, None, fillcolor)


@colour
def timm_auto_contrast(images: Images) -> None:
    table.autocontrast(images)


@colour
def timm_equalize(images: Images) -> None:
    table.equalize(images)


@colour
def timm_invert(images: Images) -> None:
    invert(images)


@colour
def timm_posterize(images: Images, bits_to_keep: NDArray) -> None:
    posterize(images, bits_to_keep.clip(0, 8))


@colour
def timm_solarize(images: Images, thresh: NDArray) -> None:
    solarize(images, thresh)


@colour
def timm_solarize_add(images: Images, add: NDArray) -> None:
    """Brighten the darker half of the levels. `add` is at most 128, so none passes 255."""
    table.look_up(images, table.LEVELS + add.astype(np.uint8)[:, None] * (table.LEVELS < 128))


@colour
def timm_color(images: Images, factor: NDArray) -> None:
    color_jitter.adjust_saturation(images, factor)


@colour
def timm_desaturate(images: Images, factor: NDArray) -> None:
    color_jitter.adjust_saturation(images, 1 - factor)


@colour
def timm_contrast(images: Images, factor: NDArray) -> None:
    color_jitter.adjust_contrast(images, factor)


@colour
def timm_brightness(images: Images, factor: NDArray) -> None:
    color_jitter.adjust_brightness(images, factor)


@colour
def timm_sharpness(images: Images, factor: NDArray) -> None:
    adjust_sharpness(images, factor)


@colour
def timm_gaussian_blur(images: Images, factor: NDArray) -> None:
    pillow_blur(images, factor)


class Strength(NamedTuple):
    """What an argument is made from."""

    share: NDArray  # the magnitude over 10
    signed: NDArray  # and that with a random sign
    translate_const: float
    translate_pct: float

    def steps(self, count: int) -> NDArray:
        return (self.share * count).astype(np.int64)

    def within(self, least: float, most: float) -> NDArray:
        return np.asarray(np.minimum(least + (most - least) * self.share, most))


class Primitive(NamedTuple):
    """A function, and the name and the formula of its argument, if it has one."""

    function: Function
    argument: str = ""
    formula: Callable[[Strength], NDArray] | None = None


WARPS = {
    "Rotate": Primitive(timm_rotate, "degrees", lambda s: s.signed * 30),
    "ShearX": Primitive(timm_shear_x, "factor", lambda s: s.signed * 0.3),
    "ShearY": Primitive(timm_shear_y, "factor", lambda s: s.signed * 0.3),
    "TranslateX": Primitive(timm_translate_x_abs, "pixels", lambda s: s.signed * s.translate_const),
    "TranslateY": Primitive(timm_translate_y_abs, "pixels", lambda s: s.signed * s.translate_const),
    "TranslateXRel": Primitive(timm_translate_x_rel, "pct", lambda s: s.signed * s.translate_pct),
    "TranslateYRel": Primitive(timm_translate_y_rel, "pct", lambda s: s.signed * s.translate_pct),
}
_ENHANCERS = {
    "Color": timm_color,
    "Contrast": timm_contrast,
    "Brightness": timm_brightness,
    "Sharpness": timm_sharpness,
}
PRIMITIVES = {
    **WARPS,
    "AutoContrast": Primitive(timm_auto_contrast),
    "Equalize": Primitive(timm_equalize),
    "Invert": Primitive(timm_invert),
    "Posterize": Primitive(timm_posterize, "bits_to_keep", lambda s: s.steps(4)),
    "PosterizeIncreasing": Primitive(timm_posterize, "bits_to_keep", lambda s: 4 - s.steps(4)),
    "PosterizeOriginal": Primitive(timm_posterize, "bits_to_keep", lambda s: 4 + s.steps(4)),
    "Solarize": Primitive(timm_solarize, "thresh", lambda s: s.steps(256).clip(0, 256)),
    "SolarizeIncreasing": Primitive(
        timm_solarize, "thresh", lambda s: (256 - s.steps(256)).clip(0)
    ),
    "SolarizeAdd": Primitive(timm_solarize_add, "add", lambda s: s.steps(110).clip(0, 128)),
    "Desaturate": Primitive(timm_desaturate, "factor", lambda s: s.within(0.5, 1)),
    "GaussianBlur": Primitive(timm_gaussian_blur, "factor", lambda s: s.within(0.1, 2)),
    **{
        name: Primitive(function, "factor", lambda s: s.share * 1.8 + 0.1)
        for name, function in _ENHANCERS.items()
    },
    **{
        f"{name}Increasing": Primitive(function, "factor", lambda s: (1 + s.signed * 0.9).clip(0.1))
        for name, function in _ENHANCERS.items()
    },
}
