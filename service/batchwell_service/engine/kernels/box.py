"""Moves whole pixels: crops, padding and flips."""

import numpy as np
from numpy import uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell._core.values.cpu.vectors import VECTOR_BYTES, move_vector
from batchwell_service.engine.kernels.images import Images, Shape, current, replace
from batchwell_service.engine.kernels.lanes import pick_levels

PADDING_MODES = ("constant", "edge", "reflect", "symmetric")
_CONSTANT, _EDGE, _REFLECT, _SYMMETRIC = range(4)
OUTSIDE = -1
_NARROW_VECTORS = 4  # a loop along so short a row costs as much as its work, so it goes down


@helper
def _plan_vector(xs: NDArray, width: int, picks: NDArray) -> int:
    """Return the first of 16 columns that hold all these, and set `picks`; or else OUTSIDE."""
    first, last = width - 1, 0
    for x in range(len(xs)):
        if xs[x] != OUTSIDE:
            first, last = min(first, xs[x]), max(last, xs[x])
    for x in range(len(xs)):
        picks[x] = OUTSIDE if xs[x] == OUTSIDE else xs[x] - first
    return first if last - first < VECTOR_BYTES else OUTSIDE


@helper
def _pick_slowly(
    image: NDArray, source: int, xs: NDArray, blank: int, out: NDArray, target: int
) -> None:
    for x in range(len(xs)):
        outside = source < 0 or xs[x] == OUTSIDE
        out[uint64(target + x)] = blank if outside else image[uint64(source + xs[x])]


@helper
def _pick_plane(
    image: NDArray,
    start: int,
    width: int,
    ys: NDArray,
    firsts: NDArray,
    picks: NDArray,
    blank: int,
    out: NDArray,
    target: int,
    new_width: int,
) -> None:
    """The last vector of a row runs on into the next row, so it is written before that is."""
    blanks = len(firsts) * VECTOR_BYTES
    if len(firsts) <= _NARROW_VECTORS:
        for vector in range(len(firsts) - 1, -1, -1):
            left, source = vector * VECTOR_BYTES, start + firsts[uint64(vector)]
            for y in range(len(ys)):
                of_y = ys[uint64(y)]
                row, chosen = source + max(of_y, 0) * width, blanks if of_y == OUTSIDE else left
                pick_levels(out, target + y * new_width + left, image, row, picks, chosen, blank)
        return
    for y in range(len(ys)):
        inside, row = ys[y] != OUTSIDE, start + max(ys[y], 0) * width
        for vector in range(len(firsts)):
            left = vector * VECTOR_BYTES
            chosen = left if inside else blanks
            pick_levels(out, target + left, image, row + firsts[vector], picks, chosen, blank)
        target += new_width


@subroutine
def gather(
    image: NDArray, shape: Shape, ys: NDArray, xs: NDArray, fill: NDArray, out: NDArray
) -> None:
    """out[c, y, x] = image[c, ys[y], xs[x]], or fill[c] where either is OUTSIDE."""
    (channels, height, width), new_width = shape, len(xs)
    vectors = -(-new_width // VECTOR_BYTES)
    picks, firsts = np.empty((vectors + 1) * VECTOR_BYTES, np.int8), np.empty(vectors, np.int64)
    for vector in range(vectors):
        left = vector * VECTOR_BYTES
        firsts[vector] = _plan_vector(xs[left : left + VECTOR_BYTES], width, picks[left:])
    picks[vectors * VECTOR_BYTES :] = OUTSIDE  # for rows that are outside
    if firsts.min() == OUTSIDE:  # the image is being shrunk, so vectors would span too much
        for channel in range(channels):
            for y in range(len(ys)):
                source = OUTSIDE if ys[y] == OUTSIDE else (channel * height + ys[y]) * width
                _pick_slowly(
                    image, source, xs, fill[channel], out, (channel * len(ys) + y) * new_width
                )
        return
    for channel in range(channels):
        target = channel * len(ys) * new_width
        _pick_plane(
            image,
            channel * height * width,
            width,
            ys,
            firsts,
            picks,
            fill[channel],
            out,
            target,
            new_width,
        )


@helper
def _padded_place(place: int, side: int, mode: int) -> int:
    """Return where `np.pad` takes a place from, when the image lies at 0..side-1."""
    if 0 <= place < side:
        return place
    if mode == _CONSTANT:
        return OUTSIDE
    if mode == _EDGE or side == 1:
        return min(max(place, 0), side - 1)
    repeats_edge = int(mode == _SYMMETRIC)
    period = 2 * (side - 1 + repeats_edge)
    place %= period
    return place if place < side else period - place - repeats_edge


@helper
def _move_rows(
    image: NDArray,
    shape: Shape,
    corner: tuple[int, int],
    steps: tuple[int, int],
    out: NDArray,
    new_shape: Shape,
) -> None:
    """Take a window that needs no padding, from its first row and its leftmost column."""
    (channels, height, width), mirror = new_shape, steps[1] < 0
    last = width - VECTOR_BYTES
    for channel in range(channels):
        for y in range(height):
            target = (channel * height + y) * width
            source = (channel * shape[1] + corner[0] + steps[0] * y) * shape[2] + corner[1]
            for x in range(0, last, VECTOR_BYTES):
                move_vector(out, target + x, image, source + (last - x if mirror else x), mirror)
            move_vector(out, target + last, image, source + (0 if mirror else last), mirror)


@kernel
def take_windows(
    images: Images, corners: NDArray, steps: tuple[int, int], mode: int, fill: NDArray
) -> None:
    """Take a window of the new shape from each image, padded as far as need be.

    It begins at the corner (y, x), and walks down and across by `steps`, which are 1 or -1.
    """
    places = np.empty((2, images.new_shapes.max()), np.int64)
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        out, new_shape = replace(images, i)
        top, left, last = (
            corners[i, 0],
            corners[i, 1],
            corners[i, 1] + steps[1] * (new_shape[2] - 1),
        )
        bottom = top + steps[0] * (new_shape[1] - 1)
        is_inside = min(top, bottom, left, last) >= 0 and max(top, bottom) < shape[1]
        if is_inside and max(left, last) < shape[2] and new_shape[2] >= VECTOR_BYTES:
            _move_rows(image, shape, (top, min(left, last)), steps, out, new_shape)
            continue
        for axis in range(2):
            for at in range(new_shape[axis + 1]):
                place = corners[i, axis] + steps[axis] * at
                places[axis, at] = _padded_place(place, shape[axis + 1], mode)
        gather(image, shape, places[0, : new_shape[1]], places[1, : new_shape[2]], fill, out)
