"""The rows of one write, in a folder that outlives a kill of either side.

    parts.log      each part after its length, in the order of their coming
    SPLIT.N.npy    the array that is column N, with each row in its final place

An array is written once: its file becomes the version's. The log has only its rows' checksums.
A part counts once it is whole in the log, and its arrays are synced before that.
"""

import math
import mmap
import os
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import xxhash

from batchwell._core.arrays import NDArray
from batchwell._core.disk import sync
from batchwell._core.dtypes import DTYPES
from batchwell._core.protocol import parts, wire
from batchwell._core.protocol.parts import Part
from batchwell._core.protocol.writes import About, ColumnSpec
from batchwell.errors import InvalidInput, ProtocolError
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.store.columns.array import array_kind, row_shape
from batchwell_service.store.files import forget
from batchwell_service.store.growing import header_bytes

_LOG = "parts.log"
_CHUNK_BYTES = 1 << 20


class SplitRows:
    """Which of a split's rows are stored, and in which part."""

    def __init__(self, specs: dict[str, ColumnSpec]) -> None:
        self.specs, self.count = specs, 0
        self._parts = np.zeros(0, np.int32)  # for each number, its part's place from 1

    def part_of(self, numbers: NDArray) -> NDArray:
        known = numbers < len(self._parts)
        places: NDArray = np.zeros(len(numbers), np.int32)
        places[known] = self._parts[numbers[known]]
        return places

    def note(self, numbers: NDArray, place: int) -> None:
        if (short := int(numbers[-1]) + 1 - len(self._parts)) > 0:
            self._parts = np.pad(self._parts, (0, short + len(self._parts) // 4))
        self._parts[numbers] = place
        self.count += len(numbers)

    def bits(self) -> bytes:
        return np.packbits(self._parts > 0).tobytes()


class Draft:
    """Its caller holds the write's lock, since other processes may add to the folder too."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._log = folder, folder / _LOG
        self.splits: dict[str, SplitRows] = {}
        self.most_pixels = 0  # of any file in it
        self._ends = [0]  # of each part in the log
        self._placed: list[tuple[int, dict[str, int]]] = [(0, {})]  # its last number, and checksums

    @property
    def log_bytes(self) -> int:
        return self._ends[-1]

    def catch_up(self) -> None:
        """Take in the parts that have come since. Only the last can have been cut by a kill."""
        with self._log.open("a+b") as log:
            size = os.fstat(log.fileno()).st_size
            while (start := self._ends[-1]) < size:
                log.seek(start)
                end = (
                    start
                    + wire.LENGTH_BYTES
                    + int.from_bytes(log.read(wire.LENGTH_BYTES), "little")
                )
                try:
                    document = _mapped(log, start + wire.LENGTH_BYTES, end)
                    tensors = wire.parse(document, check=end == size)
                    self._note(*parts.read_head(tensors), end)
                except (ProtocolError, ValueError, KeyError, OverflowError):
                    log.truncate(size := start)

    def add(self, part: Part) -> None:
        """Store those of its rows that are new."""
        about, rows = part.about, self.splits.get(part.about.split)
        if rows and len(new := np.flatnonzero(rows.part_of(part.numbers) == 0)) < len(part.numbers):
            if not len(new):
                return
            part = part.take(new.tolist())
        placed, others = {}, dict(part.columns)
        for name in (name for name, spec in about.specs.items() if spec.kind == "array"):
            values = (
                np.ascontiguousarray(others.pop(name)).reshape(len(part.numbers), -1).view("u1")
            )
            self._place(about, name, part.numbers, values)
            placed[name] = xxhash.xxh3_64_intdigest(values.data)
        about = About(
            split=about.split, specs=about.specs, placed=placed, most_pixels=about.most_pixels
        )
        document = parts.pack(Part(about, part.numbers, others))
        with self._log.open("ab") as log:
            log.write(wire.pack_length(len(document)))
            log.write(document)
            log.flush()
            os.fsync(log.fileno())
            self._note(about, part.numbers, log.tell())

    def array_path(self, split: str, specs: dict[str, ColumnSpec], name: str) -> Path:
        return self.folder / f"{split}.{list(specs).index(name)}.npy"

    def rows(self, split: str, chunk: int = 4096) -> Iterator[dict[str, Any]]:
        """Yield each row in order, without its arrays, once its part has been checked."""
        stored, opened = self.splits[split], dict[int, tuple[Part, int]]()
        for first in range(0, stored.count, chunk):
            numbers = np.arange(first, min(first + chunk, stored.count))
            for place in stored.part_of(numbers).tolist():
                part, at = opened.pop(place) if place in opened else (self._checked_part(place), 0)
                if at + 1 < len(part.numbers):  # its numbers rise, so its rows are taken in order
                    opened[place] = part, at + 1
                yield {name: column[at] for name, column in part.columns.items()}

    def array(self, split: str, name: str) -> Iterator[memoryview]:
        """Yield an array's bytes in order, in one buffer. Each part is checked at its last row."""
        stored, found = self.splits[split], defaultdict[int, Any](xxhash.xxh3_64)
        spec = stored.specs[name]
        nbytes = math.prod(spec.shape) * DTYPES[spec.dtype][1].itemsize
        buffer = np.empty((max(1, _CHUNK_BYTES // max(nbytes, 64)), nbytes), np.uint8)
        with self.array_path(split, stored.specs, name).open("rb") as file:
            file.seek(_header_bytes(spec))
            for first in range(0, stored.count, len(buffer)):
                take_turns()
                rows = buffer[: stored.count - first]
                if file.readinto(rows.data) < rows.nbytes:
                    raise _damaged()
                forget(file, file.tell())
                places = stored.part_of(np.arange(first, first + len(rows)))
                for place in np.unique(places).tolist():
                    found[place].update(rows[places == place].data)
                    last, checksums = self._placed[place]
                    if last < first + len(rows) and found.pop(place).intdigest() != checksums[name]:
                        raise _damaged()
                yield rows.reshape(-1).data

    def _note(self, about: About, numbers: NDArray, end: int) -> None:
        self.splits.setdefault(about.split, SplitRows(about.specs)).note(numbers, len(self._ends))
        self.most_pixels = max(self.most_pixels, about.most_pixels)
        self._ends.append(end)
        self._placed.append((int(numbers[-1]), about.placed))

    def _place(self, about: About, name: str, numbers: NDArray, values: NDArray) -> None:
        is_new = not (path := self.array_path(about.split, about.specs, name)).exists()
        path.touch()
        with path.open("r+b", buffering=0) as file:
            for start, rows in _runs(about.specs[name], numbers, values.shape[1]):
                file.seek(start)
                data = values[rows].reshape(-1).data
                while len(data):
                    data = data[file.write(data) :]
            os.fsync(file.fileno())
            if numbers[-1] - numbers[0] < len(numbers):  # or other ranks' rows share its pages
                forget(file, file.tell())
        if is_new:
            sync(self.folder)

    def _checked_part(self, place: int) -> Part:
        with self._log.open("rb") as log:
            document = _mapped(log, self._ends[place - 1] + wire.LENGTH_BYTES, self._ends[place])
        try:
            return parts.unpack(document)
        except InvalidInput:
            raise _damaged() from None


def _runs(spec: ColumnSpec, numbers: NDArray, row_bytes: int) -> Iterator[tuple[int, slice]]:
    """Yield where in an array's file each run of neighbouring rows starts, and which rows it is."""
    header = _header_bytes(spec)
    starts = [0, *(np.flatnonzero(np.diff(numbers) != 1) + 1).tolist()]
    for start, stop in zip(starts, [*starts[1:], len(numbers)], strict=True):
        yield header + int(numbers[start]) * row_bytes, slice(start, stop)


def _header_bytes(spec: ColumnSpec) -> int:
    return header_bytes(row_shape(array_kind(spec.dtype, spec.shape, spec.variants)))


def _mapped(file: BinaryIO, start: int, end: int) -> NDArray:
    """The map goes with its last view, so a long log never takes much memory."""
    page = start - start % mmap.ALLOCATIONGRANULARITY
    mapped = mmap.mmap(file.fileno(), end - page, access=mmap.ACCESS_READ, offset=page)
    return np.frombuffer(mapped, np.uint8, offset=start - page)


def _damaged() -> InvalidInput:
    return InvalidInput(
        "some rows of this write were damaged on the service's disk: call client.discard with the "
        "dataset's name, and write again"
    )
