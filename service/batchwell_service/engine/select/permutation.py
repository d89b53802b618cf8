"""A random permutation of 0..n-1, any place of which is computed alone.

A Feistel network permutes all numbers of b bits. Applying it again until the result is below n
(cycle walking) restricts it to 0..n-1. Past 256 samples that takes under two tries on average.
"""

import numpy as np
from numpy import int64, uint32

from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell._core.values.cpu.philox import random_block

_ROUNDS = 12  # three Philox blocks of keys; narrow halves need more rounds than the classic four
_MIN_BITS = 8  # halves of one or two bits would favour some orders of a tiny selection


def permute(places: NDArray, count: int, key: EpochKey, purpose: int) -> NDArray:
    """Return the element at each of these places in a permutation of `count` elements."""
    bits = max(_MIN_BITS, (count - 1).bit_length())
    elements = np.array(places, np.int64)
    _walk(elements, count, bits, key, purpose)
    return elements


@helper
def _mix(word: uint32) -> uint32:
    """MurmurHash3's 32-bit finalizer: each input bit flips each output bit half the time."""
    word = uint32((word ^ word >> 16) * 0x85EBCA6B)
    word = uint32((word ^ word >> 13) * 0xC2B2AE35)
    return uint32(word ^ word >> 16)


@helper
def _feistel_round(half: NDArray, other: NDArray, key: uint32, mask: uint32) -> None:
    for i in range(len(half)):
        half[i] ^= _mix(uint32(other[i] ^ key)) & mask


@kernel
def _walk(elements: NDArray, count: int, bits: int, key: EpochKey, purpose: int) -> None:
    """Each round is one loop over all that are still walking, which LLVM vectorizes."""
    keys = (
        random_block(key, purpose, 0, 0)
        + random_block(key, purpose, 0, 1)
        + random_block(key, purpose, 0, 2)
    )
    low_bits = bits // 2
    low_mask, high_mask = uint32((1 << low_bits) - 1), uint32((1 << bits - low_bits) - 1)
    walking, left = np.arange(len(elements)), len(elements)
    highs, lows = np.empty(left, uint32), np.empty(left, uint32)
    while left:
        high, low = highs[:left], lows[:left]
        for i in range(left):
            high[i], low[i] = elements[walking[i]] >> low_bits, elements[walking[i]] & low_mask
        for round_ in range(0, _ROUNDS, 2):
            _feistel_round(low, high, uint32(keys[round_]), low_mask)
            _feistel_round(high, low, uint32(keys[round_ + 1]), high_mask)
        left = 0
        for i in range(len(low)):
            elements[walking[i]] = element = int64(high[i]) << low_bits | int64(low[i])
            walking[left] = walking[i]
            left += int(element >= count)
