"""Pillow's affine transform, to the bit.

A matrix (a, b, c, d, e, f) maps an output pixel's centre to the point (a x + b y + c,
d x + e y + f) of the input. Rounding is part of the result, so every sum keeps Pillow's order.
"""

import math

import numpy as np
from numpy import int32, uint8, uint32, uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell._core.values.cpu.vectors import use_widest_vectors
from batchwell_service.engine.kernels.box import OUTSIDE, gather
from batchwell_service.engine.kernels.images import Images, Shape, current, plane, replace
from batchwell_service.engine.kernels.lanes import four_levels
from batchwell_service.engine.kernels.turns import Turns, must_stop

Matrix = tuple[float, float, float, float, float, float]
Colour = tuple[int, int, int]

_FIXED_BITS = 16
_NEAREST_WORK, _SMOOTH_WORK = 30, 200  # for each pixel
_BLOCK = 256  # pixels that go through each short loop together, so that it is vectorized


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
def _write_centres(first: int, width: int, xs: NDArray, ys: NDArray) -> None:
    """Write the centres of the output's pixels, from its pixel `first` on."""
    (y, x), done = divmod(first, width), 0
    while done < len(xs):
        row_xs, row_ys = xs[done : done + width - x], ys[done:]
        for at in range(len(row_xs)):
            row_xs[at], row_ys[at] = int32(x + at) + 0.5, y + 0.5
        y, x, done = y + 1, 0, done + len(row_xs)


@helper
def _locate(
    matrix: Matrix,
    shape: Shape,
    xs: NDArray,
    ys: NDArray,
    columns: NDArray,
    rows: NDArray,
    inside: NDArray,
) -> tuple[bool, bool]:
    """Find the input pixel before each centre, and leave in xs and ys how far past it that lies.

    Return whether any lies between two columns, and whether any between two rows.
    """
    a, b, c, d, e, f = matrix
    between_columns = between_rows = False
    for at in range(len(xs)):
        x, y = a * xs[at] + b * ys[at] + c, d * xs[at] + e * ys[at] + f
        inside[at] = within = (x >= 0) & (x < shape[2]) & (y >= 0) & (y < shape[1])
        x, y = x - 0.5 if within else 1.0, y - 0.5 if within else 0.0
        column, row = np.floor(x), np.floor(y)
        xs[at], ys[at], columns[at], rows[at] = x - column, y - row, int32(column), int32(row)
        between_columns |= x != column
        between_rows |= y != row
    return between_columns, between_rows


@helper
def _find_edges(columns: NDArray, width: int, edges: NDArray) -> NDArray:
    """Return the pixels whose four neighbours in a row are not all in the image."""
    count = 0
    for at in range(len(columns)):
        if columns[at] < 1 or columns[at] > width - 3:
            edges[count], count = at, count + 1
    return edges[:count]


@helper
def _take_neighbours(
    levels: NDArray, width: int, starts: NDArray, columns: NDArray, edges: NDArray, out: NDArray
) -> None:
    """Write the four levels from each start as one word. Past a side, its last pixel repeats."""
    for at in range(len(starts)):
        out[at] = four_levels(levels, starts[at])
    for at in edges:
        word, first = np.int64(0), columns[at] - 1
        for tap in range(4):
            column = min(max(first + tap, 0), width - 1)
            word |= np.int64(levels[starts[at] - first + column]) << 8 * tap
        out[at] = word


@helper
def _level(word: uint32, tap: int) -> float:
    return float(int32(word >> 8 * tap & 255))


@helper
def _cubic(v1: float, v2: float, v3: float, v4: float, t: float) -> float:
    return v2 + t * (-v1 + v3 + t * (2 * (v1 - v2) + v3 - v4 + t * (-v1 + v2 - v3 + v4)))


@helper
def _blend_across(words: NDArray, xs: NDArray, between: bool, cubic: bool, out: NDArray) -> None:
    if not between:
        for at in range(len(xs)):
            out[at] = _level(words[at], 1)
    elif cubic:
        for at in range(len(xs)):
            word = words[at]
            out[at] = _cubic(
                _level(word, 0), _level(word, 1), _level(word, 2), _level(word, 3), xs[at]
            )
    else:
        for at in range(len(xs)):
            left = _level(words[at], 1)
            out[at] = left + (_level(words[at], 2) - left) * xs[at]


@helper
def _blend_down(
    lines: NDArray, ys: NDArray, cubic: bool, inside: NDArray, fill: uint8, out: NDArray
) -> None:
    above, upper, lower, below = lines[0], lines[1], lines[2], lines[3]
    for at in range(len(ys)):
        if cubic:
            level = _cubic(above[at], upper[at], lower[at], below[at], ys[at])
        else:
            level = upper[at] + (lower[at] - upper[at]) * ys[at]
        truncated = uint8(min(max(int32(level), int32(0)), int32(255)))
        out[at] = truncated if inside[at] else fill


@kernel
def warp_smooth(
    images: Images, matrices: NDArray, cubic: bool, fill: NDArray, turns: Turns
) -> None:
    """Bilinear or bicubic: along each of the four rows around a point, and then down them.

    A shear or a shift stays on whole rows or whole columns, and so skips most of that. The lines
    that it leaves stale are finite, and get the weight 0.
    """
    use_widest_vectors()
    points, places = np.empty((2, _BLOCK)), np.empty((3, _BLOCK), int32)
    inside, words = np.empty(_BLOCK, np.bool_), np.empty(_BLOCK, uint32)
    starts, lines = np.empty((4, _BLOCK), np.int64), np.zeros((4, _BLOCK))
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        out, new_shape = replace(images, i)
        (channels, height, width), area = shape, new_shape[1] * new_shape[2]
        for first in range(0, area, _BLOCK):
            if must_stop(turns, _BLOCK * _SMOOTH_WORK):
                break
            count = min(_BLOCK, area - first)
            xs, ys = points[0][:count], points[1][:count]
            columns, rows = places[0][:count], places[1][:count]
            _write_centres(first, new_shape[2], xs, ys)
            across, down = _locate(_matrix(matrices, i), shape, xs, ys, columns, rows, inside)
            edges = _find_edges(columns, width, places[2])
            top, bottom = (1, 2) if not down else (0, 4) if cubic else (1, 3)
            for tap in range(top, bottom):
                line = starts[tap]
                for at in range(count):
                    line[at] = min(max(rows[at] + tap - 1, 0), height - 1) * width + columns[at] - 1
            for channel in range(channels):
                levels = plane(image, shape, channel)
                for tap in range(top, bottom):
                    _take_neighbours(levels, width, starts[tap][:count], columns, edges, words)
                    _blend_across(words, xs, across, cubic, lines[tap])
                _blend_down(lines, ys, cubic, inside, fill[channel], out[channel * area + first :])
