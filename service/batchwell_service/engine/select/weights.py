"""Draws by weight. Weights are held as their running sum, and a draw is a search in it."""

import numpy as np

from batchwell._finish import keys
from batchwell._finish.cpu.jit import kernel
from batchwell._protocol.wire import Array
from batchwell_service.engine.kernels import random_numbers
from batchwell_service.store.dataset import read_only


def running_sum(weights: Array) -> Array:
    """They are scaled first, so that the sum cannot overflow."""
    return read_only(np.cumsum(weights / weights.max()))


def draw(running: Array, key: keys.EpochKey, places: Array) -> Array:
    """Return the position in the selection that each place of the epoch draws."""
    # The product is below the total, so the first sum above it has a weight over 0.
    positions: Array = _first_above(running, random_numbers.fractions(key, places) * running[-1])
    return positions


@kernel
def _first_above(running: Array, targets: Array) -> Array:
    """`searchsorted`, with all searches in step, so that their cache misses overlap."""
    found, span = np.zeros(len(targets), np.int64), len(running)
    while span > 1:
        half = span // 2
        for at in range(len(targets)):
            found[at] += half * (running[found[at] + half - 1] <= targets[at])
        span -= half
    return found
