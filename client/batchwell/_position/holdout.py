"""A process must not train on the images that it holds out."""

import gc
import mmap
from multiprocessing.context import get_spawning_popen
from typing import Any
from weakref import WeakSet

import numpy as np

from batchwell._http.fetcher import BatchFetcher
from batchwell._http.replicas import Replicas
from batchwell.errors import InvalidInput

_live: "WeakSet[HoldoutGuard]" = WeakSet()


class HoldoutGuard:
    """Stands for one loader or dataset, among those that are alive in this process."""

    def __init__(self, fetcher: BatchFetcher, replicas: Replicas, given: int | None) -> None:
        self._fetcher, self._replicas, self._given = fetcher, replicas, given
        self._selection = selection = fetcher.plan.selection
        holds_out = selection.split == "holdout" and selection.holdout
        self._at_risk = holds_out or (selection.split == "train" and given != 0)
        # Shared with forked workers, in which a DataLoader reads a dataset.
        self._is_read = mmap.mmap(-1, 1)
        if self._at_risk:
            _live.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        if get_spawning_popen():  # a worker is about to read it, and will not see the others
            self.note_reading()
        return HoldoutGuard, (self._fetcher, self._replicas, self._given)

    def note_reading(self) -> None:
        if self._is_read[0] or not self._at_risk:
            return
        if self._clash():
            gc.collect()  # the other may be dead, in a reference cycle
            if clash := self._clash():
                raise InvalidInput(clash)
        self._is_read[0] = 1

    def _clash(self) -> str | None:
        for other in list(_live):
            same_data = other._fetcher.plan.fingerprint == self._fetcher.plan.fingerprint
            if same_data and other._is_read[0] and other._selection.split != self._selection.split:
                train, held = (self, other) if self._selection.split == "train" else (other, self)
                if train._disagrees_with(held):
                    number, own = held._selection.holdout, train._selection.holdout
                    return (
                        f"the holdout split of {self._fetcher.plan.dataset} has holdout={number}, "
                        f"and its train split has {f'holdout={own}' if own else 'none'}, so the "
                        "two do not divide the images between them: give both one number. To "
                        "train on the held-out images too, give train holdout=0"
                    )
        return None

    def _disagrees_with(self, held: "HoldoutGuard") -> bool:
        if not self._selection.indices_hash:
            return self._selection.holdout != held._selection.holdout
        ours, theirs = (each._fetcher.members(each._replicas)["indices"] for each in (self, held))
        return bool(np.isin(theirs, ours).any())
