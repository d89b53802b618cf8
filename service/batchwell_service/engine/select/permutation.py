"""A random permutation of 0..n-1, any place of which is computed alone.

A Feistel network permutes all numbers of b bits. Applying it again until the result is below n
(cycle walking) restricts it to 0..n-1. Past 256 samples that takes under two tries on average.
"""

import numpy as np
from numpy import uint64

from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell._core.values.cpu.philox import WORD_MASK, random_block

_ROUNDS = 12  # three Philox blocks of keys; narrow halves need more rounds than the classic four
_MIN_BITS = 8  # halves of one or two bits would favour some orders of a tiny selection


def permute(places: NDArray, count: int, key: EpochKey, purpose: int) -> NDArray:
    """Return the element at each of these places in a permutation of `count` elements."""
    bits = max(_MIN_BITS, (count - 1).bit_length())
    elements = np.array(places, np.int64)
    _walk(elements, count, bits, key, purpose)
    return elements


@helper
def _mix(word: uint64) -> uint64:
    """MurmurHash3's 32-bit finalizer: each input bit flips each output bit half the time."""
    word = (word ^ word >> uint64(16)) * uint64(0x85EBCA6B) & WORD_MASK
    word = (word ^ word >> uint64(13)) * uint64(0xC2B2AE35) & WORD_MASK
    return word ^ word >> uint64(16)


@kernel
def _walk(elements: NDArray, count: int, bits: int, key: EpochKey, purpose: int) -> None:
    keys = (
        random_block(key, purpose, 0, 0)
        + random_block(key, purpose, 0, 1)
        + random_block(key, purpose, 0, 2)
    )
    low_bits = uint64(bits // 2)
    low_mask, high_mask = uint64((1 << bits // 2) - 1), uint64((1 << bits - bits // 2) - 1)
    for i in range(len(elements)):
        element = uint64(elements[i])
        while True:
            high, low = element >> low_bits, element & low_mask
            for round_ in range(0, _ROUNDS, 2):
                low ^= _mix(high ^ keys[round_]) & low_mask
                high ^= _mix(low ^ keys[round_ + 1]) & high_mask
            element = high << low_bits | low
            if element < uint64(count):
                break
        elements[i] = element
