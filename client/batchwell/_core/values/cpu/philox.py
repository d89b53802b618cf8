"""Philox4x32-10 (Salmon et al., 2011), for the words that `keys` numbers."""

from typing import Any

import numpy as np
from numpy import uint64

from batchwell._core.arrays import NDArray
from batchwell._core.keys import REACH_BITS, EpochKey
from batchwell._core.values.cpu.jit import helper
from batchwell._core.values.cpu.vectors import use_widest_vectors

_MULTIPLIERS = uint64(0xD2511F53), uint64(0xCD9E8D57)
_KEY_STEPS = uint64(0x9E3779B9), uint64(0xBB67AE85)
WORD_MASK, WORD_BITS = uint64(0xFFFFFFFF), uint64(32)


@helper
def philox(c0: Any, c1: Any, c2: Any, c3: Any, k0: Any, k1: Any) -> tuple[Any, Any, Any, Any]:
    """Each 32-bit word lies in a uint64, which lets LLVM use its widening vector multiply."""
    for _ in range(10):
        first, second = _MULTIPLIERS[0] * (c0 & WORD_MASK), _MULTIPLIERS[1] * (c2 & WORD_MASK)
        c0, c1 = (second >> WORD_BITS) ^ c1 ^ k0, second
        c2, c3 = (first >> WORD_BITS) ^ c3 ^ k1, first
        k0, k1 = k0 + _KEY_STEPS[0], k1 + _KEY_STEPS[1]
    return c0 & WORD_MASK, c1 & WORD_MASK, c2 & WORD_MASK, c3 & WORD_MASK


@helper
def random_block(key: EpochKey, purpose: int, index: int, block: int) -> tuple[Any, Any, Any, Any]:
    """Return the words 4 block to 4 block + 3 that a sample has for a purpose."""
    return philox(
        uint64(block),
        uint64(index),
        uint64(key.epoch),
        uint64(purpose << 24 | key.split_id),
        uint64(key.seed_low),
        uint64(key.seed_high),
    )


@helper
def fill_blocks(key: EpochKey, purpose: int, index: int, blocks: int, word_pairs: NDArray) -> None:
    """Write a sample's first blocks, in order, as little-endian pairs of words."""
    use_widest_vectors()
    for block in range(blocks):
        w0, w1, w2, w3 = random_block(key, purpose, index, block)
        word_pairs[2 * block] = w0 | w1 << WORD_BITS
        word_pairs[2 * block + 1] = w2 | w3 << WORD_BITS


@helper
def rounded_shift(word: Any, reach: int) -> Any:
    offset = (np.int64(word) * 2 * reach >> 32) - reach
    return (offset + (1 << REACH_BITS - 1)) >> REACH_BITS
