"""A column of image files that stay where they are. The store has their paths and checksums.

`links` has the paths end to end, and `link_ends` says where each stops. The index is that of kept
files.
"""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.private import FILE_CHANGED
from batchwell.errors import DatasetUnavailable
from batchwell_service.store.changes import Stamp
from batchwell_service.store.columns.packed import LENGTH, LINK_ENDS, LINKS, PackedColumn
from batchwell_service.store.stored_array import ArrayFile
from batchwell_service.system.shortages import raise_if_shortage

# A pipe in a file's place would otherwise block.
_READING = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class LinkedColumn(PackedColumn):
    """A file that has changed is an error for its own sample, and only while it stays changed."""

    def __init__(
        self,
        channels: int,
        split: str,
        files: Mapping[str, ArrayFile],
        name_of: Callable[[int], str],
    ) -> None:
        super().__init__(channels, split, files, name_of)
        self._paths, self._ends = files[LINKS].load(), files[LINK_ENDS].load()

    def check(self, indices: NDArray) -> None:
        """Each file is checked as it is read."""

    def read(self, sample: int, out: NDArray) -> None:
        try:
            with os.fdopen(os.open(self._path(sample), _READING), "rb") as file:
                is_whole = file.readinto(out.data) == self.index[sample, LENGTH] and not file.read(
                    1
                )
        except OSError as error:
            raise_if_shortage(error)
            raise self.damage(sample, str(error.strerror)) from None
        if not is_whole:
            raise self.damage(sample, "it has another length")

    def _read_files_ahead(self, indices: NDArray) -> None:
        for sample in indices.tolist() if hasattr(os, "posix_fadvise") else ():
            with suppress(OSError):  # it is only advice
                descriptor = os.open(self._path(sample), _READING)
                try:
                    os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_WILLNEED)
                finally:
                    os.close(descriptor)

    def stamps(self, indices: NDArray) -> NDArray:
        stamps = np.full(len(indices), -1, np.int64)  # for a file that is gone
        for row, sample in enumerate(indices.tolist()):
            with suppress(OSError):
                stamps[row] = hash(Stamp.of(os.stat(self._path(sample)))) or 1  # noqa: PTH116
        return stamps

    def damage(self, sample: int, cause: str) -> DatasetUnavailable:
        return DatasetUnavailable(
            f"{os.fsdecode(self._path(sample))!r} {FILE_CHANGED} ({cause}): put it back, or start "
            "again with the files as they are now, which for a named dataset takes an import "
            "with --replace"
        )

    def _path(self, sample: int) -> bytes:
        return self._paths[self._ends[sample - 1] if sample else 0 : self._ends[sample]].tobytes()
