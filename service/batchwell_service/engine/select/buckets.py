"""Which bucket each selected sample is in."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.buckets import Sides
from batchwell.errors import InvalidInput
from batchwell_service.engine.select.weights import running_sum
from batchwell_service.store.stored_array import read_only


def nearest(buckets: Sequence[Sides], heights: NDArray, widths: NDArray) -> NDArray:
    """Return the bucket of the nearest log aspect ratio, and of two the one that is listed first.

    Halfway between two lies the root of their product. Squares of whole numbers keep a tie exact.
    """
    table = np.array(buckets, np.float64)
    order = (table[:, 0] / table[:, 1]).argsort().astype(np.uint8)
    between = np.divide(*(table[order[:-1]] * table[order[1:]]).T)
    squared = np.square(heights, dtype=np.float64) / np.square(widths, dtype=np.float64)
    found: NDArray = order[below := between.searchsorted(squared)]
    ties = np.flatnonzero(np.append(between, 0)[below] == squared)
    found[ties] = np.minimum(found[ties], order[below[ties] + 1])
    return found


class Membership(NamedTuple):
    """A selection's samples, by their positions in it."""

    buckets: NDArray
    positions: list[NDArray]  # of each bucket's samples

    @classmethod
    def of(cls, buckets: Sequence[Sides], sides: NDArray) -> "Membership":
        found = read_only(nearest(buckets, *sides.T))
        ends = np.bincount(found, minlength=len(buckets)).cumsum()
        return cls(found, np.split(read_only(found.argsort(kind="stable")), ends[:-1]))


class BucketWeights(NamedTuple):
    """Weights within each bucket, and each one's share of all the weight."""

    running: list[NDArray]
    shares: NDArray

    @classmethod
    def of(cls, running: NDArray, membership: Membership) -> "BucketWeights":
        weights = np.diff(running, prepend=0)
        parts = [weights[each] for each in membership.positions]
        sums = [running_sum(each) if each.any() else each[:0] for each in parts]
        totals = np.array([each.cumsum()[-1] if len(each) else 0 for each in parts])
        return cls(sums, totals / running[-1])

    def sizes(self, draws: int) -> list[int]:
        """Round the shares by their largest remainders. No bucket that has weight gets none."""
        if draws < (weighty := np.count_nonzero(self.shares)):
            raise InvalidInput(f"epoch_size={draws}: give a draw for each of {weighty} buckets")
        exact = self.shares * draws
        sizes = np.where(exact > 0, np.maximum(np.floor(exact), 1), 0).astype(np.int64)
        while lacking := draws - int(sizes.sum()):
            if lacking > 0:
                sizes[np.where(exact > 0, exact - sizes, -np.inf).argmax()] += 1
            else:
                sizes[np.where(sizes > 1, exact - sizes, np.inf).argmin()] -= 1
        return list(map(int, sizes))
