"""The folders and columns that are open. Each is opened again once a file of it has changed."""

import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path

from batchwell._core.schema import PATH
from batchwell.errors import BatchwellError, DatasetUnavailable
from batchwell_service.store.changes import FileWatch
from batchwell_service.store.checksums import CHECKSUMS
from batchwell_service.store.columns.column import Column
from batchwell_service.store.columns.text import TextColumn
from batchwell_service.store.damage import naming_damage
from batchwell_service.store.folder import VersionFolder


def max_mapped_files() -> int:
    """Each map holds a descriptor. They get a quarter of those that the process may have."""
    return min(os.sysconf("SC_OPEN_MAX") // 4, 4096) if hasattr(os, "sysconf") else 1024


class Opened:
    """Versions that share a column's files share its opening, with its checks and its caches."""

    def __init__(self) -> None:
        self._folders: dict[Path, VersionFolder] = {}
        self._columns: dict[tuple[Path, str], Column] = {}  # the most recently used is last
        self._unopened: dict[Path, tuple[FileWatch, str]] = {}  # by version: why a column was not
        self.adoptions: dict[Path, bytes] = {}  # that a read-only store could not keep
        self._lock = threading.Lock()

    def folder(self, path: Path, fingerprint: str) -> VersionFolder:
        known = self._folders.get(path)
        is_current = known and (known.is_ready or path not in self.adoptions)
        if (
            known
            and is_current
            and known.fingerprint == fingerprint
            and not known.watch.is_outdated()
        ):
            return known
        self._folders[path] = folder = VersionFolder(path, fingerprint, self.adoptions.get(path))
        return folder

    def column(self, folder: VersionFolder, split: str, name: str) -> Column:
        entry = folder.require_ready().manifest.splits[split].columns[name]
        key = folder.place_of(next(iter(entry.files.values()))), entry.hash
        if (column := self._columns.get(key)) is None or column.is_outdated():
            watch = FileWatch(
                [*map(folder.place_of, entry.files.values()), folder.path / CHECKSUMS]
            )
            try:
                with naming_damage(folder.name):
                    column = folder.open_column(split, entry, partial(self._name_of, folder, split))
            except DatasetUnavailable as damage:
                self._unopened[folder.path] = watch, str(damage)
                raise
        with self._lock:
            is_new = self._columns.pop(key, None) is not column
            self._columns[key] = column
            while is_new and self._count_files() > max_mapped_files():
                del self._columns[next(iter(self._columns))]  # a request keeps those that it uses
        return column

    def known_damage(self, folder: VersionFolder) -> str | None:
        """Return damage that was met in a version's files, unless they have changed since."""
        if (unopened := self._unopened.get(folder.path)) and not unopened[0].is_outdated():
            return unopened[1]
        columns = list(self._columns.values())
        damaged = [file for column in columns for file in column.files if file.damage]
        places = set(map(folder.place_of, folder.manifest.files())) if damaged else ()
        return next((f.damage for f in damaged if f.path in places and not f.is_outdated()), None)

    def release_removed(self) -> None:
        """Unmap files that are gone from disk, whose space the mapping would keep in use."""
        with self._lock:
            for key in [key for key, column in self._columns.items() if column.is_outdated()]:
                del self._columns[key]
            for path in [path for path in list(self._folders) if not path.exists()]:
                self._folders.pop(path, None)
                self.adoptions.pop(path, None)
                self._unopened.pop(path, None)

    def _count_files(self) -> int:
        return sum(len(column.files) for column in self._columns.values())

    def _name_of(self, folder: VersionFolder, split: str, sample: int) -> str:
        with suppress(BatchwellError, KeyError):
            if isinstance(paths := self.column(folder, split, PATH), TextColumn):
                return paths.first_of(sample)
        return ""
