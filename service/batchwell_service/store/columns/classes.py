"""Writes a column of class ids. It is read as a `FixedColumn`."""

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchwell._core.schema import Class
from batchwell.errors import InvalidInput
from batchwell_service.store.columns.column import ColumnWriter
from batchwell_service.store.manifest import ColumnEntry

MAX_CLASSES = 1_000_000


def labels_hash(ids: Any) -> str:
    return hashlib.sha256(np.ascontiguousarray(ids, "<i8").data).hexdigest()


class ClassWriter(ColumnWriter):
    """`names` are for any column but `label`, whose names are the dataset's."""

    kind = "class"

    def __init__(self, *place: Any, names: Sequence[str] = ()) -> None:
        super().__init__(*place)
        self._names, self._hash, self.largest = tuple(names), hashlib.sha256(), -1
        self._ids = self._open("values", "<i8")

    def add(self, ids: Any) -> None:
        ids = np.ascontiguousarray(ids, "<i8")
        lowest, self.largest = ids.min(initial=0), int(ids.max(initial=self.largest))
        if ids.ndim != 1 or lowest < -1 or self.largest >= MAX_CLASSES:
            raise InvalidInput(
                f"{self.where} has labels from {ids.min()} to {ids.max()}: they must be class "
                f"ids below {MAX_CLASSES:,}, or -1 for none"
            )
        self._hash.update(ids.data)
        self._ids.append(ids)
        self.count += len(ids)

    def finish(self) -> ColumnEntry:
        return self._entry(Class(names=self._names), hash=self._hash.hexdigest())
