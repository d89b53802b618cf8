"""Writes a .npy file whose length is not known until the end."""

import math
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from batchwell._core.arrays import NDArray


class GrowingArray:
    """A .npy file of unknown length. numpy pads its header so that the length can grow."""

    def __init__(self, path: Path, dtype: str, item_shape: tuple[int, ...]) -> None:
        self._file = path.open("wb")
        self._dtype, self._item_shape, self.count = dtype, item_shape, 0
        self._write_header()
        self._header_bytes = self._file.tell()

    def append(self, items: NDArray) -> None:
        self._file.write(items.data)
        self.count += len(items)

    def regroup(self, item_shape: tuple[int, ...]) -> None:
        """Declare a flat array to be items of this shape."""
        self._item_shape, self.count = item_shape, self.count // math.prod(item_shape)

    def finish(self) -> None:
        self._file.seek(0)
        self._write_header()
        assert self._file.tell() == self._header_bytes
        self._file.flush()
        os.fsync(self._file.fileno())

    def close(self) -> None:
        with suppress(OSError):  # only an abandoned file has anything left to flush
            self._file.close()

    def _write_header(self) -> None:
        shape = (self.count, *self._item_shape)
        header = {"descr": self._dtype, "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(self._file, header)


class CountedArray(GrowingArray):
    """Writes only its header, for a dry run."""

    def append(self, items: NDArray) -> None:
        self.count += len(items)
