"""Boxes of a random area and aspect ratio, as RandomResizedCrop and RandomErasing draw them."""

from functools import lru_cache

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels import math64
from batchwell_service.engine.ops.operation import below, between
from batchwell_service.engine.ops.shapes import Shapes

ATTEMPTS = 10
BOX_UNIFORMS = 2 * ATTEMPTS + 2

_log = lru_cache(maxsize=256)(math64.log)


def attempted_sides(
    uniforms: NDArray, shapes: Shapes, scale: tuple[float, float], ratio: tuple[float, float]
) -> tuple[NDArray, NDArray]:
    """Return sqrt(area ratio) and sqrt(area / ratio), rounded, as (attempts, samples)."""
    areas = shapes.height * shapes.width * between(uniforms[2::2], *scale)
    ratios = between(uniforms[3::2], _log(ratio[0]), _log(ratio[1]))
    math64.exp_in_place(ratios.reshape(-1))
    return np.rint(np.sqrt(areas * ratios)), np.rint(np.sqrt(areas / ratios))


def first_that_fits(
    uniforms: NDArray, shapes: Shapes, heights: NDArray, widths: NDArray, fits: NDArray
) -> tuple[NDArray, NDArray]:
    """Return each sample's first box that fits, at a uniform place, and whether there was one."""
    first = fits.argmax(0), np.arange(len(shapes))
    height, width = heights[first].astype(np.int64), widths[first].astype(np.int64)
    top = below(uniforms[0], shapes.height - height + 1)
    left = below(uniforms[1], shapes.width - width + 1)
    return np.stack((top, left, height, width), 1), fits[first]
