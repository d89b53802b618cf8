"""The GPU's kernel. One launch makes a batch, and one program makes each sample.

It follows the CPU's kernel step for step, and `_core/keys.py` says what both must give. Only
the kind of output is compiled in. Every number of a recipe is an argument, and compiles nothing.
"""

import math

import triton
import triton.language as tl

from batchwell._core import keys
from batchwell._core.values.tables import LOG_DET_UNIT

# What a launch writes. A look-up only copies bits, so one kind serves every dtype.
PIXELS, LOOKED_UP, NOISY_FLOAT32, NOISY_FLOAT16, NOISY_BFLOAT16 = map(tl.constexpr, range(5))

BLOCK = tl.constexpr(1024)  # elements of an image that are made together
OPTIONS = {"num_warps": 4, "enable_fp_fusion": False}  # fused, a*x+b would round unlike the CPU's

_SHIFT, _FLIP = tl.constexpr(keys.SHIFT), tl.constexpr(keys.FLIP)
_UNIFORM, _GAUSSIAN = tl.constexpr(keys.UNIFORM), tl.constexpr(keys.GAUSSIAN)
_REACH_BITS = tl.constexpr(keys.REACH_BITS)
_HALF_PIXEL = tl.constexpr(1 << keys.REACH_BITS - 1)
_LOG_DET_UNIT = tl.constexpr(LOG_DET_UNIT)
_RADIANS_PER_TURN = tl.constexpr(2 * math.pi / 2**24)

# Triton would otherwise compile again whenever one of these is 1 or a multiple of 16.
_INTEGERS = [
    "channels", "height", "width", "seed_low", "seed_high", "epoch", "split_id", "flip", "reach_x",
    "reach_y", "log_det_varies", "dropped_bits", "uniform", "normalize", "width_inverse",
    "width_bits",
]  # fmt: skip


@triton.jit
def _word(number: tl.tensor) -> tl.tensor:
    return tl.cast(number, tl.int32).to(tl.uint32, bitcast=True)


def inverse_of(divisor: int) -> tuple[int, int]:
    """Return m and b with n // divisor = n m >> (31 + b), for all n below 2^31."""
    bits = (divisor - 1).bit_length()
    return -(-(1 << 31 + bits) // divisor), bits


@triton.jit
def _divide(number: tl.tensor, inverse: tl.tensor, bits: tl.tensor) -> tl.tensor:
    """A GPU has no instruction that divides integers."""
    high = tl.umulhi(_word(number) << 1, _word(number * 0 + inverse))
    return high.to(tl.int32) >> bits


@triton.jit
def _random_blocks(
    seed: tl.tensor, index: tl.tensor, epoch: tl.tensor, domain: tl.tensor, blocks: tl.tensor
) -> tuple[tl.tensor, ...]:
    """The four words of each Philox block. `domain` is purpose << 24 | split id."""
    zeros = _word(blocks * 0)
    w0, w1, w2, w3 = tl.philox(
        seed, _word(blocks), zeros + index, zeros + epoch, zeros + _word(domain)
    )
    return w0, w1, w2, w3


@triton.jit
def _rounded_shift(word: tl.tensor, reach: tl.tensor) -> tl.tensor:
    offset = (word.to(tl.int64) * 2 * reach >> 32) - reach
    return ((offset + _HALF_PIXEL) >> _REACH_BITS).to(tl.int32)


@triton.jit
def _in_order(
    first: tl.tensor, second: tl.tensor, third: tl.tensor, fourth: tl.tensor
) -> tl.tensor:
    return tl.interleave(tl.interleave(first, third), tl.interleave(second, fourth))


@triton.jit
def _box_muller(first: tl.tensor, second: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Two normals from the top 24 bits of two words."""
    radius = tl.sqrt_rn(-2.0 * tl.log(((first >> 8) + 1).to(tl.float32) * (1.0 / (1 << 24))))
    # The nearest quarter turn is taken off in integers, since float32 is coarse near 2 pi.
    turn = (second >> 8).to(tl.int32)
    quarter = (turn + (1 << 21)) >> 22
    angle = (turn - (quarter << 22)).to(tl.float32) * _RADIANS_PER_TURN
    cos, sin, odd = tl.cos(angle), tl.sin(angle), (quarter & 1) != 0
    radius = tl.where((quarter & 2) != 0, -radius, radius)
    return radius * tl.where(odd, -sin, cos), radius * tl.where(odd, cos, sin)


@triton.jit
def _as_bits(y: tl.tensor, kind: tl.constexpr) -> tl.tensor:
    if kind == NOISY_FLOAT16:
        bits = y.to(tl.float16).to(tl.int16, bitcast=True)
    else:
        bits = y.to(tl.int32, bitcast=True)
        if kind == NOISY_BFLOAT16:  # by hand, since Triton's interpreter would truncate
            bits = ((bits + 0x7FFF + ((bits >> 16) & 1)) >> 16).to(tl.int16)
    return bits


# fmt: off
@triton.jit(do_not_specialize=_INTEGERS)
def write_batch(
    images: tl.tensor, rows: tl.tensor, indices: tl.tensor, out: tl.tensor, log_det: tl.tensor,
    channels: int, height: int, width: int, width_inverse: int, width_bits: int,
    # keys.EpochKey, with each word as a signed int32
    seed_low: int, seed_high: int, epoch: int, split_id: int,
    # arguments.FlipAndShift
    flip: int, reach_x: int, reach_y: int,
    # LookupTables
    values: tl.tensor, log_det_units: tl.tensor, log_det_varies: int,
    # arguments.NoisySteps
    dropped_bits: int, uniform: int, divisor: float, gaussian: float, logit_sign: float,
    offset: float, span: float, normalize: int, mean: tl.tensor, std: tl.tensor,
    base_log_det: float, kind: tl.constexpr,
) -> None:
    # fmt: on
    sample, size = tl.program_id(0), channels * height * width
    image = images + tl.load(rows + sample) * size  # rows are int64: a split may pass 2^31 bytes
    target = out + sample.to(tl.int64) * size
    index, when = tl.load(indices + sample).to(tl.uint32), _word(epoch)
    seed = _word(seed_high).to(tl.uint64) << 32 | _word(seed_low).to(tl.uint64)

    first_block = tl.zeros((), tl.int32)
    flip_word, _, _, _ = _random_blocks(seed, index, when, split_id | _FLIP << 24, first_block)
    word_x, word_y, _, _ = _random_blocks(seed, index, when, split_id | _SHIFT << 24, first_block)
    mirror = (flip_word >> 31).to(tl.int32) * flip != 0
    dx, dy = _rounded_shift(word_x, reach_x), _rounded_shift(word_y, reach_y)

    units = tl.zeros((BLOCK,), tl.int64)  # the log-det in fixed point, so that its sum is exact
    for start in range(0, size, BLOCK):
        # out[c, y, x] = mirrored[c, y - dy, x - dx], and 0 where that is outside.
        element = start + tl.arange(0, BLOCK)
        real, row = element < size, _divide(element, width_inverse, width_bits)
        channel = (row >= height).to(tl.int32) + (row >= 2 * height).to(tl.int32)  # 3 at most
        from_y, from_x = row - channel * height - dy, element - row * width - dx
        inside = real & (from_y >= 0) & (from_y < height) & (from_x >= 0) & (from_x < width)
        from_x = tl.where(mirror, width - 1 - from_x, from_x)
        level = tl.load(image + (row - dy) * width + from_x, inside, 0).to(tl.int32)

        if kind == PIXELS:
            result = level.to(tl.uint8)
        elif kind == LOOKED_UP:
            result = tl.load(values + channel * 256 + level, real)
            if log_det_varies != 0:
                units += tl.load(log_det_units + channel * 256 + level, real, 0)
        else:
            q = level >> dropped_bits
            if uniform != 0:
                eighths = start // 8 + tl.arange(0, BLOCK // 8)
                domain = split_id | _UNIFORM << 24
                u0, u1, u2, u3 = _random_blocks(seed, index, when, domain, eighths)
                words = _in_order(u0, u1, u2, u3)
                u = tl.interleave(words & 0xFFFF, words >> 16).to(tl.int32)
                x = (q << 16 | u).to(tl.float32) * tl.div_rn(1.0 / 65536, divisor)
            else:
                x = tl.div_rn(q.to(tl.float32), divisor)
            if gaussian != 0:
                fourths = start // 4 + tl.arange(0, BLOCK // 4)
                domain = split_id | _GAUSSIAN << 24
                g0, g1, g2, g3 = _random_blocks(seed, index, when, domain, fourths)
                n0, n1 = _box_muller(g0, g1)
                n2, n3 = _box_muller(g2, g3)
                x += gaussian * _in_order(n0, n1, n2, n3)

            if logit_sign != 0:
                x = tl.minimum(tl.maximum(x, 0.0), 1.0)
                log_p, log_q = tl.log(offset + span * x), tl.log(offset + span * (1.0 - x))
                y = logit_sign * (log_p - log_q)
                term = ((log_p + log_q) * (1 << 23)).to(tl.int32)  # it lies in -88..-1.3
                units -= tl.where(real, term, 0).to(tl.int64) << 9  # from 2^-23 to 2^-32
            else:
                y = offset + span * x
            if normalize != 0:
                y = tl.div_rn(y - tl.load(mean + channel, real, 0), tl.load(std + channel, real, 1))
            result = _as_bits(y, kind)
        tl.store(target + element, result, real)

    if kind != PIXELS:
        total = tl.sum(units)
        if kind == LOOKED_UP:  # noqa: SIM102 (one test is made at compile time, one at run time)
            if log_det_varies == 0:
                for each in range(channels):
                    total += tl.load(log_det_units + each * 256) * height * width
        nats = total.to(tl.float64) * _LOG_DET_UNIT + base_log_det
        tl.store(log_det + sample, nats.to(tl.float32))
