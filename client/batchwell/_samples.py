"""Some samples by position, as a map-style dataset's items or as their collated batch."""

import math
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.protocol.selection import MAX_POSITIONS
from batchwell._core.protocol.specs import tensor_name
from batchwell._core.schema import IMAGE, LABEL
from batchwell._frameworks.items import Item
from batchwell._http.pace import Pace
from batchwell._http.replicas import Replicas
from batchwell._http.views import ViewsFetcher
from batchwell._planning.views import Views
from batchwell.batch import Batch
from batchwell.errors import TooLarge

_REQUEST_ELEMENTS = 8 << 20
_TYPICAL_PHOTOGRAPH = (3, 375, 500)
_UNSHARDED = {"shuffle": False, "rank": 0, "world_size": 1, "step": 0, "drop_last": False}

Fetched = list[Batch]  # one for each view, before any local step


@dataclass(frozen=True)
class Samples:
    """It holds what was read from the dataset, so that later edits to that do not reach it."""

    replicas: Replicas
    views: Views
    positions: NDArray
    targets: Any = None  # one for each position, in place of the stored labels
    target_transform: Callable[[Any], Any] | None = None
    log_det: bool = False
    mend: Callable[[], None] | None = None  # stores them again, if they are only a copy

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, part: slice) -> "Samples":
        targets = None if self.targets is None else self.targets[part]
        return replace(self, positions=self.positions[part], targets=targets)

    def read(self, epoch: int, place: int | None = None) -> list[Item]:
        """Fetch the items now. Draws follow their places in a pass, or else their indices."""
        try:
            if place is not None:
                (fetched,) = self.stream(self.replicas, epoch, place, len(self), Pace())
                return self.items(fetched)
            positions = tuple(self.positions.tolist())
            fields = {**_UNSHARDED, "offset": 0, "positions": positions, "epoch": epoch}
            selection = self.views.each[0].fetcher.plan.selection.model_copy(update=fields)
            return self.items(self._finished(self.views.fetcher.fetch(self.replicas, selection)))
        except TooLarge:  # these images happen to be large
            if not (half := len(self) // 2):
                raise
        return self[:half].read(epoch, place) + self[half:].read(
            epoch, None if place is None else place + half
        )

    def stream(
        self, replicas: Replicas, epoch: int, place: int, batch_size: int, pace: Pace
    ) -> Generator[Fetched, None, None]:
        each = [view.fetcher.in_order(self.positions, place) for view in self.views.each]
        fields = {**_UNSHARDED, "epoch": epoch, "batch_size": batch_size}
        selection = each[0].plan.selection.model_copy(update=fields)
        with closing(ViewsFetcher(each).stream(replicas, selection, pace)) as steps:
            yield from map(self._finished, steps)

    def items(self, fetched: Fetched) -> list[Item]:
        for view, batch in zip(self.views.each, fetched, strict=True):
            if local := view.local:
                names = list(map(tensor_name, view.fetcher.plan.paired))
                made = map(local, *(batch[name] for name in names))
                for name, column in zip(names, zip(*made, strict=True), strict=True):
                    setattr(batch, name, column)
        batch, by_view = self.views.join(fetched), self.views.names_by_view
        classes = self.views.each[0].fetcher.plan.of_kind("class")

        def rows_of(name: str) -> Any:
            if name == LABEL:
                return self._labels(batch)
            if name in by_view or (name == IMAGE and by_view):
                return map(list, zip(*batch[name], strict=True))
            return batch[name].tolist() if name in classes else batch[name]

        return list(zip(*map(rows_of, self._names), strict=True))

    def collated(self, fetched: Fetched) -> Any:
        """Return what torch's `default_collate` makes of the items, without taking them apart."""
        from torch.utils.data import default_collate, default_convert

        if not is_batched(self.views):
            return default_collate(self.items(fetched))
        batch = self.views.join(fetched)

        def column(name: str) -> Any:
            if name == LABEL and (self.targets is not None or self.target_transform):
                return default_collate(tuple(self._labels(batch)))  # type: ignore[arg-type]
            is_text = isinstance(values := batch[name], list) and isinstance(values[0], str)
            return tuple(values) if is_text else default_convert(values)

        return list(map(column, self._names))

    @property
    def _names(self) -> Sequence[str]:
        return [*self.views.each[0].fetcher.plan.columns, *["log_det"] * self.log_det]

    def _finished(self, step: list[Arrays]) -> Fetched:
        pairs = zip(self.views.each, step, strict=True)
        return [view.destination.cpu_finisher.finish(arrays) for view, arrays in pairs]

    def _labels(self, batch: Batch) -> Any:
        plan, labels = self.views.each[0].fetcher.plan, self.targets
        if labels is None:
            is_id = plan.columns[LABEL].kind == "class" and not plan.recipe.one_hot
            labels = batch.labels.tolist() if is_id else batch.labels
        return map(self.target_transform, labels) if self.target_transform else labels


def is_batched(views: Views) -> bool:
    """Whether the service's batches are finished, with no step left for each sample."""
    return all(
        view.fetcher.wire != "ragged"
        and not (view.local and (view.local.steps or view.local.image == "PIL"))
        and not (view.local and view.local.channels_last)
        for view in views.each
    )


def per_request(views: Views) -> int:
    plan = views.each[0].fetcher.plan
    if plan.selection.buckets:  # a request has one shape
        return 1
    shapes = (
        plan.image_shape if kind.kind == "image" else kind.shape for kind in plan.columns.values()
    )
    elements = max(math.prod(_TYPICAL_PHOTOGRAPH if each is None else each) for each in shapes)
    return max(1, min(MAX_POSITIONS, _REQUEST_ELEMENTS // elements))
