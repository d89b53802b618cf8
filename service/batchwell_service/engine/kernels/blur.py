"""A Gaussian blur in float32, one axis after the other, over a reflected border."""

import numpy as np
from numpy import float32

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell_service.engine.kernels import math64
from batchwell_service.engine.kernels.images import Images, current, plane
from batchwell_service.engine.kernels.turns import Turns, must_stop

_BLOCK = 2048  # sums that stay in the CPU's first cache while all their taps are added
_PADDING_WORK = 8  # for each sum, on its way into floats and back
_REACH = 6  # in sigmas. A weight beyond it is under 2^-25 of the centre's


@subroutine
def _weights(side: int, sigma: float) -> NDArray:
    radius = int(min(side // 2, _REACH * sigma))
    weights = np.empty(2 * radius + 1)
    for tap in range(len(weights)):
        distance = (tap - radius) / sigma
        weights[tap] = math64.exp(-0.5 * distance * distance)
    normalized: NDArray = (weights / weights.sum()).astype(float32)
    return normalized


@subroutine
def _convolve(source: NDArray, stride: int, weights: NDArray, out: NDArray, turns: Turns) -> None:
    """out[i] = sum of weights[k] source[i + k stride], with all rows taken as one long one."""
    count = len(source) - (len(weights) - 1) * stride
    for start in range(0, count, _BLOCK):
        if must_stop(turns, min(_BLOCK, count) * (len(weights) + _PADDING_WORK)):
            break
        sums = out[start : min(start + _BLOCK, count)]
        sums[:] = 0
        for tap in range(len(weights)):
            shifted, weight = source[start + tap * stride :], weights[tap]
            for at in range(len(sums)):
                sums[at] += weight * shifted[at]


@helper
def _reflected(place: int, side: int) -> int:
    return side - 1 - abs(side - 1 - abs(place))


@kernel
def blur(images: Images, kernel_size: tuple[int, int], sigmas: NDArray, turns: Turns) -> None:
    """Blur in place. `kernel_size` is (width, height), and half of it must be within the image."""
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        across, down = _weights(kernel_size[0], sigmas[i]), _weights(kernel_size[1], sigmas[i])
        (_, height, width), left, top = shape, len(across) // 2, len(down) // 2
        stride = width + 2 * left
        padded = np.empty((height + 2 * top) * stride, float32)
        halfway = np.zeros_like(padded)
        for channel in range(shape[0]):
            levels = plane(image, shape, channel)
            for y in range(height + 2 * top):
                source, row = levels[_reflected(y - top, height) * width :], padded[y * stride :]
                inside = row[left:]
                for x in range(width):
                    inside[x] = source[x]
                for x in range(left):
                    row[x], inside[width + x] = source[left - x], source[width - 2 - x]
            _convolve(padded, 1, across, halfway, turns)
            _convolve(halfway, stride, down, padded, turns)
            for y in range(height):
                row, target = padded[y * stride :], levels[y * width :]
                for x in range(width):
                    target[x] = np.int32(row[x] + float32(0.5))
