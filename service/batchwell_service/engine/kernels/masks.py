"""torch's nearest resizing and warping, to the bit, and the reading of run-length encoded masks.

A mask is an image with a plane for each byte of its ids, the lowest first. torch finds a source
pixel in float32, and its rounding decides some, so every sum keeps torch's order. Where its
BLAS fuses a product into a sum, a point within 1e-4 of a pixel's edge may fall on its other side.
"""

import numpy as np
from numpy import float32, int32, uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell._core.values.cpu.vectors import copy
from batchwell_service.engine.kernels.box import gather
from batchwell_service.engine.kernels.images import Images, current, plane, replace
from batchwell_service.engine.kernels.turns import Turns, must_stop

_WARP_WORK = 30  # for each pixel


@kernel
def decode_runs(
    images: Images, runs: NDArray, starts: NDArray, stops: NDArray, windows: NDArray
) -> None:
    """Write at least each mask's rows from top to bottom. A run is its id << 16 | length - 1."""
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        first, last = windows[i, 0] * shape[2], windows[i, 1] * shape[2]
        for byte in range(shape[0]):
            out, at = plane(image, shape, byte), 0
            for run in runs[starts[i] : stops[i]]:
                if at >= last:
                    break
                stop = at + (run & 0xFFFF) + 1
                if stop > first:
                    out[at:stop] = run >> (16 + 8 * byte) & 255
                at = stop


@kernel
def write_ids(images: Images, out: NDArray, starts: NDArray) -> None:
    """Write each mask's little-endian ids to its place in a flat array of bytes."""
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        ids, low = out[starts[i] : starts[i] + len(image)], plane(image, shape, 0)
        if shape[0] == 1:
            copy(image, ids)
            continue
        for at in range(len(low)):
            ids[2 * at], ids[2 * at + 1] = low[at], image[len(low) + at]


@helper
def _nearest_places(count: int, first: int, side: int, exact: bool) -> NDArray:
    places, scale = np.empty(count, np.int64), float32(side) / float32(count)
    for at in range(count):
        place = (float32(at) + float32(0.5)) * scale if exact else float32(at) * scale
        places[at] = first + min(int(place), side - 1)
    return places


@kernel
def resample(images: Images, boxes: NDArray, exact: bool) -> None:
    """Resize each box of top, left, height and width to the new shape."""
    no_fill = np.zeros(3, np.uint8)
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        out, (_, height, width) = replace(images, i)
        ys = _nearest_places(height, boxes[i, 0], boxes[i, 2], exact)
        xs = _nearest_places(width, boxes[i, 1], boxes[i, 3], exact)
        gather(image, shape, ys, xs, no_fill, out)


@helper
def _locate(row: NDArray, side: int, y: float32, first_x: float32, places: NDArray) -> None:
    """Write the input's place along one axis for a row of outputs, or -1 where there is none."""
    half = float32(0.5 * side)
    by_x, by_y, offset = float32(row[0]) / half, float32(row[1]) / half, float32(row[2]) / half
    for x in range(len(places)):
        unit = (first_x + float32(int32(x))) * by_x + y * by_y + offset  # from -1 to 1
        place = np.rint((unit + float32(1)) * half - float32(0.5))
        places[x] = int32(place) if (place >= 0) & (place < side) else -1


@kernel
def warp(images: Images, matrices: NDArray, fill: NDArray, turns: Turns) -> None:
    """A matrix maps an output pixel to the input, both counted from their image's centre."""
    places = np.empty((2, images.new_shapes[:, 2].max()), int32)
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        out, new_shape = replace(images, i)
        _, height, width = new_shape
        xs, ys, first_x = places[0][:width], places[1][:width], float32((1 - width) / 2)
        for y in range(height):
            if must_stop(turns, width * _WARP_WORK):
                break
            _locate(matrices[i, :3], shape[2], float32(y + (1 - height) / 2), first_x, xs)
            _locate(matrices[i, 3:], shape[1], float32(y + (1 - height) / 2), first_x, ys)
            for byte in range(shape[0]):
                ids, line = plane(image, shape, byte), plane(out, new_shape, byte)[y * width :]
                for x in range(width):
                    inside = (xs[x] | ys[x]) >= 0
                    found = ids[uint64((ys[x] * shape[2] + xs[x]) * inside)]
                    line[x] = found if inside else fill[byte]
