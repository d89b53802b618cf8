"""A column whose rows have one size: an array, usually mapped from its file."""

import itertools
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.schema import Kind
from batchwell_service.store.files import advise_reading

LARGE_ROW_BYTES = 1 << 16
_MEMORY_BYTES = (
    os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if hasattr(os, "sysconf") else math.inf
)

K = TypeVar("K", bound=Kind)


class FixedColumn(Generic[K]):
    """Read-only `values`, with a row for each sample."""

    def __init__(self, kind: K, values: NDArray, path: Path | None = None) -> None:
        self.kind, self.values, self._path = kind, values, path
        self.row_bytes = values[:1].nbytes
        # It costs a call for each sample, so small rows that fit in memory go without.
        large = self.row_bytes >= LARGE_ROW_BYTES or values.nbytes > _MEMORY_BYTES // 2
        self.wants_read_ahead = large and path is not None

    def shapes(self, indices: NDArray) -> NDArray:
        """Return a row with the shape of each of these samples."""
        return np.broadcast_to(self.values.shape[1:], (len(indices), self.values.ndim - 1))

    def read_ahead(self, indices: NDArray) -> None:
        assert self._path
        with suppress(OSError), self._path.open("rb", buffering=0) as file:  # it is only advice
            starts = os.fstat(file.fileno()).st_size - self.values.nbytes + indices * self.row_bytes
            advise_reading(file.fileno(), starts.tolist(), itertools.repeat(self.row_bytes))
