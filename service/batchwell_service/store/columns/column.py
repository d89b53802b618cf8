"""What every column's reader and writer is."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, ClassVar

from batchwell._core.arrays import NDArray
from batchwell._core.schema import Kind
from batchwell_service.store.growing import GrowingArray
from batchwell_service.store.manifest import ColumnEntry
from batchwell_service.store.stored_array import StoredArray


class Column(ABC):
    """One split's values of one column. Many threads may read it at once."""

    wants_read_ahead = False

    def __init__(self, files: Mapping[str, StoredArray], data: StoredArray) -> None:
        """`data` is the file that has the rows. The others, which index it, are checked whole."""
        self.files, self._data = list(files.values()), data
        # Names this opening in caches, so that nothing made from a file outlives a change to it.
        self.key = object()

    @abstractmethod
    def ranges(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        """Return where each of these samples' bytes start and stop."""

    def check(self, indices: NDArray) -> None:
        """Raise unless these samples are as they were written. Call it before reading them."""
        if not self._data.is_checked:
            self._data.check(*self.ranges(indices))

    def read_ahead(self, indices: NDArray) -> None:
        self._data.read_ahead(*self.ranges(indices))

    def check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()

    def is_outdated(self) -> bool:
        return any(file.is_outdated() for file in self.files)


class ColumnWriter(ABC):
    """Streams one split's values of one column into its files."""

    kind: ClassVar[str]

    def __init__(self, where: str, path_for: Callable[[str], Path | None]) -> None:
        self.where, self._path_for = where, path_for  # the first names it in messages
        self.count = 0
        self.files: dict[str, GrowingArray] = {}

    @abstractmethod
    def finish(self) -> ColumnEntry: ...

    def _open(self, role: str, dtype: Any, item_shape: tuple[int, ...] = ()) -> GrowingArray:
        self.files[role] = GrowingArray(self._path_for(role), dtype, item_shape)
        return self.files[role]

    def _entry(self, holds: Kind, **fields: Any) -> ColumnEntry:
        """The hash is that of the files' checksums, unless it is among the fields."""
        sums = (each.sums.result().tobytes() for each in self.files.values())
        fields.setdefault("hash", hashlib.sha256(b"".join(sums)).hexdigest())
        files = {role: each.finish() for role, each in self.files.items()}
        return ColumnEntry(holds=holds, files=files, **fields)
