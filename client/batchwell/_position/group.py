"""Notes that the ranks of a torch group leave for each other, in its key-value store.

That is no collective, so a rank that makes a loader alone, or late, holds nobody up.
"""

import os
from collections import Counter, defaultdict
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from batchwell._frameworks.callers import in_dataloader_worker
from batchwell._position.sharding import torch_group

_groups: "WeakKeyDictionary[object, Group | None]" = WeakKeyDictionary()


class Group:
    """This process's end of the store. Once the store's host has left, every note is missing."""

    def __init__(self, distributed: Any) -> None:
        self.rank: int = distributed.get_rank()
        self.world_size: int = distributed.get_world_size()
        self._store, self._pid = distributed.distributed_c10d._get_default_store(), os.getpid()
        # torchrun's store outlives a restart of the ranks, and a group that they destroy.
        run = f"batchwell/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}"
        self._prefix = f"{run}/{self._store.add(f'{run}/groups of {self.rank}', 1)}"
        self._places: defaultdict[str, dict[str, int]] = defaultdict(dict)
        self._notes_since_collective: Counter[int] = Counter()

    @staticmethod
    def current() -> "Group | None":
        """Return None without a group of several ranks, or if it has no store, as under MPI."""
        distributed = torch_group()
        if not distributed or distributed.get_world_size() == 1 or in_dataloader_worker():
            return None
        if (world := distributed.group.WORLD) not in _groups:
            _groups[world] = None
            with suppress(RuntimeError):
                _groups[world] = Group(distributed)
        group = _groups[world]
        return group if group and group._pid == os.getpid() else None  # a fork shares the socket

    def first(self, key: str, note: str) -> str:
        """Leave a note unless the key has one, and return the one that it then has."""
        with suppress(RuntimeError):
            return str(self._store.compare_set(f"{self._prefix}/{key}", "", note).decode())
        return note

    def read(self, key: str) -> str | None:
        with suppress(RuntimeError):
            if self._store.check([key := f"{self._prefix}/{key}"]):
                return str(self._store.get(key).decode())
        return None

    def in_order(self, topic: str, note: str) -> str:
        """Return a key that pairs this rank's nth different note with the others' nth."""
        places = self._places[topic]
        return f"{topic}/{places.setdefault(note, len(places))}"

    def in_step(self) -> str:
        """Return a key that pairs notes which ranks leave between the same two collectives."""
        collectives = 0
        with suppress(RuntimeError, AttributeError):  # not every back end counts them
            collectives = torch_group().group.WORLD._get_sequence_number_for_group()
        self._notes_since_collective[collectives] += 1
        return f"after {collectives}/{self._notes_since_collective[collectives]}"
