"""A .npy file, open for reading. Each block is checked against its checksum at its first use."""

import math
import mmap
import os
import weakref
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.plan import LocalFile, stamp_of
from batchwell.errors import Busy, DatasetUnavailable
from batchwell_service.store.changes import Stamp, stamp
from batchwell_service.store.checksums import BLOCK_BYTES, BlockSums, block_sum
from batchwell_service.store.damage import damage_in
from batchwell_service.store.manifest import FileEntry
from batchwell_service.system.shortages import raise_if_shortage

_HEADER_ALIGNMENT = 64
_CHUNK_BYTES = 16 << 20


class StoredArray:
    """An array that was made in memory, and so needs no check."""

    damage: str | None = None  # the last that was found
    path: Path | None = None

    def __init__(self, values: NDArray) -> None:
        self.values, self.nbytes = read_only(values), values.nbytes

    def check(self, starts: NDArray, stops: NDArray) -> None:
        """Raise unless these ranges of its bytes are as they were written."""

    def checked(self) -> NDArray:
        """Return all the values, once they have been checked."""
        return self.values

    @property
    def is_checked(self) -> bool:
        return True

    def read_ahead(self, starts: NDArray, stops: NDArray) -> None:
        """Have the system start to read these ranges, and what their check needs."""

    def local_file(self) -> LocalFile | None:
        return None

    def is_outdated(self) -> bool:
        return False

    def check_unchanged(self) -> None:
        """Call this before using the values, and after: to read past a cut file's end is fatal."""


class ArrayFile(StoredArray):
    """Unless it is `mapped` it has no `values`, and a file that is cut short is only an error.

    Without `sums`, its reader has checksums of its own.
    """

    path: Path

    def __init__(self, path: Path, entry: FileEntry, sums: NDArray | None, mapped: bool) -> None:
        self.path, self._sums, self._map = path, sums, None
        with path.open("rb") as file:
            self._stamp = Stamp.of(os.fstat(file.fileno()))
            self._shape, self._dtype = check_header(file, path, entry), np.dtype(entry.dtype)
            self.start, self.nbytes = file.tell(), math.prod(self._shape) * self._dtype.itemsize
            if mapped:
                self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
                self.values = np.ndarray(self._shape, self._dtype, self._map, self.start)
            else:
                self.descriptor = os.dup(file.fileno())
                weakref.finalize(self, os.close, self.descriptor)
        self._checked = np.full(-(-self.nbytes // BLOCK_BYTES), sums is None)
        self._is_checked = bool(self._checked.all())
        if sums is not None and len(sums) != len(self._checked):
            raise ValueError(f"{path.name} has another length than was written")

    @property
    def is_checked(self) -> bool:
        return self._is_checked

    def check(self, starts: NDArray, stops: NDArray) -> None:
        if not self._is_checked:
            blocks = _blocks_of(starts, stops)
            self._check_blocks(blocks[~self._checked[blocks]])

    def checked(self) -> NDArray:
        if not self._is_checked:
            self._check_blocks(np.flatnonzero(~self._checked))
        return self.values

    def load(self) -> NDArray:
        """Return a checked copy, which no change to the file can reach."""
        values, sums = np.empty(self._shape, self._dtype), BlockSums()
        self.read(0, data := values.reshape(-1).view(np.uint8))
        sums.add(data.data)
        self._compare(sums.result())
        return values

    def read(self, start: int, out: NDArray) -> None:
        """Fill an array of bytes, unchecked."""
        start, count = start + self.start, 0
        try:
            if hasattr(os, "preadv"):  # which reads at most 2 GiB
                while count < len(out) and (
                    more := os.preadv(self.descriptor, [out.data[count:]], start + count)
                ):
                    count += more
            else:  # Windows
                with self.path.open("rb") as file:
                    file.seek(start)
                    count = file.readinto(out.data)
        except OSError as error:
            raise_if_shortage(error)
            raise self.found_damage(f"it cannot be read: {error.strerror}") from None
        if count < len(out):
            raise self.found_damage("it is cut short")

    def read_through(self, count: Callable[[int], None]) -> NDArray:
        """Return the checksums that its blocks have now. Raise if they should be others."""
        sums, chunk = BlockSums(), np.empty(min(self.nbytes, _CHUNK_BYTES), np.uint8)
        for start in range(0, self.nbytes, _CHUNK_BYTES):
            self.read(start, part := chunk[: self.nbytes - start])
            sums.add(part.data)
            count(len(part))
        self._compare(found := sums.result())
        return found

    def read_ahead(self, starts: NDArray, stops: NDArray) -> None:
        from batchwell_service.store.advice import advise_reading  # numba is slow to import

        if not self._is_checked:
            starts, stops = starts & -BLOCK_BYTES, -(-stops & -BLOCK_BYTES)
        ranges = self.start + starts, np.maximum(stops - starts, 1)
        if self._map is None:
            return advise_reading(self.descriptor, *ranges)
        with suppress(OSError), self.path.open("rb", buffering=0) as file:  # it is only advice
            advise_reading(file.fileno(), *ranges)

    def local_file(self) -> LocalFile:
        return LocalFile(path=str(self.path), start=self.start, stamp=stamp_of(*self._stamp))

    def is_outdated(self) -> bool:
        return stamp(self.path) != self._stamp

    def check_unchanged(self) -> None:
        """A file that was deleted, or replaced by another, keeps its old bytes here."""
        if (now := stamp(self.path)) and now != self._stamp and now.inode == self._stamp.inode:
            # The next request finds out whether it is damaged, or was only touched.
            name = self.path.parents[1].name
            raise Busy(f"{name}'s {self.path.name} was changed while it was being served")

    def found_damage(self, cause: str) -> DatasetUnavailable:
        self.damage = str(error := damage_in(self.path, cause))
        return error

    def _check_blocks(self, blocks: NDArray) -> None:
        if not len(blocks):
            return
        assert self._sums is not None
        for block in np.unique(blocks).tolist():
            start = block * BLOCK_BYTES
            length = min(BLOCK_BYTES, self.nbytes - start)
            if self._map is None:
                self.read(start, data := np.empty(length, np.uint8))
            else:
                data = np.frombuffer(self._map, np.uint8, length, self.start + start)
            if block_sum(data.data) != int(self._sums[block]):
                raise self._changed_block(block)
            self._checked[block] = True
        self._is_checked = bool(self._checked.all())

    def _compare(self, found: NDArray) -> None:
        if self._sums is not None and (differs := found != self._sums).any():
            raise self._changed_block(int(differs.argmax()))

    def _changed_block(self, block: int) -> DatasetUnavailable:
        return self.found_damage(f"the block at byte {block * BLOCK_BYTES:,} fails its checksum")


def _blocks_of(starts: NDArray, stops: NDArray) -> NDArray:
    """Return the blocks that some ranges of bytes touch, perhaps with repeats."""
    first, last = (each[stops > starts] // BLOCK_BYTES for each in (starts, stops - 1))
    if (counts := last - first + 1).max(initial=0) <= 2:
        return np.concatenate((first, last))
    blocks: NDArray = np.repeat(first - counts.cumsum() + counts, counts) + np.arange(counts.sum())
    return blocks


def check_header(file: BinaryIO, path: Path, entry: FileEntry) -> tuple[int, ...]:
    """Return the shape. The kernels index these arrays without bounds checks."""
    try:
        if np.lib.format.read_magic(file) != (1, 0):
            raise ValueError("another version")
        held_shape, fortran_order, held = np.lib.format.read_array_header_1_0(file)
    except OSError:
        raise
    except Exception as error:  # numpy parses it as Python, which fails in many ways
        raise ValueError(f"{path.name} has a damaged header") from error
    dtype, shape = np.dtype(entry.dtype), entry.shape or held_shape[:1]
    if (held, held_shape, fortran_order) != (dtype, shape, False):
        raise ValueError(f"{path.name} holds {held} {held_shape}, not {dtype} {shape}")
    if file.tell() % _HEADER_ALIGNMENT:  # with a wrong length, every value would be shifted
        raise ValueError(f"{path.name} has a damaged header")
    if os.fstat(file.fileno()).st_size < file.tell() + math.prod(shape) * held.itemsize:
        raise ValueError(f"{path.name} is cut short")
    return shape


def read_only(array: NDArray) -> NDArray:
    view = array.view()
    view.flags.writeable = False
    return view
