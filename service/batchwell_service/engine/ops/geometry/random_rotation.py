"""RandomRotation."""

import itertools
import math
from typing import Any

import numpy as np
from pydantic import StrictBool

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import kernel
from batchwell_service.engine.kernels import math64
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops import masks
from batchwell_service.engine.ops.arguments import (
    Degrees,
    Fill,
    MaskFill,
    Point,
    WarpFilter,
    check_per_channel,
    default,
)
from batchwell_service.engine.ops.draws import Samples
from batchwell_service.engine.ops.geometry.random_affine import warp_images
from batchwell_service.engine.ops.masks import as_v2, geometry
from batchwell_service.engine.ops.operation import Operation, between
from batchwell_service.engine.ops.shapes import Shapes


@kernel
def _inverse_matrices(
    angles: NDArray, sizes: NDArray, centres: NDArray, new_sizes: NDArray
) -> NDArray:
    """Pillow's matrices for a turn about a centre, onto a canvas of a new size. All are (x, y)."""
    matrices = np.empty((len(angles), 6))
    for i in range(len(angles)):
        sin, cos = math64.sin_cos(-math.radians(angles[i] % 360))
        sin, cos = math64.round_to_15_places(sin), math64.round_to_15_places(cos)
        shift_x, shift_y = (sizes[i, 0] - new_sizes[i, 0]) / 2, (sizes[i, 1] - new_sizes[i, 1]) / 2
        for axis in range(2):
            by_x, by_y = (-sin, cos) if axis else (cos, sin)
            offset = by_x * -centres[i, 0] + by_y * -centres[i, 1] + centres[i, axis]
            matrices[i, 3 * axis], matrices[i, 3 * axis + 1] = by_x, by_y
            matrices[i, 3 * axis + 2] = by_x * shift_x + by_y * shift_y + offset
    return matrices


def _matrices(
    angles: Any, before: NDArray, after: NDArray, center: tuple[float, float] | None
) -> NDArray:
    sizes, new_sizes = (np.array(each[:, :0:-1], float, order="C") for each in (before, after))
    centres = np.full_like(sizes, center or sizes / 2)
    return _inverse_matrices(np.full(len(sizes), angles, float), sizes, centres, new_sizes)


@geometry(as_v2(masks.rotate, "angle", "expand", "center"))
def rotate(
    images: Images,
    angle: NDArray,
    interpolation: str,
    expand: bool,
    center: tuple[float, float] | None,
    fill: tuple[float, ...],
) -> None:
    matrices = _matrices(angle, images.old_shapes(), images.new_shapes, center)
    warp_images(images, matrices, interpolation, fill)


class RandomRotation(Operation):
    """Rotates anticlockwise by a uniform angle. With `expand`, the image grows to hold it."""

    example = "30"

    degrees: Degrees
    interpolation: WarpFilter = "nearest"
    expand: StrictBool = False
    center: Point | None = None
    fill: Fill = default(0)
    mask_fill: MaskFill = None

    def output_shapes(self, shapes: Shapes) -> Shapes:
        check_per_channel("fill", self.fill, shapes)
        if not self.expand:
            return shapes
        low, high = between(np.array([0, 1]), *self.degrees)
        if low == high:
            return self._expanded(shapes, low)
        # Between right angles a side is concave in the angle, so it is least at one of those or at
        # an end, less its rounding. Later operations are checked on the extremes alone.
        right_angles = range(math.ceil(low / 90) * 90, math.floor(high) + 1, 90)[:2]
        ends = (self._expanded(shapes, angle).table - 2 for angle in (low, high))
        least = np.minimum.reduce([*ends, *(self._turned(shapes, each) for each in right_angles)])
        least = np.maximum(least, np.minimum(shapes.height, shapes.width)[:, None])
        most = np.ceil(np.sqrt(shapes.height**2 + shapes.width**2)) + 1
        extremes = itertools.product((least[:, 1], most), (least[:, 2], most))
        return Shapes.union(*(shapes.resized(height, width) for height, width in extremes))

    def draw(self, samples: Samples) -> None:
        angle = between(self.uniforms(samples, 1)[0], *self.degrees)
        after = self._expanded(samples.shapes, angle) if self.expand else samples.shapes
        samples.call(
            rotate,
            when=(angle % 360 != 0) | after.differ_from(samples.shapes),
            becomes=after,
            angle=angle,
            interpolation=self.interpolation,
            expand=self.expand,
            center=self.center,
            fill=self.fill,
        )

    def _expanded(self, shapes: Shapes, angles: Any) -> Shapes:
        """Return the whole pixels that the turned corners span."""
        matrices = _matrices(angles, shapes.table, shapes.table, self.center).reshape(-1, 2, 3, 1)
        by_x, by_y, offset = matrices.transpose(2, 0, 1, 3)
        xs = shapes.width[:, None, None] * (0, 1, 1, 0)
        ys = shapes.height[:, None, None] * (0, 0, 1, 1)
        corners = by_x * xs + by_y * ys + offset
        width, height = (np.ceil(corners.max(2)) - np.floor(corners.min(2))).T
        transposed = (angles % 180 == 90) & (self.center is None)  # Pillow then only moves pixels
        return shapes.resized(
            np.where(transposed, shapes.width, height), np.where(transposed, shapes.height, width)
        )

    @staticmethod
    def _turned(shapes: Shapes, right_angle: int) -> NDArray:
        return shapes.table[:, [0, 2, 1]] if right_angle % 180 else shapes.table
