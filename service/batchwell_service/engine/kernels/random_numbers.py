"""The numbers in [0,1) by which operations, weights and variants choose. They never change."""

import numpy as np
from numpy import float32, int32, uint64

from batchwell._core.arrays import NDArray
from batchwell._core.keys import OPERATION, EpochKey
from batchwell._core.values.cpu import math32
from batchwell._core.values.cpu.jit import kernel
from batchwell._core.values.cpu.philox import random_block


@kernel
def uniforms(key: EpochKey, indices: NDArray, count: int) -> NDArray:
    """Return an operation's first words for each sample, over 2^32, as (count, samples)."""
    out = np.empty((-(-count // 4) * 4, len(indices)))
    for block in range(len(out) // 4):
        for sample in range(len(indices)):
            words = random_block(key, OPERATION, indices[sample], block)
            for at in range(4):
                out[4 * block + at, sample] = np.int64(words[at]) * 2.0**-32
    return out[:count]


@kernel
def fractions(key: EpochKey, purpose: int, places: NDArray) -> NDArray:
    """Return the number in [0,1), of 53 bits, by which something is drawn for each place."""
    out = np.empty(len(places))
    for at in range(len(places)):
        high, low, _, _ = random_block(key, purpose, places[at], 0)
        out[at] = np.int64(high << uint64(21) | low >> uint64(11)) * 2.0**-53
    return out


@kernel
def normals(first: NDArray, second: NDArray) -> NDArray:
    """Return sqrt(-2 ln(1 - first)) cos(2 pi second), from the top 24 bits of each uniform."""
    out = np.empty(len(first))
    for at in range(len(out)):
        radius = np.sqrt(-2.0 * math32.log(float32(1 - int(first[at] * 2**24) / 2**24)))
        out[at] = radius * math32.cos_sin(int32(second[at] * 2**24))[0]
    return out


@kernel
def first_words(key: EpochKey, purpose: int, indices: NDArray) -> NDArray:
    """Return each sample's first four words, as (samples, 4)."""
    out = np.empty((len(indices), 4), np.int64)
    for sample in range(len(indices)):
        words = random_block(key, purpose, indices[sample], 0)
        for at in range(4):
            out[sample, at] = np.int64(words[at])
    return out
