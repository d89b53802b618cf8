"""A map-style dataset, for scripts that build their own `DataLoader`."""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from batchwell._net.replicas import Replicas
from batchwell._protocol.selection import MAX_POSITIONS
from batchwell._remote_split import RemoteSplit
from batchwell._views import View, Views
from batchwell.batch import Batch
from batchwell.errors import TooLarge

_REQUEST_ELEMENTS = 8 << 20
_TYPICAL_PHOTOGRAPH = (3, 375, 500)
_UNSHARDED = {"shuffle": False, "rank": 0, "world_size": 1, "offset": 0, "step": 0}


class Dataset(RemoteSplit):
    """Samples by position, as `(image, label)` or `(image, label, log_det)`.

    Make one with `Client.dataset`.
    """

    def __init__(self, replicas: Replicas, views: Views, log_det: bool = False) -> None:
        super().__init__(replicas, views)
        self._log_det = log_det
        self._is_random = any(view.fetcher.plan.is_random for view in views.each)
        elements = math.prod(self._plan.image_shape or _TYPICAL_PHOTOGRAPH)
        self._per_request = max(1, min(MAX_POSITIONS, _REQUEST_ELEMENTS // elements))

    def __len__(self) -> int:
        return self._plan.samples

    def __getitem__(self, index: int) -> tuple[Any, ...]:
        return self.__getitems__([index])[0]

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        for start in range(0, len(self), self._per_request):
            yield from self.__getitems__(range(len(self))[start : start + self._per_request])

    def __getitems__(self, indices: Sequence[int]) -> list[tuple[Any, ...]]:
        """Fetch many items at once. A `DataLoader` calls this for each batch."""
        waiting = list(enumerate(map(self._position, indices)))
        items: list[Any] = [None] * len(waiting)
        while waiting:
            # A position that is asked for twice needs two requests, to be augmented twice.
            slots: dict[int, int] = {}
            later = []
            for slot, position in waiting:
                if position in slots or len(slots) == self._per_request:
                    later.append((slot, position))
                else:
                    slots[position] = slot
            for slot, item in zip(slots.values(), self._fetch(tuple(slots)), strict=True):
                items[slot] = item
            waiting = later
        return items

    def _position(self, index: int) -> int:
        if not -len(self) <= (index := operator.index(index)) < len(self):
            raise IndexError(f"index {index} is outside the {len(self)} samples")
        return index % len(self)

    def _fetch(self, positions: tuple[int, ...]) -> Iterator[tuple[Any, ...]]:
        fields = {**_UNSHARDED, "positions": positions, "epoch": self._random_epoch()}
        try:
            batch = self._views.join([self._fetch_view(view, fields) for view in self._views.each])
        except TooLarge:  # these images happen to be large
            if not (half := len(positions) // 2):
                raise
            return itertools.chain(self._fetch(positions[:half]), self._fetch(positions[half:]))
        images, log_dets = (
            map(list, zip(*each, strict=True)) if self._views.listed else each
            for each in (batch.images, batch.log_det)
        )
        labels = batch.labels if self.recipe.one_hot else batch.labels.tolist()
        return zip(images, labels, *([log_dets] if self._log_det else []), strict=True)

    def _fetch_view(self, view: View, fields: dict[str, Any]) -> Batch:
        selection = view.fetcher.plan.selection.model_copy(update=fields)
        batch = view.destination.cpu_finisher.finish(view.fetcher.fetch(self._replicas, selection))
        if view.local:
            batch.images = map(view.local, batch.images)
        return batch

    def _random_epoch(self) -> int:
        """Draw from the global generator as torchvision does, and only if something is random."""
        if not self._is_random:
            return 0
        if self._views.each[0].destination.framework == "numpy":
            return int(np.random.randint(2**32, dtype=np.int64))
        import torch

        return int(torch.randint(2**32, (), device="cpu"))
