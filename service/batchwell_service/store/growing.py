"""Writes a .npy file whose length is not known until the end, and sums its blocks."""

import math
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.store.checksums import BLOCK_BYTES, BlockSums
from batchwell_service.store.manifest import FileEntry

_MAGIC = b"\x93NUMPY\x01\x00"


def header_bytes(item_shape: tuple[int, ...]) -> int:
    return 128 if len(item_shape) < 4 else 256


class GrowingArray:
    """It is open only while it is written to, since a dataset may have thousands of them.

    Without a path it only counts, for a dry run.
    """

    def __init__(self, path: Path | None, dtype: Any, item_shape: tuple[int, ...] = ()) -> None:
        self.path, self._dtype, self._item_shape = path, np.dtype(dtype), item_shape
        self.count, self.sums, self._pending = 0, BlockSums(), bytearray()
        self._header_bytes = header_bytes(item_shape)
        self._write(bytes(self._header_bytes), "wb")

    def append(self, items: Any) -> None:
        items = np.ascontiguousarray(items, self._dtype)
        assert items.shape[1:] == self._item_shape
        self.count += len(items)
        self.sums.add(data := _bytes_of(items))
        if len(self._pending) + len(data) < BLOCK_BYTES:
            self._pending += data
        else:
            self._write(data)

    def take(self, other: Path, count: int, content: Iterable[Any]) -> None:
        """Become a second name for a file that has all the items, or else a copy of it.

        `content` gives their bytes, for the checksums.
        """
        assert self.path
        self.path.unlink()
        other.chmod(other.stat().st_mode | 0o200)  # an earlier try may have protected it
        try:
            os.link(other, self.path)
        except OSError:
            shutil.copyfile(other, self.path)
        nbytes = count * math.prod(self._item_shape) * self._dtype.itemsize
        if self.path.stat().st_size > self._header_bytes + nbytes:
            os.truncate(self.path, self._header_bytes + nbytes)
        self.count = count
        for chunk in content:
            self.sums.add(chunk)

    def regroup(self, item_shape: tuple[int, ...]) -> None:
        """Declare a flat array to be items of this shape."""
        self._item_shape, self.count = item_shape, self.count // math.prod(item_shape)

    def finish(self) -> FileEntry:
        shape = (self.count, *self._item_shape)
        fields = {"descr": self._dtype.str, "fortran_order": False, "shape": shape}
        length = self._header_bytes - len(_MAGIC) - 2
        header = _MAGIC + length.to_bytes(2, "little") + f"{fields!s:<{length - 1}}\n".encode()
        assert len(header) == self._header_bytes
        if self.path:
            self._write(b"")
            with self.path.open("r+b") as file:
                file.write(header)
                file.flush()
                os.fsync(file.fileno())
        name = self.path.name if self.path else "none.npy"
        return FileEntry(path=name, dtype=self._dtype.str, shape=shape)

    def discard(self) -> None:
        if self.path:
            self.path.unlink()

    def _write(self, data: bytes | memoryview, mode: str = "ab") -> None:
        if self.path:
            with self.path.open(mode) as file:
                file.write(self._pending)
                file.write(data)
        self._pending.clear()


def _bytes_of(items: NDArray) -> memoryview:
    return items.reshape(-1).view(np.uint8).data
