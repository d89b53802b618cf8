"""The seats of a collection, as empty files among its parts. A living rank keeps its own locked.

The ranks of one run may begin at any time, and may be unseeded. A rank that begins after another's
process has ended cannot know that the two are one run, so it makes a few of that rank's samples. It
raises only if it makes the same ones twice, and they differ from those on disk.
"""

import os
import weakref
from pathlib import Path

from batchwell._core.numbered.runs import Seat
from batchwell._generated import files


class Occupant:
    """Records a seat as taken, and shows others that this process lives, until it leaves."""

    def __init__(self, folder: Path, seat: Seat) -> None:
        self._path = _path_of(folder, seat)
        descriptor = os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o666)
        self.leave = weakref.finalize(self, os.close, descriptor)
        if not files.lock(descriptor, wait=False):
            self.leave()

    def stay(self) -> None:
        """Keep the seat for as long as the process lives, since a peer may yet be starting."""
        _staying[:] = [each for each in (*_staying, self) if each._path.exists()]


_staying: list[Occupant] = []


def taken(folder: Path) -> list[Seat]:
    return [Seat(*map(int, path.stem.split("-"))) for path in folder.glob("[0-9]*.seat")]


def is_occupied(folder: Path, seat: Seat) -> bool:
    """Where a file system has no locks, no seat is. That only costs a recheck."""
    try:
        with _path_of(folder, seat).open("rb") as file:
            return files.lock(file.fileno(), wait=False, shared=True) is False
    except FileNotFoundError:
        return False


def _path_of(folder: Path, seat: Seat) -> Path:
    return folder / f"{seat.run}-{seat.rank}-{seat.world_size}.seat"
