"""Gathers a column's rows straight from the store, where the service is on the same machine.

The service still chooses the rows and checks their blocks, but sends only their numbers. That is
one copy of each byte, where a frame takes three and two hashes.
"""

import math
import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.buffers import buffers
from batchwell._core.dtypes import DTYPES
from batchwell._core.protocol.plan import LocalFile, stamp_of
from batchwell._core.schema import Kind
from batchwell.errors import ProtocolError


class MappedColumn:
    """`stamp` is None if this process cannot see the service's file, or once that has changed."""

    def __init__(self, file: LocalFile, kind: Kind) -> None:
        self._file, self._kind = file, kind
        self.stamp: str | None = None
        with suppress(OSError, ValueError):
            if _stamp(os.stat(file.path)) == file.stamp:  # noqa: PTH116
                self._descriptor = os.open(file.path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
                mapped = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
                values = np.frombuffer(mapped, DTYPES[kind.dtype][1], offset=file.start)
                self._values, self.stamp = values.reshape(-1, *kind.shape or ()), file.stamp

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedColumn, (self._file, self._kind)

    def gather(self, rows: NDArray) -> NDArray:
        self._check_unchanged()  # to read past the end of a file that was cut is fatal
        values = self._values
        if rows.dtype != np.int64 or not 0 <= rows.min() <= rows.max() < len(values):
            raise ProtocolError("a batch names rows that its column lacks")
        shape = *rows.shape, *values.shape[1:]
        out = buffers.take(math.prod(shape) * values.itemsize).view(values.dtype).reshape(shape)
        values.take(rows, 0, out, "clip")
        self._check_unchanged()
        return out

    def _check_unchanged(self) -> None:
        if not self.stamp or _stamp(os.fstat(self._descriptor)) != self.stamp:
            self.stamp = None
            raise ProtocolError(f"{self._file.path} has changed, so the service will send its rows")


def _stamp(status: os.stat_result) -> str:
    return stamp_of(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
