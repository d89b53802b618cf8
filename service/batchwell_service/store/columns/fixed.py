"""A column whose rows have one size: an array, usually mapped from its file."""

import math
import os
from functools import cached_property

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.store.columns.column import Column
from batchwell_service.store.stored_array import StoredArray

LARGE_ROW_BYTES = 1 << 16
_MEMORY_BYTES = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
)
_CHECKED_AT_ONCE_BYTES = 1 << 20


class FixedColumn(Column):
    """Read-only `values`, with a row for each sample: images of one shape, classes or arrays."""

    def __init__(self, file: StoredArray) -> None:
        super().__init__({"values": file}, file)
        self.values, self.row_bytes = file.values, file.values[:1].nbytes
        # It costs a call for each sample, so small rows that fit in memory go without.
        self.wants_read_ahead = (
            self.row_bytes >= LARGE_ROW_BYTES or file.nbytes > _MEMORY_BYTES // 2
        )
        if file.nbytes <= _CHECKED_AT_ONCE_BYTES:  # which spares every batch the search
            file.checked()

    def ranges(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        return (starts := indices * self.row_bytes), starts + self.row_bytes

    def shapes(self, indices: NDArray) -> NDArray:
        """Return a row with the shape of each of these samples."""
        return np.broadcast_to(self.values.shape[1:], (len(indices), self.values.ndim - 1))

    def checked(self) -> NDArray:
        """Return every row, once all have been checked."""
        return self._data.checked()

    @cached_property
    def largest(self) -> int:
        return int(self.checked().max())
