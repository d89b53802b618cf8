"""The samples of an unfinished collection, in a folder beside where its result will be.

    samples.npz.parts/ID.part    an .npz of `numbers`, uint8 NHWC `levels`, and JSON `about` them
    samples.npz.parts/*.seat     which ranks of which runs have begun

A part appears whole, by a rename, and never changes. The result is in place before any part is
deleted. So ranks need no lock to be right, and a kill at any point loses nothing. The lock only
spares them from all merging at once.
"""

import json
import math
import shutil
import tempfile
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.disk import sync
from batchwell._core.numbered.provenance import Provenance
from batchwell._core.numbered.recheck import too_many_differ
from batchwell._core.numbered.runs import Seat, Writer, late_seats, next_seat, writer_of
from batchwell._generated import files, records, seats
from batchwell._generated.export import piece_size
from batchwell.errors import AlreadyExists, InvalidInput, StateMismatch


class _Part(NamedTuple):
    numbers: NDArray
    key: str | None
    seat: Seat | None  # None in a part of version 0.2
    unproven: bool  # its writer could not make the other parts' samples again


class Parts:
    """What this process has seen of the folder. Without a provenance, it takes the first part's."""

    def __init__(
        self,
        result: Path,
        provenance: Provenance | None,
        differ: Callable[[NDArray, NDArray], bool],
    ) -> None:
        self.result, self.folder = result, files.parts_folder(result)
        self.on_disk = np.zeros(provenance.settings["total"] if provenance else 0, bool)
        self.seat: Seat | None = None
        self._own = self._joint = provenance  # of this rank's samples, and of all that it has seen
        self._differ, self._has_added = differ, False
        self._occupant: seats.Occupant | None = None
        self._shape: list[int] | None = None
        self._seen: dict[Path, _Part] = {}

    @property
    def is_complete(self) -> bool:
        return bool(self._seen and self.on_disk.all())

    def scan(self) -> None:
        with self._unless_merged_meanwhile():
            for path in sorted(set(self.folder.glob("*.part")) - self._seen.keys()):
                about, numbers = _read(path, "about", "numbers")
                about = json.loads(about.item())
                shape, seat = about.pop("shape"), about.pop("seat", None)
                unproven = about.pop("unproven", False)
                self._check(shape, provenance := Provenance.from_record(about))
                self.on_disk[numbers] = True
                self._seen[path] = _Part(numbers, provenance.key, seat and Seat(*seat), unproven)

    def take_seat(self, rank: int, world_size: int) -> Seat:
        seat = next_seat(self._taken_seats(), rank, world_size)
        with self._unless_merged_meanwhile():
            self._occupant = seats.Occupant(self.folder, seat)
        self.seat = seat
        return seat

    def keep_seat(self) -> None:
        if self._occupant:
            self._occupant.stay()

    def leave_seat(self) -> None:
        if self._occupant:
            self._occupant.leave()

    def left_by(self, writer: Writer) -> NDArray:
        """Mark the numbers that such a writer left, and that this rank's key does not vouch for.

        Unproven parts may be a second model's, so where there are any, they alone are marked.
        """
        is_alive = cache(partial(seats.is_occupied, self.folder))

        def is_left(part: _Part) -> bool:
            assert self._own
            assert self.seat
            if part.key != self._own.key:
                return writer is Writer.EARLIER_RUN
            return not part.key and writer is writer_of(part.seat, self.seat, is_alive)

        parts, left = list(filter(is_left, self._seen.values())), np.zeros_like(self.on_disk)
        for part in [part for part in parts if part.unproven] or parts:
            left[part.numbers] = True
        return left

    def read(self, number: int) -> NDArray:
        path = next(path for path, part in self._seen.items() if number in part.numbers)
        with self._unless_merged_meanwhile():
            numbers, levels = _read(path, "numbers", "levels")
            return np.asarray(levels[numbers == number][0])
        return files.read_sample(self.result, number)

    def add(self, numbers: NDArray, levels: NDArray, unproven: bool) -> None:
        assert self._own
        if not self._has_added:  # a rank with other settings may have begun at the same time
            self.scan()
        self._check(list(levels.shape[1:]), self._own)
        path = self.folder / f"{uuid.uuid4().hex}.part"
        details = {"shape": self._shape, "seat": self.seat, "unproven": unproven}
        about = json.dumps({**self._own.record(), **details})
        with self._unless_merged_meanwhile():
            with (unfinished := path.with_suffix(".unfinished")).open("wb") as file:
                np.savez(file, about=about, numbers=numbers, levels=levels)
            sync(unfinished)
            unfinished.replace(path)
            sync(self.folder)
            self._seen[path] = _Part(numbers, self._own.key, self.seat, unproven)
        self._has_added = self.on_disk[numbers] = True

    def merge(self, converter: files.Converter, wait: bool) -> None:
        """Write the result of a complete set, unless another process is doing that."""
        with self._unless_merged_meanwhile(), files.locked(self.folder / "lock", wait) as got:
            if not got:
                return
            if not files.is_taken(self.result):
                self._write_result(converter)
        self.delete()

    def check_result(self) -> tuple[str | None, list[Seat]]:
        """Refuse a result of other samples. Return its key, and the ranks that were yet to come."""
        assert self._joint
        if (count := files.count_samples(self.result)) != (total := len(self.on_disk)):
            held = "is no set of samples" if not count else f"holds {count:,} samples"
            raise AlreadyExists(
                f"{self.result} {held}, and total is {total:,}: move it, or pick another name"
            )
        if not (record := records.read(self.result)):
            return None, []
        late = [Seat(*seat) for seat in record.pop("late")]
        self._joint.joined(stored := Provenance.from_record(record), self.result)
        return stored.key, late

    def delete(self) -> None:
        self.leave_seat()
        self.check_result()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _taken_seats(self) -> set[Seat]:
        taken = {part.seat for part in self._seen.values() if part.seat}
        with self._unless_merged_meanwhile():
            taken.update(seats.taken(self.folder))
        return taken

    def _write_result(self, converter: files.Converter) -> None:
        assert self._joint
        kind, built = files.kind_of(self.result), self.folder / f"{uuid.uuid4().hex}.merging"
        with tempfile.TemporaryFile(dir=self.folder) as file:
            self._put_in_order(file)
            files.write(kind, self._pieces_in(file), built, converter)
        late = late_seats(self._taken_seats(), len(self.on_disk))
        records.write(kind, built, {**self._joint.record(), "late": late})
        for path in (*built.glob("*"), built):  # the parts are about to go
            sync(path)
        if not files.is_taken(self.result):
            built.replace(self.result)
            sync(self.result.parent)

    def _put_in_order(self, file: IO[bytes]) -> None:
        """Ranks' numbers interleave, so each sample is first put in its place in a file.

        Two runs without a key that began together had nothing to recheck, but made some twice.
        """
        runs, differing = np.zeros(len(self.on_disk), np.int32), []
        for path, part in sorted(self._seen.items()):
            run = part.seat.run if part.seat and not part.key else 0
            for number, image in zip(*_read(path, "numbers", "levels"), strict=True):
                if run and runs[number] not in (0, run):
                    file.seek(int(number) * image.nbytes)
                    other = np.frombuffer(file.read(image.nbytes), np.uint8).reshape(image.shape)
                    differing.append(self._differ(other, image))
                file.seek(int(number) * image.nbytes)
                file.write(image.tobytes())
                runs[number] = run
        if too_many_differ(sum(differing), len(differing)):
            raise StateMismatch(
                f"two runs wrote to {self.folder} at once, and their samples differ: delete it, "
                "and give each model its own path and key=, and each process its rank"
            )

    def _pieces_in(self, file: IO[bytes]) -> Iterator[NDArray]:
        assert self._shape
        file.seek(0)
        while piece := file.read(piece_size(self._shape) * math.prod(self._shape)):
            yield np.frombuffer(piece, np.uint8).reshape(-1, *self._shape)

    def _check(self, shape: list[int], provenance: Provenance) -> None:
        if self._joint is None:
            self.on_disk = np.zeros(provenance.settings["total"], bool)
        self._joint = (self._joint or provenance).joined(provenance, self.folder)
        self._shape = self._shape or shape
        if shape != self._shape:
            raise InvalidInput(
                f"these samples are {shape} (H, W, C), and others in {self.folder} are "
                f"{self._shape}: give one shape"
            )

    @contextmanager
    def _unless_merged_meanwhile(self) -> Iterator[None]:
        """Another process may finish the result, and delete the folder under this one."""
        try:
            yield
        except OSError:
            if not files.is_taken(self.result):
                raise


def _read(path: Path, *names: str) -> list[NDArray]:
    try:
        with path.open("rb") as file, np.load(file) as part:
            return [part[name] for name in names]
    except (ValueError, LookupError, EOFError, zipfile.BadZipFile) as error:
        raise InvalidInput(
            f"{path} is damaged ({error}): delete it, and collect again to make its samples anew"
        ) from None
