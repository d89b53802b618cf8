"""Notices that a stored file has changed, after which nothing that was checked in it counts."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """A program can put a file's time of writing back, but not the inode's own."""

    inode: int
    size: int
    written_at: int
    changed_at: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        return cls(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def stamp(path: Path) -> Stamp | None:
    try:
        return Stamp.of(path.stat())
    except OSError:
        return None


class FileWatch:
    """Some files, as they were when it was made."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._stamps = {path: stamp(path) for path in paths}

    def is_outdated(self) -> bool:
        return any(stamp(path) != then for path, then in self._stamps.items())
