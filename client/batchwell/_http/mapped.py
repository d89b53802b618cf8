"""Gathers a column's rows straight from the store, where the service is on the same machine.

The service still chooses the rows and checks their blocks, but sends only their numbers. That is
one copy of each byte, where a frame takes three and two hashes.
"""

import mmap
import os
import time
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.buffers import buffers
from batchwell._core.dtypes import DTYPES
from batchwell._core.protocol.plan import LocalFile, stamp_of
from batchwell._core.schema import Kind
from batchwell._core.values.cpu import has_kernels
from batchwell.errors import ProtocolError

_STREAMED_BYTES = 1 << 20  # a smaller batch is better left in the CPU's cache
_FRESH_SECONDS = 0.001  # for which the check after one gather also serves as that before the next


class FileChanged(ProtocolError):
    """From now on, the service is to send this column's values."""


class MappedColumn:
    """`stamp` is None if this process cannot see the service's file, or once that has changed."""

    def __init__(self, file: LocalFile, kind: Kind) -> None:
        self._file, self._kind = file, kind
        self.stamp: str | None = None
        self._checked_at = 0.0
        with suppress(OSError, ValueError):
            self._status = _status(os.stat(file.path))  # noqa: PTH116
            if stamp_of(*self._status) == file.stamp:
                self._descriptor = os.open(file.path, os.O_RDONLY)
                weakref.finalize(self, os.close, self._descriptor)
                mapped = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
                self._bytes = np.frombuffer(mapped, np.uint8, offset=file.start)
                self._values = self._bytes.view(DTYPES[kind.dtype][1]).reshape(
                    -1, *kind.shape or ()
                )
                self._row_bytes, self.stamp = self._values[0].nbytes, file.stamp
        self._stream_rows = None
        if self.stamp and has_kernels():
            from batchwell._core.values.cpu.rows import stream_rows
            from batchwell._core.values.cpu.vectors import CACHE_LINE_BYTES

            if not self._row_bytes % CACHE_LINE_BYTES:
                # Loaded now, so that no forked worker compiles.
                stream_rows(self._bytes, np.empty(0, np.int64), 1, np.empty(0, np.uint8))
                self._stream_rows = stream_rows

    def __reduce__(self) -> tuple[Any, ...]:
        return MappedColumn, (self._file, self._kind)

    def gather(self, rows: NDArray) -> NDArray:
        if time.monotonic() - self._checked_at > _FRESH_SECONDS:
            self._check_unchanged()  # to read past the end of a file that was cut is fatal
        values, out = self._values, buffers.take(len(rows) * self._row_bytes)
        gathered = np.ndarray((len(rows), *values.shape[1:]), values.dtype, out)
        if self._stream_rows and len(out) >= _STREAMED_BYTES:
            found = self._stream_rows(self._bytes, rows, self._row_bytes, out)
        elif found := 0 <= rows.min() <= rows.max() < len(values):
            values.take(rows, 0, gathered, "clip")
        if not found:
            raise ProtocolError("a batch names rows that its column lacks")
        self._check_unchanged()
        return gathered

    def _check_unchanged(self) -> None:
        if not self.stamp or _status(os.fstat(self._descriptor)) != self._status:
            self.stamp, self._checked_at = None, 0.0
            raise FileChanged(f"{self._file.path} has changed, so the service will send its rows")
        self._checked_at = time.monotonic()


def _status(status: os.stat_result) -> tuple[int, int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
