"""Several datasets end to end."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from torch.utils import data

from batchwell._frameworks.attributes import (
    REFUSED_BY_LOADERS_DATASET,
    check_assignment,
    not_forwarded,
)
from batchwell._frameworks.items import position_of
from batchwell.dataloader import DataLoader

_REFUSED_BY_SUM = dict.fromkeys(REFUSED_BY_LOADERS_DATASET, "assign it on each of .datasets")


class ConcatDataset(data.ConcatDataset[Any]):
    """`a + b`. Unlike torch's, it asks each part for its share of a batch at once."""

    def __add__(self, other: Any) -> "ConcatDataset":
        return ConcatDataset([*self.datasets, other])

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(name, _REFUSED_BY_SUM)
        super().__setattr__(name, value)

    @not_forwarded
    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        starts = [0, *self.cumulative_sizes]
        shares: dict[int, dict[int, int]] = defaultdict(dict)  # by part: each slot's position
        for slot, index in enumerate(indices):
            position = position_of(index, len(self))
            part = bisect_right(starts, position) - 1
            shares[part][slot] = position - starts[part]
        items: dict[int, Any] = {}
        for part, share in shares.items():
            items.update(zip(share, _fetch(self.datasets[part], [*share.values()]), strict=True))
        return [items[slot] for slot in range(len(indices))]

    def dataloader(self, **options: Any) -> DataLoader[Any]:
        """Return `batchwell.DataLoader(self, **options)`."""
        return DataLoader(self, **options)


def _fetch(part: Any, positions: list[int]) -> Any:
    if getattr(part, "__getitems__", None):
        return part.__getitems__(positions)
    return [part[position] for position in positions]
