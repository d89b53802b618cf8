"""A version's folder: its manifest, its checksums, and the files of its columns."""

import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from batchwell._core.arrays import Arrays
from batchwell.errors import Busy, DatasetUnavailable
from batchwell_service.store import old_formats
from batchwell_service.store.changes import FileWatch
from batchwell_service.store.checksums import CHECKSUMS, digest, is_sealed_json, unseal_arrays
from batchwell_service.store.columns.column import Column
from batchwell_service.store.columns.fixed import FixedColumn
from batchwell_service.store.columns.linked import LinkedColumn
from batchwell_service.store.columns.mask import MaskColumn
from batchwell_service.store.columns.packed import KEPT, LINKS, PackedColumn
from batchwell_service.store.columns.text import TextColumn
from batchwell_service.store.manifest import FORMAT_VERSION, ColumnEntry, FileEntry, Manifest
from batchwell_service.store.stored_array import ArrayFile, StoredArray, check_header

# What the checksums of an old format have beside them. No file's name has a colon.
OLD_MANIFEST, NEW_MANIFEST, HELD = "digest:", "manifest:", "held:"


class NotAdopted(Busy):
    """A version of an old format has to be read through before any of it is served."""

    def __init__(self, folder: "VersionFolder") -> None:
        super().__init__(f"{folder.name} is in an old format, and has yet to be checked")
        self.folder = folder


class VersionFolder:
    """It reads the manifest when it is made, and the rest when that is asked for.

    `adoption` is the content of an old format's checksums, if its store could not keep them.
    """

    def __init__(self, path: Path, fingerprint: str, adoption: bytes | None = None) -> None:
        self.path, self.name, self.fingerprint = path, path.parent.name, fingerprint
        self.watch = FileWatch([path / "manifest.json", path / CHECKSUMS])
        data = (path / "manifest.json").read_bytes()
        self.manifest, self.manifest_digest = _parsed(self.name, data), digest(data)
        self.is_old, self.is_ready = self.manifest.format_version < FORMAT_VERSION, True
        if self.is_old:
            self._take_adoption(adoption)
        if self.manifest.fingerprint != fingerprint:
            raise ValueError(f"versions.json and {path.name}/manifest.json have two fingerprints")

    @cached_property
    def arrays(self) -> Arrays:
        """The checksums of each file's blocks, by the file's path."""
        return unseal_arrays((self.path / CHECKSUMS).read_bytes())

    def require_ready(self) -> "VersionFolder":
        if not self.is_ready:
            raise NotAdopted(self)
        return self

    def place_of(self, file: FileEntry) -> Path:
        return Path(os.path.normpath(self.path / file.path))

    def stored_files(self) -> list[FileEntry]:
        """Return the arrays that lie on disk. An old format's file names do not."""
        files = (file for file in self.manifest.files() if file.path.endswith(".npy"))
        return [file for file in files if not self.is_held(file)]

    def is_held(self, file: FileEntry) -> bool:
        return self.is_old and self.is_ready and HELD + file.path in self.arrays

    def check_headers(self) -> None:
        for entry in self.stored_files():
            with (path := self.place_of(entry)).open("rb") as file:
                check_header(file, path, entry)

    def open_file(self, role: str, file: FileEntry, mapped: bool) -> ArrayFile:
        has_sums = self.is_ready and role != KEPT
        sums = self.arrays[file.path] if has_sums else None
        return ArrayFile(self.place_of(file), file, sums, mapped)

    def open_column(self, split: str, entry: ColumnEntry, name_of: Callable[[int], str]) -> Column:
        """`name_of` gives a sample's file name, for messages."""
        kind, files = entry.holds, entry.files.items()
        if kind.kind == "image" and "index" in entry.files:
            read = {role: self.open_file(role, file, mapped=False) for role, file in files}
            return (LinkedColumn if LINKS in read else PackedColumn)(
                kind.channels, split, read, name_of
            )
        mapped = {
            role: StoredArray(self.arrays[HELD + file.path])
            if self.is_held(file)
            else self.open_file(role, file, mapped=True)
            for role, file in files
        }
        if kind.kind == "text":
            return TextColumn(mapped)
        return MaskColumn(mapped) if kind.kind == "mask" else FixedColumn(mapped["values"])

    def _take_adoption(self, held: bytes | None) -> None:
        try:
            arrays = unseal_arrays(held or (self.path / CHECKSUMS).read_bytes())
        except (FileNotFoundError, PermissionError, ValueError):  # they can be made again
            self.is_ready = False
            return
        if arrays[OLD_MANIFEST].tobytes().decode() != self.manifest_digest:
            raise ValueError(
                f"{self.path.name}/manifest.json has changed since it was checked. If that was "
                f"meant, delete the {CHECKSUMS} beside it"
            )
        self.arrays = arrays
        self.manifest = Manifest.model_validate_json(arrays[NEW_MANIFEST].tobytes())


def _parsed(name: str, data: bytes) -> Manifest:
    fields = json.loads(data)
    if (version := fields["format_version"]) > FORMAT_VERSION:
        raise DatasetUnavailable(
            f"{name} is stored in format {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade batchwell"
        )
    if version < FORMAT_VERSION and "checksum" not in fields:
        return old_formats.converted(fields)
    if not is_sealed_json(data):
        raise ValueError("manifest.json fails its checksum")
    return Manifest(**fields)
