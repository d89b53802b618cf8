"""One version of a dataset, as a request sees it. A column is opened when it is first asked for."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.descriptions import Stats
from batchwell._core.schema import IMAGE, LABEL, Class
from batchwell.errors import InvalidInput
from batchwell_service.store.columns.classes import labels_hash
from batchwell_service.store.columns.column import Column
from batchwell_service.store.columns.fixed import FixedColumn
from batchwell_service.store.columns.summary import ImageSummary
from batchwell_service.store.fingerprint import fingerprint_of
from batchwell_service.store.manifest import ColumnEntry, Manifest, SplitEntry
from batchwell_service.store.stored_array import StoredArray


@dataclass(frozen=True)
class Split:
    """A number of rows, as named columns."""

    name: str
    count: int
    entries: Mapping[str, ColumnEntry]
    open_column: Callable[[str], Column]
    _opened: dict[str, Column] = field(default_factory=dict)

    def of_kind(self, columns: Sequence[str], *kinds: str) -> list[str]:
        entries = self.entries
        return [name for name in columns if name in entries and entries[name].holds.kind in kinds]

    def column(self, name: str) -> Any:
        if name not in self._opened:
            self._opened[name] = self.open_column(name)
        return self._opened[name]

    @property
    def labels(self) -> NDArray:
        """The class ids that a selection goes by."""
        if not self._has_classes:
            return np.broadcast_to(np.int64(-1), self.count)
        return cast(FixedColumn, self.column(LABEL)).checked()

    @property
    def labels_key(self) -> object:
        """Names `labels` in caches."""
        return self.column(LABEL).key if self._has_classes else None

    @property
    def _has_classes(self) -> bool:
        return LABEL in self.entries and self.entries[LABEL].holds.kind == "class"

    def stats(self, column: str = IMAGE) -> Stats:
        if not (stats := column in self.entries and self.entries[column].stats):
            raise InvalidInput(f"{self.name} has no images in a column {column}, so no statistics")
        return stats

    def check_unchanged(self) -> None:
        for column in list(self._opened.values()):
            column.check_unchanged()


@dataclass(frozen=True)
class StoredVersion:
    """A manifest, and a way to open each split's columns."""

    name: str
    manifest: Manifest
    open_column: Callable[[str, str], Column]
    folder: Path | None = None

    @classmethod
    def in_memory(
        cls,
        name: str,
        arrays: Mapping[str, tuple[NDArray, NDArray]],
        class_names: Sequence[str] = (),
        provenance: dict[str, Any] | None = None,
    ) -> "StoredVersion":
        """Make a dataset of `{split: (images, labels)}` that is stored nowhere."""
        splits, columns = {}, {}
        for split, (images, labels) in arrays.items():
            (summary := ImageSummary(images.shape[1:])).add(images)
            entries = {
                IMAGE: ColumnEntry(files={}, **summary.entry_fields()),
                LABEL: ColumnEntry(files={}, holds=Class(), hash=labels_hash(labels)),
            }
            splits[split] = SplitEntry(count=len(images), columns=entries)
            for column, values in zip(entries, (images, labels), strict=True):
                columns[split, column] = FixedColumn(StoredArray(values))
        classes = 1 + max(int(labels.max()) for _, labels in arrays.values())
        manifest = Manifest(
            fingerprint=fingerprint_of(splits),
            class_names=[*class_names, *map(str, range(len(class_names), classes))],
            splits=splits,
            provenance=provenance or {},
        )
        return cls(name, manifest, lambda split, column: columns[split, column])

    @cached_property
    def splits(self) -> dict[str, Split]:
        return {
            name: Split(name, entry.count, entry.columns, partial(self.open_column, name))
            for name, entry in self.manifest.splits.items()
        }

    @property
    def largest_label(self) -> int:
        labelled = map(self.split, self.manifest.entries(LABEL))
        return max((int(split.column(LABEL).largest) for split in labelled), default=-1)

    def split(self, name: str) -> Split:
        if name not in self.splits:
            way = '. To set N samples aside, give holdout=N, and split="holdout" to read them'
            raise InvalidInput(
                f"split={name!r:.80}: {self.name} has the splits {', '.join(self.splits)}"
                + way * (list(self.splits) == ["train"])
            )
        return self.splits[name]
