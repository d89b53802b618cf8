"""Pillow's affine transform, to the bit.

A matrix (a, b, c, d, e, f) maps an output pixel's centre to the point (a x + b y + c,
d x + e y + f) of the input. Rounding is part of the result, so every sum keeps Pillow's order.
"""

import math

import numpy as np
from numpy import uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell_service.engine.kernels.box import OUTSIDE, gather
from batchwell_service.engine.kernels.images import Images, Shape, current, replace
from batchwell_service.engine.kernels.turns import Turns, must_stop

Matrix = tuple[float, float, float, float, float, float]
Colour = tuple[int, int, int]
Offsets = tuple[int, int, int, int]

_FIXED_BITS = 16
_NEAREST_WORK, _SMOOTH_WORK = 30, 200  # for each pixel


@subroutine
def nearest_places(count: int, step: float, start: float, side: int, offset: int) -> NDArray:
    """Return offset + the input under each output's centre, along one axis that is only scaled."""
    places, point = np.empty(count, np.int64), start + step * 0.5
    for at in range(count):
        places[at] = offset + int(point) if 0 <= point < side else OUTSIDE
        point += step
    return places


@helper
def _matrix(matrices: NDArray, i: int) -> Matrix:
    row = matrices[i]
    return row[0], row[1], row[2], row[3], row[4], row[5]


@helper
def _fits_fixed_point(matrix: Matrix, height: int, width: int) -> bool:
    a, b, c, d, e, f = matrix
    reach = 0.0
    for x, y in ((0, 0), (width, 0), (0, height), (width, height)):
        reach = max(reach, abs(x * a + y * b + c), abs(x * d + y * e + f))
    return reach < 1 << 15


@helper
def _fixed(number: float) -> int:
    return math.floor(number * (1 << _FIXED_BITS) + 0.5)


@helper
def _take_pixel(
    image: NDArray, shape: Shape, y: int, x: int, fill: Colour, out: NDArray, target: int, area: int
) -> None:
    """Copy the input's pixel (y, x), or the fill if there is none. It does not branch on that."""
    channels, height, width = shape
    inside = (uint64(x) < uint64(width)) & (uint64(y) < uint64(height))
    source = (y * width + x) * inside
    red = image[uint64(source)]
    out[uint64(target)] = red if inside else fill[0]
    if channels == 3:
        green = image[uint64(source + height * width)]
        blue = image[uint64(source + 2 * height * width)]
        out[uint64(target + area)] = green if inside else fill[1]
        out[uint64(target + 2 * area)] = blue if inside else fill[2]


@subroutine
def _warp_in_fixed_point(
    image: NDArray,
    shape: Shape,
    matrix: Matrix,
    fill: Colour,
    out: NDArray,
    height: int,
    width: int,
    turns: Turns,
) -> None:
    a, b, c, d, e, f = matrix
    left, top = _fixed(c + a * 0.5 + b * 0.5), _fixed(f + d * 0.5 + e * 0.5)
    across, down = (_fixed(a), _fixed(d)), (_fixed(b), _fixed(e))
    for y in range(height):
        if must_stop(turns, width * _NEAREST_WORK):
            break
        for x in range(width):
            from_x = (left + y * down[0] + x * across[0]) >> _FIXED_BITS
            from_y = (top + y * down[1] + x * across[1]) >> _FIXED_BITS
            _take_pixel(image, shape, from_y, from_x, fill, out, y * width + x, height * width)


@subroutine
def _warp_in_floats(
    image: NDArray,
    shape: Shape,
    matrix: Matrix,
    fill: Colour,
    out: NDArray,
    height: int,
    width: int,
    turns: Turns,
) -> None:
    a, b, c, d, e, f = matrix
    left, top = c + b * 0.5 + a * 0.5, f + e * 0.5 + d * 0.5
    for y in range(height):
        if must_stop(turns, width * _NEAREST_WORK):
            break
        from_x, from_y = left, top
        for x in range(width):
            inside = 0 <= from_x < shape[2] and 0 <= from_y < shape[1]
            row, column = (int(from_y), int(from_x)) if inside else (OUTSIDE, OUTSIDE)
            _take_pixel(image, shape, row, column, fill, out, y * width + x, height * width)
            from_x, from_y = from_x + a, from_y + d
        left, top = left + b, top + e


@kernel
def warp_nearest(images: Images, matrices: NDArray, fill: NDArray, turns: Turns) -> None:
    colour = fill[0], fill[1], fill[2]
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        out, (_, height, width) = replace(images, i)
        a, b, c, d, e, f = matrix = _matrix(matrices, i)
        if b == 0 and d == 0:
            ys = nearest_places(height, e, f, shape[1], 0)
            gather(image, shape, ys, nearest_places(width, a, c, shape[2], 0), fill, out)
        elif _fits_fixed_point(matrix, height, width):
            _warp_in_fixed_point(image, shape, matrix, colour, out, height, width, turns)
        else:
            _warp_in_floats(image, shape, matrix, colour, out, height, width, turns)


@helper
def _neighbours(point: float, side: int, stride: int) -> tuple[Offsets, float]:
    """Return the offsets of the four pixels around a point, and how far it is past the second."""
    second, last = math.floor(point), side - 1
    first, third, fourth = max(second - 1, 0), min(second + 1, last), min(second + 2, last)
    return (
        first * stride,
        max(second, 0) * stride,
        third * stride,
        fourth * stride,
    ), point - second


@helper
def _cubic(v1: float, v2: float, v3: float, v4: float, t: float) -> float:
    return v2 + t * (-v1 + v3 + t * (2 * (v1 - v2) + v3 - v4 + t * (-v1 + v2 - v3 + v4)))


@helper
def _along_row(image: NDArray, row: int, columns: Offsets, t: float, cubic: bool) -> float:
    left, right = float(image[uint64(row + columns[1])]), float(image[uint64(row + columns[2])])
    if not cubic:
        return left + (right - left) * t
    first, fourth = float(image[uint64(row + columns[0])]), float(image[uint64(row + columns[3])])
    return _cubic(first, left, right, fourth, t)


@helper
def _interpolate(
    image: NDArray,
    start: int,
    rows: Offsets,
    down: float,
    columns: Offsets,
    across: float,
    cubic: bool,
) -> float:
    upper = _along_row(image, start + rows[1], columns, across, cubic)
    lower = _along_row(image, start + rows[2], columns, across, cubic)
    if not cubic:
        return upper + (lower - upper) * down
    above = _along_row(image, start + rows[0], columns, across, cubic)
    below = _along_row(image, start + rows[3], columns, across, cubic)
    return min(max(_cubic(above, upper, lower, below, down), 0.0), 255.0)


@kernel
def warp_smooth(
    images: Images, matrices: NDArray, cubic: bool, fill: NDArray, turns: Turns
) -> None:
    """Bilinear or bicubic. Pillow truncates the result."""
    for i in range(len(images.rows)):
        image, (channels, old_height, old_width) = current(images, i)
        out, (_, height, width) = replace(images, i)
        a, b, c, d, e, f = _matrix(matrices, i)
        for y in range(height):
            if must_stop(turns, width * _SMOOTH_WORK):
                break
            for x in range(width):
                from_x = a * (x + 0.5) + b * (y + 0.5) + c
                from_y = d * (x + 0.5) + e * (y + 0.5) + f
                if not (0 <= from_x < old_width and 0 <= from_y < old_height):
                    for channel in range(channels):
                        out[uint64((channel * height + y) * width + x)] = fill[channel]
                    continue
                rows, down = _neighbours(from_y - 0.5, old_height, old_width)
                columns, across = _neighbours(from_x - 0.5, old_width, 1)
                for channel in range(channels):
                    start = channel * old_height * old_width
                    level = _interpolate(image, start, rows, down, columns, across, cubic)
                    out[uint64((channel * height + y) * width + x)] = int(level)
