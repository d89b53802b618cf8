"""Pillow's enhancers: each moves an image towards a duller one, or with a factor over 1, away.

level = dull + factor (level - dull), in float32, truncated and clipped
"""

from typing import Any

import numpy as np
from numpy import float32, int32, uint8, uint16

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell._core.values.cpu.vectors import copy
from batchwell_service.engine.kernels.images import Images, Shape, current, plane, replace


@helper
def _mix(dull: Any, level: Any, factor: float32) -> uint8:
    mixed = float32(dull) + factor * (float32(level) - float32(dull))
    return uint8(min(max(int32(mixed), int32(0)), int32(255)))


@helper
def _write_luma(image: NDArray, shape: Shape, out: NDArray) -> None:
    """Pillow's grey: ITU-R 601's weights in 16-bit fixed point."""
    if shape[0] == 1:
        return copy(image, out)
    red, green, blue = plane(image, shape, 0), plane(image, shape, 1), plane(image, shape, 2)
    for at in range(len(out)):
        out[at] = int32(red[at] * 19595 + green[at] * 38470 + blue[at] * 7471 + 0x8000) >> 16


@kernel
def to_grey(images: Images) -> None:
    """Write the luma to every channel of the new shape."""
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        out, new_shape = replace(images, i)
        _write_luma(image, shape, plane(out, new_shape, 0))
        for channel in range(1, new_shape[0]):
            copy(plane(out, new_shape, 0), plane(out, new_shape, channel))


@kernel
def blend_with_flat(images: Images, factors: NDArray, of_mean: bool) -> None:
    """The dull image is black, which changes brightness, or the mean luma, for contrast."""
    for i in range(len(images.rows)):
        (image, shape), factor, dull = current(images, i), factors[i], 0
        if of_mean:
            luma = np.empty(shape[1] * shape[2], uint8)
            _write_luma(image, shape, luma)
            for at in range(len(luma)):
                dull += int(luma[at])
            dull = int(dull / len(luma) + 0.5)
        for at in range(len(image)):
            image[at] = _mix(dull, image[at], factor)


@kernel
def blend_with_grey(images: Images, factors: NDArray) -> None:
    for i in range(len(images.rows)):
        (image, shape), factor = current(images, i), factors[i]
        luma = np.empty(shape[1] * shape[2], uint8)
        _write_luma(image, shape, luma)
        for channel in range(shape[0]):
            levels = plane(image, shape, channel)
            for at in range(len(levels)):
                levels[at] = _mix(luma[at], levels[at], factor)


@kernel
def blend_with_smooth(images: Images, factors: NDArray) -> None:
    """The dull image is (the eight neighbours + 5 times the pixel) / 13. The border stays."""
    for i in range(len(images.rows)):
        (image, shape), factor = current(images, i), factors[i]
        channels, height, width = shape
        if min(height, width) < 3:
            continue
        # The planes are filtered as one long row, and then the border is put back.
        out, inner = replace(images, i)[0], len(image) - 2 * width - 2
        above, level, below = image[: inner + 2], image[width:], image[2 * width :]
        target = out[width + 1 :]
        for at in range(inner):
            total = uint16(above[at] + above[at + 1] + above[at + 2] + level[at] + level[at + 2])
            total += uint16(below[at] + below[at + 1] + below[at + 2] + 5 * level[at + 1] + 6)
            target[at] = _mix(uint16(uint16(total) // uint16(13)), level[at + 1], factor)
        for row in range(channels * height):
            start, end = row * width, (row + 1) * width
            if 0 < row % height < height - 1:
                out[start], out[end - 1] = image[start], image[end - 1]
            else:
                copy(image[start:end], out[start:end])
