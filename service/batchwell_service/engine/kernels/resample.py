"""Pillow's bilinear resize to the bit, without Python for each sample.

It is a triangle filter, widened when shrinking, with weights in 22-bit fixed point. One axis is
resized and rounded to uint8, then the other.
"""

import math
from functools import lru_cache

import numpy as np

from batchwell._protocol.wire import Array
from batchwell_service.engine.kernels.jit import helper, kernel

_WEIGHT_BITS = 22


def resized_shape(shape: tuple[int, int, int], size: int | None) -> tuple[int, int, int]:
    channels, height, width = shape
    if size is None:
        return shape
    if height <= width:
        return channels, size, int(size * width / height)
    return channels, int(size * height / width), size


def resize(images: Array, rows: Array, out: Array, out_rows: Array) -> None:
    """Set out[out_rows] to images[rows] at the size of `out`."""
    down, across = (_filter(images.shape[axis], out.shape[axis]) for axis in (2, 3))
    lost_rows, lost_columns = (images.shape[axis] - out.shape[axis] for axis in (2, 3))
    # Pillow 13's order. It matters only when an image over twice as tall as wide is shrunk.
    columns_first = lost_rows > max(2 * lost_columns, 0)
    _resize(images, rows, across, down, columns_first, out, out_rows)


@lru_cache(maxsize=64)
def _filter(before: int, after: int) -> tuple[Array, Array, Array]:
    """Return the first input, the number of inputs and their weights, for each output."""
    scale = before / after
    radius = max(scale, 1.0)
    centres = (np.arange(after) + 0.5) * scale
    first = np.maximum((centres - radius + 0.5).astype(np.int64), 0)
    counts = np.minimum((centres + radius + 0.5).astype(np.int64), before) - first
    taps = np.arange(2 * math.ceil(radius) + 1)
    distances = np.abs((first[:, None] + taps - centres[:, None] + 0.5) * (1 / radius))
    weights = np.maximum(1 - distances, 0) * (taps < counts[:, None])
    weights /= weights.cumsum(1)[:, -1:]  # summed from the left, as Pillow sums them
    return first, counts, (0.5 + weights * 2**_WEIGHT_BITS).astype(np.int64)


@helper
def _resize_and_transpose(plane: Array, taps: tuple[Array, Array, Array], out: Array) -> None:
    first, counts, weights = taps
    for x in range(len(first)):
        for y in range(len(plane)):
            total = 1 << _WEIGHT_BITS - 1
            for tap in range(counts[x]):
                total += plane[y, np.uint64(first[x] + tap)] * weights[x, tap]
            out[x, y] = min(total >> _WEIGHT_BITS, 255)


@kernel
def _resize(
    images: Array,
    rows: Array,
    across: tuple[Array, Array, Array],
    down: tuple[Array, Array, Array],
    columns_first: bool,
    out: Array,
    out_rows: Array,
) -> None:
    height, width = images.shape[2:]
    halfway = np.empty((out.shape[2], width) if columns_first else (out.shape[3], height), np.uint8)
    for sample in range(len(rows)):
        for channel in range(images.shape[1]):
            plane, target = images[rows[sample], channel], out[out_rows[sample], channel]
            if columns_first:
                _resize_and_transpose(plane.T, down, halfway)
                _resize_and_transpose(halfway, across, target.T)
            else:
                _resize_and_transpose(plane, across, halfway)
                _resize_and_transpose(halfway, down, target)
