"""RandomAffine."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import kernel
from batchwell_service.engine.kernels import math64, warp
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.arguments import (
    Ascending,
    Degrees,
    Fill,
    MaskFill,
    Number,
    Point,
    PositiveRange,
    Probability,
    Two,
    WarpFilter,
    check_per_channel,
    default,
    either_way,
    fill_levels,
)
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.masks import as_v2, geometry
from batchwell_service.engine.ops.operation import Operation, between
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.engine.ops.turns import in_turns


@kernel
def _inverse_matrices(
    angles: NDArray, translations: NDArray, scales: NDArray, shears: NDArray, centres: NDArray
) -> NDArray:
    """Invert: shear, then rotate and scale about the centre, then translate.

    The last bits decide some pixels, so the sums keep the order that torchvision has.
    """
    matrices = np.empty((len(angles), 6))
    for i in range(len(angles)):
        turn = math.radians(angles[i])
        shear_x, shear_y = math.radians(shears[i, 0]), math.radians(shears[i, 1])
        (sin, cos), (sin_less, cos_less) = math64.sin_cos(turn), math64.sin_cos(turn - shear_y)
        slope, squeeze = math64.tan(shear_x), math64.sin_cos(shear_y)[1]
        rows = (
            (-sin_less * slope / squeeze + cos, cos_less * slope / squeeze + sin),
            (-sin_less / squeeze, cos_less / squeeze),
        )
        x, y = -centres[i, 0] - translations[i, 0], -centres[i, 1] - translations[i, 1]
        for axis in range(2):
            by_x, by_y = rows[axis][0] / scales[i], rows[axis][1] / scales[i]
            matrices[i, 3 * axis], matrices[i, 3 * axis + 1] = by_x, by_y
            matrices[i, 3 * axis + 2] = by_x * x + by_y * y + centres[i, axis]
    return matrices


def warp_images(
    images: Images, matrices: NDArray, interpolation: str, fill: tuple[float, ...]
) -> None:
    if interpolation == "nearest":
        in_turns(warp.warp_nearest, images, matrices, fill_levels(fill))
    else:
        in_turns(warp.warp_smooth, images, matrices, interpolation == "bicubic", fill_levels(fill))


@geometry(as_v2(masks.affine, "angle", "translate", "scale", "shear", "center"))
def affine(
    images: Images,
    angle: Any,
    translate: Any,
    scale: Any,
    shear: Any,
    interpolation: str,
    fill: tuple[float, ...],
    center: tuple[float, float] | None,
) -> None:
    centres = images.each(center or images.new_shapes[:, :0:-1] / 2, width=2)
    translations, shears = images.each(translate, width=2), images.each(shear, width=2)
    matrices = _inverse_matrices(
        images.each(angle), translations, images.each(scale), shears, centres
    )
    warp_images(images, matrices, interpolation, fill)


def _two_or_four(shear: Any) -> Any:
    if not isinstance(shear := either_way(shear), list | tuple) or len(shear) not in (2, 4):
        raise ValueError("give a number, (min, max) along x, or that and (min, max) along y")
    return (*shear, 0, 0)[:4]


class RandomAffine(Operation):
    """Rotates, shifts, scales and shears."""

    example = '20, translate=(0.1, 0.1), shear=10, interpolation="bilinear"'

    degrees: Degrees
    translate: Annotated[tuple[Probability, Probability], Two] | None = None
    scale: PositiveRange | None = None
    shear: Annotated[tuple[Number, ...], BeforeValidator(_two_or_four), Ascending] | None = None
    interpolation: WarpFilter = "nearest"
    fill: Fill = default(0)
    center: Point | None = None
    mask_fill: MaskFill = None

    def output_shapes(self, shapes: Shapes) -> Shapes:
        check_per_channel("fill", self.fill, shapes)
        return shapes

    def draw(self, samples: Samples) -> None:
        uniforms = self.uniforms(samples, 6)
        angle = between(uniforms[0], *self.degrees)
        scale = between(uniforms[1], *self.scale or (1, 1))
        reach = samples.shapes.table[:, :0:-1] * (self.translate or (0, 0))
        translate = np.rint(between(uniforms[2:4].T, -reach, reach)).astype(np.int64)
        shear = between(uniforms[4:6].T, *np.reshape(self.shear or (0, 0, 0, 0), (2, 2)).T)
        samples.call(
            affine,
            when=(angle != 0) | (scale != 1) | translate.any(1) | shear.any(1),
            angle=angle,
            translate=translate,
            scale=scale,
            shear=shear,
            interpolation=self.interpolation,
            fill=self.fill,
            center=self.center,
        )
