"""The CPU's kernels. Each reads a sample's levels once, and writes its values once.

The steps between run over one image at a time, in scratch arrays that stay in the CPU's cache.
Each step is a flat loop of its own, because that is the form that LLVM vectorizes.

`images` is (N, C*H*W), and so is `out`. `rows` says where each sample lies in `images`, and
`indices` gives the stored index that keys its randomness.
"""

import math

import numpy as np
from numpy import float32, int32, uint64

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey
from batchwell._core.values.arguments import FlipAndShift, NoisySteps
from batchwell._core.values.cpu import math32, philox
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell._core.values.cpu.vectors import (
    CACHE_LINE_BYTES,
    VECTOR_BYTES,
    end_streaming,
    move_vector,
    stored_image,
    stream_line,
    use_widest_vectors,
)
from batchwell._core.values.tables import LOG_DET_UNIT

Shape = tuple[int, int, int]

_PRODUCT_LANES = 256
_STREAMED_VALUES = 256  # at a time


@helper
def _flip_and_shift(index: int, key: EpochKey, moves: FlipAndShift) -> tuple[bool, int, int]:
    mirror = moves.flip and philox.random_block(key, keys.FLIP, index, 0)[0] >> uint64(31) != 0
    word_x, word_y, _, _ = philox.random_block(key, keys.SHIFT, index, 0)
    dx = philox.rounded_shift(word_x, moves.reach_x)
    dy = philox.rounded_shift(word_y, moves.reach_y)
    return mirror, dx, dy


@kernel
def draw_flips_and_shifts(indices: NDArray, key: EpochKey, moves: FlipAndShift) -> NDArray:
    """Return (mirror, dx, dy) for each sample, as the kernels below draw them."""
    out = np.empty((len(indices), 3), np.int64)
    for sample in range(len(indices)):
        out[sample, 0], out[sample, 1], out[sample, 2] = _flip_and_shift(
            indices[sample], key, moves
        )
    return out


@helper
def _augment(
    image: NDArray, shape: Shape, index: int, key: EpochKey, moves: FlipAndShift, out: NDArray
) -> None:
    """out[c, y, x] = mirrored[c, y - dy, x - dx], and 0 where that is outside."""
    channels, height, width = shape
    mirror, dx, dy = _flip_and_shift(index, key, moves)
    if not mirror and dx == 0 and dy == 0:
        for i in range(len(out)):
            out[i] = image[i]
        return

    out[:] = 0
    left = max(dx, 0)
    run = max(width - abs(dx), 0)
    for channel in range(channels):
        for y in range(max(dy, 0), min(height + dy, height)):
            target = (channel * height + y) * width + left
            source = (channel * height + y - dy) * width + max(dx if mirror else -dx, 0)
            if run < VECTOR_BYTES:
                for x in range(run):
                    out[target + x] = image[source + (run - 1 - x if mirror else x)]
                continue
            last = run - VECTOR_BYTES
            for x in range(0, last, VECTOR_BYTES):
                move_vector(out, target + x, image, source + (last - x if mirror else x), mirror)
            move_vector(out, target + last, image, source + (0 if mirror else last), mirror)


@kernel
def write_pixels(
    images: NDArray,
    rows: NDArray,
    indices: NDArray,
    shape: Shape,
    key: EpochKey,
    moves: FlipAndShift,
    out: NDArray,
) -> None:
    for sample in range(len(rows)):
        _augment(
            stored_image(images, rows, sample), shape, indices[sample], key, moves, out[sample]
        )


@kernel
def write_looked_up(
    images: NDArray,
    rows: NDArray,
    indices: NDArray,
    shape: Shape,
    key: EpochKey,
    moves: FlipAndShift,
    values: NDArray,
    log_det_units: NDArray,
    log_det_varies: bool,
    out: NDArray,
    log_det: NDArray,
) -> None:
    channels, area = shape[0], shape[1] * shape[2]
    levels = np.empty(channels * area, np.uint8)
    for sample in range(len(rows)):
        _augment(stored_image(images, rows, sample), shape, indices[sample], key, moves, levels)
        units = 0
        for channel in range(channels):
            plane = slice(channel * area, (channel + 1) * area)
            source, target, table = levels[plane], out[sample][plane], values[channel]
            for i in range(area):
                target[i] = table[source[i]]
            if log_det_varies:
                for i in range(area):
                    units += log_det_units[channel, source[i]]
            else:
                units += area * log_det_units[channel, 0]
        log_det[sample] = units * LOG_DET_UNIT


@kernel
def write_computed(
    images: NDArray,
    rows: NDArray,
    indices: NDArray,
    shape: Shape,
    key: EpochKey,
    moves: FlipAndShift,
    steps: NoisySteps,
    streams: bool,
    out: NDArray,
) -> None:
    """As `write_looked_up`, for a recipe whose whole table this was seen to give. It vectorizes.

    If it `streams`, it writes past the cache, and each plane of `out` must be whole cache lines.
    """
    channels, area = shape[0], shape[1] * shape[2]
    scratch = np.empty(channels * area, np.uint8)
    moved = moves.flip or moves.reach_x or moves.reach_y
    per_level, offset, width = math32.reciprocal(steps.divisor), steps.offset, steps.width
    values = np.empty(_STREAMED_VALUES, float32)
    value_bytes = values.view(np.uint8)
    for sample in range(len(rows)):
        levels = stored_image(images, rows, sample)
        if moved:
            _augment(levels, shape, indices[sample], key, moves, scratch)
            levels = scratch
        for channel in range(channels):
            plane = slice(channel * area, (channel + 1) * area)
            source, target = levels[plane], out[sample][plane]
            mean, per_std = steps.mean[channel], math32.reciprocal(steps.std[channel])
            if not streams:
                for i in range(area):
                    x = math32.times(float32(int32(source[i])), per_level)
                    target[i] = math32.times(offset + width * x - mean, per_std)
                continue
            target_bytes = target.view(np.uint8)
            for start in range(0, area, _STREAMED_VALUES):
                count = min(_STREAMED_VALUES, area - start)
                for i in range(count):
                    x = math32.times(float32(int32(source[uint64(start + i)])), per_level)
                    values[i] = math32.times(offset + width * x - mean, per_std)
                for at in range(0, 4 * count, CACHE_LINE_BYTES):
                    stream_line(target_bytes, 4 * start + at, value_bytes, at)
    end_streaming()


@helper
def _dequantize(
    levels: NDArray, index: int, key: EpochKey, steps: NoisySteps, bits: NDArray, x: NDArray
) -> None:
    use_widest_vectors()
    dropped = steps.dropped_bits & 7  # the mask tells LLVM that narrow lanes will do
    if steps.uniform:
        philox.fill_blocks(key, keys.UNIFORM, index, (len(x) + 7) // 8, bits)
        u = bits.view(np.uint16)
        scale = float32(2**-16) / steps.divisor
        for i in range(len(x)):
            x[i] = float32(int32(levels[i] >> dropped << 16 | u[i])) * scale
    else:
        for i in range(len(x)):
            x[i] = float32(int32(levels[i] >> dropped)) / steps.divisor


@helper
def _add_gaussian(
    index: int, key: EpochKey, sigma: float32, bits: NDArray, normals: NDArray, x: NDArray
) -> None:
    """Box-Muller: the top 24 bits of two words give two neighbouring elements."""
    use_widest_vectors()
    philox.fill_blocks(key, keys.GAUSSIAN, index, (len(x) + 3) // 4, bits)
    words = bits.view(np.uint32)
    for pair in range((len(x) + 1) // 2):
        u = float32(int32((words[2 * pair] >> 8) + 1)) * float32(2**-24)
        radius = np.sqrt(float32(-2) * math32.log(u))
        cos, sin = math32.cos_sin(int32(words[2 * pair + 1] >> 8))
        normals[2 * pair], normals[2 * pair + 1] = radius * cos, radius * sin
    for i in range(len(x)):
        x[i] += sigma * normals[i]


@helper
def _logit(steps: NoisySteps, products: NDArray, x: NDArray) -> float:
    """Map x in place, and return the sum of -log p - log(1-p).

    That sum is the log of a product, which spares each element a second logarithm. The product is
    kept in fixed lanes, whatever the CPU's vectors, and its powers of two apart from it.
    """
    use_widest_vectors()
    if steps.gaussian:
        for i in range(len(x)):
            x[i] = min(max(x[i], float32(0)), float32(1))
    products[:] = 1
    twos = 0
    for start in range(0, len(x), len(products)):
        part, part_twos = x[start : start + len(products)], int32(0)
        for i in range(len(part)):
            p = steps.offset + steps.width * part[i]
            q = steps.offset + steps.width * (float32(1) - part[i])
            part[i] = steps.logit_sign * math32.log(p / q)
            products[i], exponent = math32.split(products[i] * (p * q))
            part_twos = int32(part_twos + exponent)
        twos += int(part_twos)
    units = 0  # of 2^-30, so that the order of the sum cannot matter
    for i in range(len(products)):
        units += int(int32(math32.log(products[i]) * float32(2**30)))
    return -(twos * math.log(2) + units / 2**30)


@kernel
def write_noisy(
    images: NDArray,
    rows: NDArray,
    indices: NDArray,
    shape: Shape,
    key: EpochKey,
    moves: FlipAndShift,
    steps: NoisySteps,
    dtype_code: int,
    out: NDArray,
    log_det: NDArray,
) -> None:
    """`out` is bytes. `dtype_code` is 0 for float32, 1 for float16 and 2 for bfloat16."""
    use_widest_vectors()
    channels, area = shape[0], shape[1] * shape[2]
    size = channels * area
    levels, bits = np.empty(size, np.uint8), np.empty(size // 2 + 2, uint64)
    normals, wide = np.empty(size + 1, float32), np.empty(size, float32)
    products = np.empty(_PRODUCT_LANES, float32)
    for sample in range(len(rows)):
        index = indices[sample]
        x = wide if dtype_code else out[sample].view(float32)
        _augment(stored_image(images, rows, sample), shape, index, key, moves, levels)
        _dequantize(levels, index, key, steps, bits, x)
        if steps.gaussian:
            _add_gaussian(index, key, steps.gaussian, bits, normals, x)

        if steps.logit_sign:
            log_det[sample] = steps.log_det + _logit(steps, products, x)
        else:
            log_det[sample] = steps.log_det
            for i in range(size):
                x[i] = steps.offset + steps.width * x[i]
        if steps.normalize:
            for channel in range(channels):
                plane = x[channel * area : (channel + 1) * area]
                mean, std = steps.mean[channel], steps.std[channel]
                for i in range(area):
                    plane[i] = (plane[i] - mean) / std

        narrow = out[sample].view(np.uint16)
        if dtype_code == 1:
            for i in range(size):
                narrow[i] = math32.float16_bits(x[i])
        elif dtype_code == 2:
            for i in range(size):
                narrow[i] = math32.bfloat16_bits(x[i])
