"""Pillow's resize, to the bit.

Each output is a weighted sum of neighbouring inputs, with weights in 22-bit fixed point. One axis
is resized and rounded to uint8, then the other. 32 sums share each weight: down the image
they are neighbouring columns, and across it they are 32 rows, which are transposed first.
"""

import math

import numpy as np
from numpy import int32, uint64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell_service.engine.kernels import math64
from batchwell_service.engine.kernels.box import gather
from batchwell_service.engine.kernels.images import SLACK, Images, current, plane, replace
from batchwell_service.engine.kernels.lanes import (
    add_weighted,
    start_sums,
    store_sums,
    transpose_block,
)
from batchwell_service.engine.kernels.turns import Turns, must_stop
from batchwell_service.engine.kernels.warp import nearest_places

FILTERS = ("box", "bilinear", "bicubic", "lanczos")
_BOX, _BILINEAR, _BICUBIC, _LANCZOS = range(4)
_SUPPORTS = (0.5, 1.0, 2.0, 3.0)
_WEIGHT_BITS = 22
_BLOCK, _LANES = 16, 32  # the side of a block that is transposed, and the sums made together
_WEIGHT_WORK = 200  # to compute one weight, which may take two sines

# A table of taps has a row for each output: its first input, how many it has, and their weights.
_FIRST, _COUNT, _WEIGHTS = range(3)


@helper
def _sinc(x: float) -> float:
    return 1.0 if x == 0 else math64.sin_cos(x * math.pi)[0] / (x * math.pi)


@helper
def _filter(kind: int, x: float) -> float:
    if kind == _BOX:
        return 1.0 if -0.5 < x <= 0.5 else 0.0
    if kind == _LANCZOS:
        return _sinc(x) * _sinc(x / 3) if -3 <= x < 3 else 0.0
    x = abs(x)
    if kind == _BILINEAR:
        return max(1 - x, 0.0)
    if x < 1:  # Keys' cubic with a = -1/2
        return (1.5 * x - 2.5) * x * x + 1
    return (((x - 5) * x + 8) * x - 4) * -0.5 if x < 2 else 0.0


@subroutine
def _taps(kind: int, before: int, after: int, turns: Turns) -> NDArray:
    scale = before / after
    widening = max(scale, 1.0)  # shrinking widens the filter, so that it does not alias
    support, inverse = _SUPPORTS[kind] * widening, 1 / widening
    exact = np.empty(2 * math.ceil(support) + 1)
    taps = np.empty((after, _WEIGHTS + len(exact)), int32)
    for output in range(after):
        if must_stop(turns, len(exact) * _WEIGHT_WORK):
            break  # and so will the loops that would read the rest
        centre, total = (output + 0.5) * scale, 0.0
        first = max(int(centre - support + 0.5), 0)
        count = min(int(centre + support + 0.5), before) - first
        taps[output, _FIRST], taps[output, _COUNT] = first, count
        for tap in range(count):
            exact[tap] = _filter(kind, (first + tap - centre + 0.5) * inverse)
            total += exact[tap]
        for tap in range(count):
            weight = (exact[tap] / total if total else exact[tap]) * (1 << _WEIGHT_BITS)
            taps[output, _WEIGHTS + tap] = int(weight + math.copysign(0.5, weight))
    return taps


@helper
def _sum_taps(
    image: NDArray, start: int, stride: int, taps: NDArray, output: int, out: NDArray, target: int
) -> None:
    """Make 32 neighbouring outputs from inputs that are `stride` apart."""
    row = uint64(output)
    low = high = start_sums(1 << _WEIGHT_BITS - 1)
    source = start + taps[row, _FIRST] * stride
    for tap in range(uint64(taps[row, _COUNT])):
        weight = taps[row, uint64(_WEIGHTS) + tap]
        low = add_weighted(low, image, source, weight)
        high = add_weighted(high, image, source + _BLOCK, weight)
        source += stride
    store_sums(out, target, low, _WEIGHT_BITS)
    store_sums(out, target + _BLOCK, high, _WEIGHT_BITS)


@subroutine
def _resize_down(
    image: NDArray, stride: int, width: int, taps: NDArray, out: NDArray, turns: Turns
) -> None:
    for y in range(len(taps)):
        if must_stop(turns, (width + _LANES) * taps.shape[1]):
            break
        for x in range(0, width, _LANES):
            _sum_taps(image, x, stride, taps, y, out, y * width + x)


@subroutine
def _resize_across(
    image: NDArray,
    stride: int,
    height: int,
    width: int,
    taps: NDArray,
    strips: NDArray,
    out: NDArray,
    turns: Turns,
) -> None:
    columns, resized, new_width = strips[0], strips[1], len(taps)
    for top in range(0, height, _LANES):
        if must_stop(turns, _LANES * (width + taps.size)):
            break
        bottom = min(top + _LANES, height)
        for y in range(top, bottom, _BLOCK):
            for x in range(0, width, _BLOCK):
                rows = y * stride + x, stride, bottom - 1 - y
                transpose_block(columns, (x * _LANES + y - top, _LANES, _BLOCK), image, rows)
        for x in range(new_width):
            _sum_taps(columns, 0, _LANES, taps, x, resized, x * _LANES)
        for y in range(top, bottom, _BLOCK):
            # From the right, since the last block of a row runs on into the start of the next.
            for x in range((new_width - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):
                rows = y * new_width + x, new_width, bottom - 1 - y
                transpose_block(out, rows, resized, (x * _LANES + y - top, _LANES, _BLOCK))


@kernel
def resample(images: Images, boxes: NDArray, kind: int, turns: Turns) -> None:
    """Resize each image's box of (top, left, height, width) to its new shape."""
    down = across = np.empty((0, 0), int32)
    tabled_down = tabled_across = (0, 0)
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        out, new_shape = replace(images, i)
        top, left, height, width = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        stride, (_, new_height, new_width) = shape[2], new_shape
        if tabled_down != (height, new_height):
            down, tabled_down = _taps(kind, height, new_height, turns), (height, new_height)
        if tabled_across != (width, new_width):
            across, tabled_across = _taps(kind, width, new_width, turns), (width, new_width)
        # Pillow 13's order. A pass that keeps the size changes nothing, and is left out.
        down_first = height - new_height > max(2 * (width - new_width), 0)
        halfway = np.empty(
            SLACK + (new_height * width if down_first else height * new_width), np.uint8
        )
        strips = np.empty((2, _LANES * (max(width, new_width) + _BLOCK)), np.uint8)
        for channel in range(shape[0]):
            source = plane(image, shape, channel)[top * stride + left :]
            target = plane(out, new_shape, channel)
            if width == new_width:
                _resize_down(source, stride, width, down, target, turns)
            elif height == new_height:
                _resize_across(source, stride, height, width, across, strips, target, turns)
            elif down_first:
                _resize_down(source, stride, width, down, halfway, turns)
                _resize_across(halfway, width, new_height, width, across, strips, target, turns)
            else:
                _resize_across(source, stride, height, width, across, strips, halfway, turns)
                _resize_down(halfway, new_width, new_width, down, target, turns)


@kernel
def resample_nearest(images: Images, boxes: NDArray) -> None:
    """As `resample`, but each output is the input under its centre."""
    black = np.zeros(3, np.uint8)
    for i in range(len(images.rows)):
        top, left, height, width = boxes[i, 0], boxes[i, 1], boxes[i, 2], boxes[i, 3]
        new_height, new_width = images.new_shapes[i, 1], images.new_shapes[i, 2]
        ys = nearest_places(new_height, height / new_height, 0.0, height, top)
        xs = nearest_places(new_width, width / new_width, 0.0, width, left)
        image, shape = current(images, i)
        gather(image, shape, ys, xs, black, replace(images, i)[0])
