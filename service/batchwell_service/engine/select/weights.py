"""Draws by weight. Weights are held as their running sum, and a draw is a search in it."""

import numpy as np

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import kernel
from batchwell_service.engine.kernels import random_numbers
from batchwell_service.store.stored_array import read_only


def running_sum(weights: NDArray) -> NDArray:
    """They are scaled first, so that the sum cannot overflow."""
    return read_only(np.cumsum(weights / weights.max()))


def draw(running: NDArray, key: keys.EpochKey, places: NDArray) -> NDArray:
    """Return the position in the selection that each place of the epoch draws."""
    # The product is below the total, so the first sum above it has a weight over 0.
    targets = random_numbers.fractions(key, keys.WEIGHTED, places) * running[-1]
    positions: NDArray = _first_above(running, targets)
    return positions


@kernel
def _first_above(running: NDArray, targets: NDArray) -> NDArray:
    """`searchsorted`, with all searches in step, so that their cache misses overlap."""
    found, span = np.zeros(len(targets), np.int64), len(running)
    while span > 1:
        half = span // 2
        for at in range(len(targets)):
            found[at] += half * (running[found[at] + half - 1] <= targets[at])
        span -= half
    return found
