"""A folder of datasets. Reading takes no lock and writes nothing.

    datasets/NAME/versions.json        the versions that exist; the last is current
    datasets/NAME/version-ID/          manifest.json and .npy files
    .scratch/work-ID/, work-ID.lock    an import under way, alive while its lock is held
    .scratch/download-NAME/            what a download has fetched so far

A version is built in scratch, moved into place, and only then listed. Only `remove` deletes one
that is listed. Before a writer may leave a folder unlisted, it leaves a note that names it: an
import writes `journal.json` in its work folder, and `remove` renames the list to `removed.json`.
If the writer is killed, the next one deletes what the note names. It leaves every other unlisted
folder, which may be someone's only copy, with a list that is damaged or not yet copied in.
"""

import os
import re
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from batchwell._core.disk import sync
from batchwell.errors import DatasetUnavailable, InvalidInput, NotFound
from batchwell_service.store.files import (
    are_identical,
    check_name,
    delete_folder,
    is_valid_name,
    write_durably,
)
from batchwell_service.store.manifest import Journal, Manifest, Version, VersionList
from batchwell_service.store.version import StoredVersion, read_manifest
from batchwell_service.system.full_disk import is_full_disk, naming_full_disk
from batchwell_service.system.shortages import raise_if_shortage

# Only what matches is ever deleted, in case the store shares a folder with other files.
_OUR_FOLDER = re.compile(r"(version|work)-[0-9a-f]{32}")
_JOURNAL, _REMOVED = "journal.json", "removed.json"
_RECENT_SECONDS = 600  # longer than the ranks of one job take to start


def max_mapped_files() -> int:
    """Each map holds a descriptor. They get a quarter of those that the process may have."""
    return min(os.sysconf("SC_OPEN_MAX") // 4, 4096) if hasattr(os, "sysconf") else 1024


class Store:
    """Opens, commits and removes the datasets under one home folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._datasets = home / "datasets"
        self._scratch = home / ".scratch"
        self._opened: dict[Path, StoredVersion] = {}  # the most recently used is last
        self._opening = threading.Lock()

    def names(self) -> list[str]:
        try:
            folders = list(self._datasets.iterdir())  # `glob` would hide a lack of descriptors
        except (FileNotFoundError, NotADirectoryError):
            return []
        listed = (each.name for each in folders if os.path.exists(each / "versions.json"))  # noqa: PTH110
        return sorted(filter(is_valid_name, listed))

    def open(
        self, name: str, fingerprint: str | None = None, least_classes: int = 0
    ) -> StoredVersion | None:
        """Return the current version, or the oldest with this fingerprint and so many classes.

        Versions with one fingerprint have the same pixels and labels, and only their class names
        can differ. So the files are the newest one's, which may be there to mend an older one's.
        """
        with _naming_damage(name):
            folders = self._folders(name, fingerprint)
            if not folders:
                return None
            dataset = self._open_once(name, folders[-1])
            older = filter(None, map(_manifest_unless_damaged, folders[:-1] if fingerprint else ()))
            pinned = next((each for each in older if len(each.class_names) >= least_classes), None)
        if pinned is None or pinned.class_names == dataset.manifest.class_names:
            return dataset
        return dataset.with_class_names(pinned.class_names)

    def manifest(self, name: str) -> Manifest | None:
        """Return the current version's manifest, without mapping its files."""
        with _naming_damage(name):
            folders = self._folders(name)
            return read_manifest(name, folders[-1]) if folders else None

    def versions(self, name: str) -> list[Version]:
        """Return a name's versions, oldest first."""
        with _naming_damage(name):
            return self._versions(name)

    def open_version(self, name: str, version: Version) -> StoredVersion:
        """Return a version's own files, even if a later one's are served in their place."""
        with _naming_damage(name):
            return StoredVersion.open(name, self._datasets / name / version.folder)

    def seconds_since_replacing(self, dataset: StoredVersion) -> int | None:
        """Return how long ago this version superseded another, if that was a moment ago."""
        with suppress(OSError, ValueError):
            *older, current = self._versions(dataset.name)
            age = time.time() - (self._datasets / dataset.name / "versions.json").stat().st_mtime
            if older and current.fingerprint == dataset.manifest.fingerprint:
                return max(0, int(age)) if age < _RECENT_SECONDS else None
        return None

    def release_removed(self) -> None:
        """Unmap versions that are gone from disk, whose space the mapping would keep in use."""
        with self._opening:
            self._opened = {path: data for path, data in self._opened.items() if path.exists()}

    def check_importable(self, name: str, replace: bool) -> None:
        check_name(name, "dataset")
        if not replace and (self._datasets / name / "versions.json").exists():
            raise InvalidInput(f"{name} is already in the store: add --replace, or pick a new name")
        with _naming_damage(name):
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

    def commit(self, name: str, built: Path, fingerprint: str, replace: bool) -> None:
        """Make a folder that `DatasetWriter` wrote in a workspace the current version of a name."""
        version = Version(fingerprint=fingerprint, folder=f"version-{uuid.uuid4().hex}")
        before, target = self.versions(name), self._datasets / name
        # Compared before the lock is taken, since it reads everything.
        repeated = bool(before) and are_identical(built, target / before[-1].folder)
        with self.lock("store"):
            self.check_importable(name, replace)
            versions = self._versions(name)
            if repeated and versions == before:
                return
            listing = built.with_name("versions.json")
            write_durably(
                listing, VersionList(versions=[*versions, version]).model_dump_json(indent=2)
            )
            journal = Journal(name=name, folders=[version.folder])
            write_durably(built.with_name(_JOURNAL), journal.model_dump_json())
            sync(built.parent)
            try:
                target.mkdir(parents=True, exist_ok=True)
                built.rename(target / version.folder)
                sync(target)
                listing.replace(target / "versions.json")
                sync(target)
            finally:
                self._finish_commit(built.with_name(_JOURNAL))

    def check_stored(self, name: str) -> None:
        if name not in self.names():
            stored = ", ".join(self.names()) or "nothing"
            raise NotFound(f"{name!r} is not in the store, which holds {stored}")

    def remove(self, name: str) -> None:
        """Delete every version of a name."""
        self.check_stored(name)
        with self.lock("store"), suppress(FileNotFoundError):  # another process removed it first
            # A rename needs no space, and so works on a full disk.
            marker = (self._datasets / name / "versions.json").replace(
                self._datasets / name / _REMOVED
            )
            # Every version, whatever the list says, since this is the way out of a damaged one.
            self._delete_unlisted(
                name, [each.name for each in marker.parent.glob("version-*")], marker
            )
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
        if not is_valid_name(name):
            return []
        try:
            text = (self._datasets / name / "versions.json").read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return []
        if not (versions := VersionList.model_validate_json(text).versions):
            raise ValueError("versions.json lists no version")
        return versions

    def _folders(self, name: str, fingerprint: str | None = None) -> list[Path]:
        versions = (
            each for each in self._versions(name) if fingerprint in (None, each.fingerprint)
        )
        return [self._datasets / name / each.folder for each in versions]

    def _open_once(self, name: str, folder: Path) -> StoredVersion:
        with self._opening:
            opened = self._opened
            if (dataset := opened.pop(folder, None)) and not dataset.is_outdated():
                return opened.setdefault(folder, dataset)
            dataset = opened[folder] = StoredVersion.open(name, folder)
            while sum(2 * len(each.splits) for each in opened.values()) > max_mapped_files():
                del opened[next(iter(opened))]  # a request that is using it keeps its maps
            return dataset

    def _sweep(self) -> None:
        """Clear up after imports and removals that were killed."""
        for lock in self._scratch.glob("work-*.lock"):
            with suppress(Timeout, PermissionError), FileLock(lock, blocking=False):
                if _OUR_FOLDER.fullmatch(lock.stem):
                    self._finish_commit(lock.with_suffix("") / _JOURNAL)
                    delete_folder(lock.with_suffix(""))
                    lock.unlink(missing_ok=True)
        for marker in list(self._datasets.glob(f"*/{_REMOVED}")):
            with suppress(OSError, ValueError):
                removed = VersionList.model_validate_json(marker.read_bytes()).versions
                self._delete_unlisted(marker.parent.name, [each.folder for each in removed], marker)

    def _finish_commit(self, path: Path) -> None:
        with suppress(OSError, ValueError):  # without a whole journal, nothing had been moved
            journal = Journal.model_validate_json(path.read_bytes())
            self._delete_unlisted(journal.name, journal.folders, path)

    def _delete_unlisted(self, name: str, folders: list[str], note: Path) -> None:
        """Delete those of the folders that the name does not list, then the note that said to."""
        with suppress(OSError, ValueError):  # a list that cannot be read proves nothing
            check_name(name, "dataset")
            listed = {version.folder for version in self._versions(name)}
            for folder in filter(_OUR_FOLDER.fullmatch, set(folders) - listed):
                delete_folder(self._datasets / name / folder)
            note.unlink()
            (self._datasets / name).rmdir()  # fails unless it is empty


def _manifest_unless_damaged(folder: Path) -> Manifest | None:
    """A fault that may pass is raised, or the class names would change for a moment."""
    try:
        return Manifest.model_validate_json((folder / "manifest.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, LookupError, TypeError) as error:
        raise_if_shortage(error)
        raise DatasetUnavailable(
            f"the stored copy of {name} cannot be read ({error!s:.200}): unless it is still being "
            "copied in, restore it from a backup, or import it again with --replace. If that is "
            f"refused too, first run `batchwell remove {name}`"
        ) from error
