"""Notices that a stored file has changed, as a file that is mapped into memory must not."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class _Stamp(NamedTuple):
    """A change of owner, mode or links is none, so the inode's own time is left out."""

    inode: int
    size: int
    written_at: int


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _Stamp(status.st_ino, status.st_size, status.st_mtime_ns)


class FileWatch:
    """Some files, as they were when it was made."""

    def __init__(self, paths: Iterable[Path] = ()) -> None:
        self.stamps = {path: _stamp(path) for path in paths}

    def add(self, paths: Iterable[Path]) -> None:
        self.stamps |= FileWatch(paths).stamps

    def is_outdated(self) -> bool:
        return any(_stamp(path) != stamp for path, stamp in self.stamps.items())

    def was_overwritten(self, path: Path) -> bool:
        """A file that was deleted, or replaced by another, keeps its old map."""
        then, now = self.stamps.get(path), _stamp(path)
        return bool(then and now and now != then and now.inode == then.inode)
