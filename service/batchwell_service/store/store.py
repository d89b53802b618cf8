"""A folder of datasets. Reading takes no lock.

    datasets/NAME/versions.json        the versions that exist; the last is current
    datasets/NAME/version-ID/          manifest.json, checksums.bin and .npy files
    .scratch/work-ID/, work-ID.lock    a change under way, alive while its lock is held
    .scratch/draft-ID/                 the rows that a client has sent so far
    .scratch/download-NAME/            what a download has fetched so far

A version is built in scratch, moved into place, and only then listed. Only `remove` deletes one
that is listed.
"""

import os
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from batchwell._core.disk import sync
from batchwell.errors import BatchwellError, InvalidInput, NotFound
from batchwell_service.store import pins
from batchwell_service.store.checksums import CHECKSUMS
from batchwell_service.store.columns.column import Column
from batchwell_service.store.damage import naming_damage
from batchwell_service.store.files import (
    are_identical,
    check_name,
    delete_folder,
    is_valid_name,
    write_durably,
)
from batchwell_service.store.folder import VersionFolder
from batchwell_service.store.listing import (
    LIST,
    OUR_FOLDER,
    as_list,
    delete_unlisted,
    folders_of,
    read_list,
)
from batchwell_service.store.manifest import Journal, Manifest, Version, VersionList
from batchwell_service.store.opened import Opened
from batchwell_service.store.pins import Needs
from batchwell_service.store.version import StoredVersion
from batchwell_service.system.full_disk import is_full_disk, naming_full_disk

_JOURNAL, _REMOVED = "journal.json", "removed.json"
_RECENT_SECONDS = 600  # longer than the ranks of one job take to start


class Superseded(InvalidInput):
    """A dataset's versions are no longer those that a change was made for."""


class Store:
    """Opens, commits and removes the datasets under one home folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._datasets = home / "datasets"
        self._scratch = home / ".scratch"
        self.opened = Opened()

    def names(self) -> list[str]:
        try:
            folders = list(self._datasets.iterdir())  # `glob` would hide a lack of descriptors
        except (FileNotFoundError, NotADirectoryError):
            return []
        listed = (each.name for each in folders if os.path.exists(each / LIST))  # noqa: PTH110
        return sorted(filter(is_valid_name, listed))

    def open(
        self,
        name: str,
        fingerprint: str | None = None,
        needs: Needs = Needs(),  # noqa: B008
    ) -> StoredVersion | None:
        """Return the current version, or the oldest with this fingerprint that meets the needs."""
        with naming_damage(name):
            versions = [v for v in self._versions(name) if fingerprint in (None, v.fingerprint)]
            if not versions:
                return None
            newest = self._folder(name, versions[-1]).require_ready()
            chosen = fingerprint and pins.choose(versions, needs, partial(self._folder, name))
        if not chosen and needs.hashes:
            return None
        if not chosen or chosen is newest:
            return StoredVersion(
                name, newest.manifest, partial(self.opened.column, newest), newest.path
            )
        manifest, own = pins.overlay(newest.manifest, chosen.manifest, needs)
        older = chosen.require_ready() if own else newest

        def open_column(split: str, column: str) -> Column:
            is_own = split == needs.split and column in own
            return self.opened.column(older if is_own else newest, split, column)

        return StoredVersion(name, manifest, open_column, newest.path)

    def current(self, name: str) -> VersionFolder | None:
        """Return the current version, after checking its files' headers and lengths."""
        with naming_damage(name):
            for version in self._versions(name)[-1:]:
                (folder := self._folder(name, version)).check_headers()
                return folder
        return None

    def manifest(self, name: str) -> Manifest | None:
        return folder.manifest if (folder := self.current(name)) else None

    def versions(self, name: str) -> list[Version]:
        """Return a name's versions, oldest first."""
        with naming_damage(name):
            return self._versions(name)

    def folder(self, name: str, version: Version) -> VersionFolder:
        with naming_damage(name):
            return self._folder(name, version)

    def keep_adoption(self, folder: VersionFolder, checksums: bytes) -> None:
        """Keep an old format's checksums in its folder, or else for as long as this process."""
        partial_file = folder.path / f".{CHECKSUMS}-{uuid.uuid4().hex}"
        try:
            write_durably(partial_file, checksums)
            partial_file.replace(folder.path / CHECKSUMS)
        except OSError:
            self.opened.adoptions[folder.path] = checksums
            with suppress(OSError):
                partial_file.unlink()

    def seconds_since_replacing(self, name: str, fingerprint: str, needs: Needs) -> int | None:
        """Return how long ago what is needed superseded other data, if that was a moment ago."""
        with suppress(OSError, ValueError, BatchwellError):
            added = self._datasets / name / LIST
            versions = self._versions(name)
            for later, version in enumerate(reversed(versions)):
                if (age := time.time() - added.stat().st_mtime) >= _RECENT_SECONDS:
                    break
                folder = self._folder(name, version)
                if version.fingerprint != fingerprint or not needs.are_met_by(folder):
                    was_served = later and needs.has_columns(folder.manifest)
                    return max(0, int(age)) if was_served else None
                added = folder.path / "manifest.json" if later else added
        return None

    def check_importable(self, name: str, replace: bool) -> None:
        check_name(name, "dataset")
        if not replace and (self._datasets / name / LIST).exists():
            raise InvalidInput(f"{name} is already in the store: add --replace, or pick a new name")
        with naming_damage(name):
            self._versions(name)

    @contextmanager
    def workspace(self) -> Iterator[Path]:
        """Lend an empty folder on the store's file system, after clearing any debris."""
        folder = self._scratch / f"work-{uuid.uuid4().hex}"
        with self._naming_full_disk(), ExitStack() as cleanup:
            with self.lock("store"):
                self._sweep()
                cleanup.callback(folder.with_suffix(".lock").unlink, missing_ok=True)
                cleanup.enter_context(FileLock(folder.with_suffix(".lock")))
                folder.mkdir()
                cleanup.callback(delete_folder, folder)
            yield folder

    @contextmanager
    def downloads(self, name: str) -> Iterator[Path]:
        """Lend one process at a time the folder for a catalogue dataset's files.

        It outlives a failure, for the next try, unless it has filled the disk.
        """
        folder = self._scratch / f"download-{name}"
        with self._naming_full_disk(), self.lock(folder.name):
            folder.mkdir(exist_ok=True)
            try:
                yield folder
            except Exception as error:
                if is_full_disk(error):
                    delete_folder(folder)
                raise
            delete_folder(folder)

    def new_version(self, manifest: Manifest) -> Version:
        uses = {file.path.split("/")[1] for file in manifest.files() if "/" in file.path}
        folder = f"version-{uuid.uuid4().hex}"
        return Version(fingerprint=manifest.fingerprint, folder=folder, uses=sorted(uses))

    def commit(self, name: str, built: Path, manifest: Manifest, replace: bool) -> None:
        """Make a folder that `DatasetWriter` wrote in a workspace the current version of a name."""
        version, before = self.new_version(manifest), self.versions(name)
        # Compared before the lock is taken, since it reads everything.
        repeated = bool(before) and are_identical(built, self._datasets / name / before[-1].folder)
        with self.lock("store"):
            self.check_importable(name, replace)
            versions = self._versions(name)
            if not (repeated and versions == before):
                after = [*versions, version]
                self._relist(name, versions, after, {version.folder: built}, built.parent)

    def append(self, name: str, before: list[Version], built: Path, manifest: Manifest) -> None:
        """As `commit`, for a version that is right only if the others are still these."""
        version = self.new_version(manifest)
        self.replace_versions(
            name, before, [*before, version], {version.folder: built}, built.parent
        )

    def replace_versions(
        self,
        name: str,
        before: Sequence[Version],
        after: Sequence[Version],
        built: Mapping[str, Path],
        workspace: Path,
    ) -> None:
        """List other versions of a name. `built` has the folders of the new ones."""
        with self.lock("store"):
            if self.versions(name) != before:
                raise Superseded(f"{name} was changed by another process meanwhile: try again")
            self._relist(name, before, after, built, workspace)

    def _relist(
        self,
        name: str,
        before: Sequence[Version],
        after: Sequence[Version],
        built: Mapping[str, Path],
        workspace: Path,
    ) -> None:
        target, dropped = self._datasets / name, [each for each in before if each not in after]
        write_durably(workspace / LIST, as_list(after))
        journal = Journal(name=name, folders=[*built, *folders_of(dropped)])
        write_durably(workspace / _JOURNAL, journal.model_dump_json().encode())
        sync(workspace)
        try:
            target.mkdir(parents=True, exist_ok=True)
            for folder, path in built.items():
                path.rename(target / folder)
            sync(target)
            (workspace / LIST).replace(target / LIST)
            sync(target)
        finally:
            self._finish_commit(workspace / _JOURNAL)

    def check_stored(self, name: str) -> None:
        if name not in self.names():
            stored = ", ".join(self.names()) or "nothing"
            raise NotFound(f"{name!r} is not in the store, which holds {stored}")

    def remove(self, name: str) -> None:
        """Delete every version of a name."""
        self.check_stored(name)
        with self.lock("store"), suppress(FileNotFoundError):  # another process removed it first
            # A rename needs no space, and so works on a full disk.
            marker = (self._datasets / name / LIST).replace(self._datasets / name / _REMOVED)
            # Every version, whatever the list says, since this is the way out of a damaged one.
            folders = [each.name for each in marker.parent.glob("version-*")]
            delete_unlisted(marker.parent, folders, marker)
            self._sweep()

    def lock(self, purpose: str) -> FileLock:
        """Return a lock that all processes on this store share."""
        return FileLock(self._made_scratch() / f"{purpose}.lock")

    def _naming_full_disk(self) -> AbstractContextManager[None]:
        """Scratch is on the store's disk, since versions are renamed from it into place."""
        way_out = "keep the store on a larger disk, with --home or BATCHWELL_HOME"
        return naming_full_disk(f"the store {self.home}", way_out)

    def _made_scratch(self) -> Path:
        """A new store is its owner's alone. A folder that exists keeps the mode that it has."""
        self.home.mkdir(0o700, parents=True, exist_ok=True)
        self._scratch.mkdir(exist_ok=True)
        return self._scratch

    def _versions(self, name: str) -> list[Version]:
        return read_list(self._datasets / name) if is_valid_name(name) else []

    def _folder(self, name: str, version: Version) -> VersionFolder:
        return self.opened.folder(self._datasets / name / version.folder, version.fingerprint)

    def _sweep(self) -> None:
        """Clear up after imports and removals that were killed."""
        for lock in self._scratch.glob("work-*.lock"):
            with suppress(Timeout, PermissionError), FileLock(lock, blocking=False):
                if OUR_FOLDER.fullmatch(lock.stem):
                    self._finish_commit(lock.with_suffix("") / _JOURNAL)
                    delete_folder(lock.with_suffix(""))
                    lock.unlink(missing_ok=True)
        for marker in list(self._datasets.glob(f"*/{_REMOVED}")):
            with suppress(OSError, ValueError):
                removed = VersionList.model_validate_json(marker.read_bytes()).versions
                delete_unlisted(marker.parent, folders_of(removed), marker)

    def _finish_commit(self, path: Path) -> None:
        with suppress(OSError, ValueError):  # without a whole journal, nothing had been moved
            journal = Journal.model_validate_json(path.read_bytes())
            check_name(journal.name, "dataset")
            delete_unlisted(self._datasets / journal.name, journal.folders, path)
