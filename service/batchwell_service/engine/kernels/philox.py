"""Philox4x32-10 (Salmon et al., 2011), and how a sample's random words are numbered.

The key is the seed. The counter is (block, stored index, epoch, purpose << 24 | split id).
Every seed that users have published depends on this file: its results never change.
"""

import hashlib
from typing import Any, NamedTuple

import numpy as np
from numpy import uint64

from batchwell._protocol.wire import Array
from batchwell_service.engine.kernels.jit import helper, kernel

ORDER, HOLDOUT, SHIFT, FLIP, UNIFORM, GAUSSIAN, OPERATION, WEIGHTED = range(8)

REACH_BITS = 16  # the reach of a shift is a fixed-point number of pixels
MAX_NORMAL = 5.7682  # sqrt(-2 ln 2^-24), rounded up: no Gaussian value is larger

_MULTIPLIERS = uint64(0xD2511F53), uint64(0xCD9E8D57)
_KEY_STEPS = uint64(0x9E3779B9), uint64(0xBB67AE85)
WORD_MASK, WORD_BITS = uint64(0xFFFFFFFF), uint64(32)


class EpochKey(NamedTuple):
    """The part of the key and counter that all samples of an epoch share."""

    seed_low: int
    seed_high: int
    epoch: int
    split_id: int

    @classmethod
    def of(cls, seed: int, epoch: int, split: str) -> "EpochKey":
        split_id = int.from_bytes(hashlib.sha256(split.encode()).digest()[:3], "big")
        return cls(seed & 0xFFFFFFFF, seed >> 32, epoch, split_id)

    def for_operation(self, name: str, use: int) -> "EpochKey":
        """Return the key of one use of one kind of operation, which no other use shares."""
        return self._derived(f"{name} {use}")

    def for_view(self, view: int) -> "EpochKey":
        return self._derived(f"view {view}") if view else self

    def _derived(self, purpose: str) -> "EpochKey":
        text = f"{self.seed_high << 32 | self.seed_low} {purpose}"
        seed = int.from_bytes(hashlib.sha256(text.encode()).digest()[:8], "little")
        return self._replace(seed_low=seed & 0xFFFFFFFF, seed_high=seed >> 32)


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
def fill_blocks(key: EpochKey, purpose: int, index: int, blocks: int, word_pairs: Array) -> None:
    """Write a sample's first blocks, in order, as little-endian pairs of words."""
    for block in range(blocks):
        w0, w1, w2, w3 = random_block(key, purpose, index, block)
        word_pairs[2 * block] = w0 | w1 << WORD_BITS
        word_pairs[2 * block + 1] = w2 | w3 << WORD_BITS


@kernel
def uniforms(key: EpochKey, indices: Array, count: int) -> Array:
    """Return an operation's first words for each sample, over 2^32, as (count, samples)."""
    out = np.empty((-(-count // 4) * 4, len(indices)))
    for block in range(len(out) // 4):
        for sample in range(len(indices)):
            words = random_block(key, OPERATION, indices[sample], block)
            for at in range(4):
                out[4 * block + at, sample] = np.int64(words[at]) * 2.0**-32
    return out[:count]


@kernel
def fractions(key: EpochKey, places: Array) -> Array:
    """Return the number in [0,1), of 53 bits, by which the sample at each place is drawn."""
    out = np.empty(len(places))
    for at in range(len(places)):
        high, low, _, _ = random_block(key, WEIGHTED, places[at], 0)
        out[at] = np.int64(high << uint64(21) | low >> uint64(11)) * 2.0**-53
    return out


def shift_reach(pad_crop: int, translate: float, side: int) -> int:
    """Both shifts are round(U(-r, r)): with r = p + 1/2 that is uniform over -p..p."""
    return round((pad_crop + 0.5 if pad_crop else translate * side) * (1 << REACH_BITS))


@helper
def rounded_shift(word: Any, reach: int) -> Any:
    offset = (np.int64(word) * 2 * reach >> 32) - reach
    return (offset + (1 << REACH_BITS - 1)) >> REACH_BITS
