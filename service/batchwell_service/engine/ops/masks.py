"""What masks get of the calls: each function is marked as `geometry` or as `colour`.

The functions here have the names and arguments of torchvision.transforms.v2.functional's, and give
what those do for a `tv_tensors.Mask`.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import kernel
from batchwell_service.engine.kernels import box, masks, math64
from batchwell_service.engine.kernels.images import Images
from batchwell_service.engine.ops.draws import Call, Draws, Function, Samples
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.engine.ops.turns import in_turns

Marked = TypeVar("Marked", bound=Function)
OnMasks = Callable[[Call], tuple[Function, dict[str, Any]]]

_ON_MASKS: dict[Function, OnMasks | None] = {}


def colour(function: Marked) -> Marked:
    """Mark a function that moves no pixel."""
    _ON_MASKS[function] = None
    return function


def geometry(on_masks: OnMasks | None = None) -> Callable[[Marked], Marked]:
    """Mark a function that moves pixels, with what a mask gets in its place, if anything else."""

    def mark(function: Marked) -> Marked:
        _ON_MASKS[function] = on_masks or (lambda call: (function, call.arguments))
        return function

    return mark


def as_v2(function: Function, *kept: str) -> OnMasks:
    """Keep these arguments, and take the operation's own for masks where the function has them."""

    def on_masks(call: Call) -> tuple[Function, dict[str, Any]]:
        own = {name: x for name, x in call.for_masks.items() if name in function.__annotations__}
        return function, {name: call.arguments[name] for name in kept} | own

    return on_masks


def geometry_of(draws: Draws, shapes: NDArray) -> Draws:
    """Return what these draws do to masks of these (N,3) shapes."""
    moved = Draws.of_nothing(draws.key, draws.counters, shapes)
    moved.windows = draws.windows
    for call in draws.calls:
        if on_masks := _ON_MASKS[call.function]:
            function, arguments = on_masks(call)
            after = Shapes(np.column_stack((shapes[call.rows, 0], call.new_shapes[:, 1:])))
            Samples(moved, call.rows).call(function, becomes=after, **arguments)
    return moved


def _planes(fill: int) -> NDArray:
    return np.array((fill & 255, fill >> 8, 0), np.uint8)


def pad(images: Images, padding: Any, padding_mode: str, fill: int) -> None:
    corners = -images.each(np.asarray(padding)[..., 1::-1], np.int64, 2)
    box.take_windows(images, corners, (1, 1), box.PADDING_MODES.index(padding_mode), _planes(fill))


def resize(images: Images, size: NDArray, interpolation: str = "nearest") -> None:
    boxes = images.each(0, np.int64, 4)
    boxes[:, 2:] = images.old_shapes()[:, 1:]
    masks.resample(images, boxes, interpolation == "nearest-exact")


def resized_crop(
    images: Images, top: NDArray, left: NDArray, height: NDArray, width: NDArray, size: Any
) -> None:
    masks.resample(images, np.stack((top, left, height, width), 1), False)


@kernel
def _inverse_matrices(
    angles: NDArray, translations: NDArray, scales: NDArray, shears: NDArray, centres: NDArray
) -> NDArray:
    """As for images, but about the image's centre, and with the sums in the order that v2 has."""
    matrices = np.empty((len(angles), 2, 3))
    for i in range(len(angles)):
        turn, shear_y = math.radians(angles[i]), math.radians(shears[i, 1])
        (sin, cos), (sin_less, cos_less) = math64.sin_cos(turn), math64.sin_cos(turn - shear_y)
        slope, squeeze = math64.tan(math.radians(shears[i, 0])), math64.sin_cos(shear_y)[1]
        along, across = cos_less / squeeze, sin_less / squeeze
        rows = (cos - across * slope, along * slope + sin), (-across, along)
        x, y = centres[i, 0] + translations[i, 0], centres[i, 1] + translations[i, 1]
        for axis in range(2):
            by_x, by_y = rows[axis][0] / scales[i], rows[axis][1] / scales[i]
            matrices[i, axis] = by_x, by_y, centres[i, axis] - by_x * x - by_y * y
    return matrices.reshape(-1, 6)


def affine(
    images: Images, angle: Any, translate: Any, scale: Any, shear: Any, center: Any, fill: int
) -> None:
    off_centre = 0 if center is None else center - images.old_shapes()[:, :0:-1] / 2
    translations, shears, centres = (
        images.each(x, width=2) for x in (translate, shear, off_centre)
    )
    matrices = _inverse_matrices(
        images.each(angle), translations, images.each(scale), shears, centres
    )
    in_turns(masks.warp, images, matrices, _planes(fill))


def rotate(images: Images, angle: NDArray, expand: bool, center: Any, fill: int) -> None:
    affine(images, -(angle % 360), 0, 1, 0, center, fill)
