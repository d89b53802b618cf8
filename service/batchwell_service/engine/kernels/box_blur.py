"""Pillow's Gaussian blur, to the bit: three box blurs across the image, and then three down it.

A box has a fractional radius, so its two outermost levels have a smaller weight. Weights are in
24-bit fixed point, every pass is rounded to uint8, and the image's edge is repeated. 32 running
sums move together: down the image they are neighbouring columns, and across it they are 32 rows,
which are transposed first.
"""

import math

import numpy as np
from numpy import float32, float64

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine
from batchwell_service.engine.kernels.images import Images, current, plane, replace
from batchwell_service.engine.kernels.lanes import (
    BOX_WEIGHT_BITS,
    add_weighted,
    slide_box,
    start_sums,
    transpose_block,
)
from batchwell_service.engine.kernels.turns import Turns, must_stop

_BLOCK, _LANES = 16, 32  # the side of a block that is transposed, and the sums made together
_LINE_WORK = 4 * _LANES  # for three passes over one level of each lane

Box = tuple[int, int, int]  # the whole radius, and the weights of an inner and an outermost level


@helper
def _box_for(sigma: float32) -> Box:
    """Three of it have this deviation (Gwosdek et al., 2011). It rounds where Pillow does."""
    one, two, three = float32(1), float32(2), float32(3)
    variance = sigma * sigma / three
    length = float32(math.sqrt(12 * float64(variance) + 1))
    whole = float32(math.floor((float64(length) - 1) / 2))
    excess = (two * whole + one) * (whole * (whole + one) - three * variance)
    radius = whole + excess / (float32(6) * (variance - (whole + one) * (whole + one)))
    inner = int(float32(1 << BOX_WEIGHT_BITS) / (two * radius + one))
    return int(radius), inner, ((1 << BOX_WEIGHT_BITS) - (2 * int(radius) + 1) * inner) // 2


@subroutine
def _one_pass(
    image: NDArray, stride: int, count: int, box: Box, out: NDArray, out_stride: int
) -> None:
    """Blur 32 neighbouring lines of `count` levels, which are `stride` apart."""
    (radius, inner, outer), last = box, count - 1
    low = high = start_sums(0)
    for at in range(min(radius, last) + 1):  # the sum from -radius - 1 to radius
        repeats = 1 + (at == 0) * (radius + 1) + (at == last) * (radius - last)
        low = add_weighted(low, image, at * stride, repeats)
        high = add_weighted(high, image, at * stride + _BLOCK, repeats)
    for at in range(count):
        behind, ahead = max(at - radius - 1, 0) * stride, min(at + radius + 1, last) * stride
        target = at * out_stride
        low = slide_box(low, out, target, image, behind, ahead, inner, outer)
        high = slide_box(
            high, out, target + _BLOCK, image, behind + _BLOCK, ahead + _BLOCK, inner, outer
        )


@subroutine
def _blur_across(
    image: NDArray, width: int, box: Box, strips: NDArray, out: NDArray, turns: Turns
) -> None:
    """The rows of all channels are taken as those of one tall image."""
    columns, blurred, height = strips[0], strips[1], len(image) // width
    for top in range(0, height, _LANES):
        if must_stop(turns, width * _LINE_WORK):
            break
        bottom = min(top + _LANES, height)
        for y in range(top, bottom, _BLOCK):
            for x in range(0, width, _BLOCK):
                rows = y * width + x, width, bottom - 1 - y
                transpose_block(columns, (x * _LANES + y - top, _LANES, _BLOCK), image, rows)
        _one_pass(columns, _LANES, width, box, blurred, _LANES)
        _one_pass(blurred, _LANES, width, box, columns, _LANES)
        _one_pass(columns, _LANES, width, box, blurred, _LANES)
        for y in range(top, bottom, _BLOCK):
            # From the right, since the last block of a row runs on into the start of the next.
            for x in range((width - 1) // _BLOCK * _BLOCK, -1, -_BLOCK):
                rows = y * width + x, width, bottom - 1 - y
                transpose_block(out, rows, blurred, (x * _LANES + y - top, _LANES, _BLOCK))


@subroutine
def _blur_down(
    image: NDArray, width: int, box: Box, strips: NDArray, out: NDArray, turns: Turns
) -> None:
    first, second, height = strips[0], strips[1], len(image) // width
    for x in range((width - 1) // _LANES * _LANES, -1, -_LANES):  # from the right, as above
        if must_stop(turns, height * _LINE_WORK):
            break
        _one_pass(image[x:], width, height, box, first, _LANES)
        _one_pass(first, _LANES, height, box, second, _LANES)
        _one_pass(second, _LANES, height, box, out[x:], width)


@kernel
def box_blur(images: Images, sigmas: NDArray, turns: Turns) -> None:
    """Blur across into each image's other slot, and then down into the first again."""
    for i in range(len(images.rows)):
        (image, shape), box = current(images, i), _box_for(float32(sigmas[i]))
        strips = np.empty((2, _LANES * (max(shape[1], shape[2]) + _BLOCK)), np.uint8)
        halfway = replace(images, i)[0]
        _blur_across(image, shape[2], box, strips, halfway, turns)
        out = replace(images, i)[0]
        for channel in range(shape[0]):
            source, target = plane(halfway, shape, channel), plane(out, shape, channel)
            _blur_down(source, shape[2], box, strips, target, turns)
