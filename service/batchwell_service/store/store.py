"""A folder of datasets. Reading takes no lock and writes nothing.

    datasets/NAME/versions.json        the versions that exist; the last is current
    datasets/NAME/version-ID/          manifest.json and .npy files
    .scratch/work-ID/, work-ID.lock    an import under way, alive while its lock is held

A version is built in scratch, moved into place, and only then listed. Whatever is neither listed
nor locked was left by a killed process, and the next writer deletes it.
"""

import re
import shutil
import threading
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from batchwell.errors import DatasetUnavailable, InvalidInput, NotFound
from batchwell_service.store.dataset import Dataset
from batchwell_service.store.files import check_name, is_valid_name, sync_folder, write_durably
from batchwell_service.store.manifest import Version, VersionList

# Only what matches is ever deleted, in case the store shares a folder with other files.
_OUR_FOLDER = re.compile(r"(version|work)-[0-9a-f]{32}")


class Store:
    """Opens, commits and removes the datasets under one home folder."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._datasets = home / "datasets"
        self._scratch = home / ".scratch"
        self._opened: dict[Path, Dataset] = {}
        self._opening = threading.Lock()

    def names(self) -> list[str]:
        return sorted(path.parent.name for path in self._datasets.glob("*/versions.json"))

    def open(self, name: str, fingerprint: str | None = None) -> Dataset | None:
        """Return the current version, or the one with this fingerprint, if the store has it."""
        with _naming_damage(name):
            for version in reversed(self._versions(name)):
                if fingerprint in (None, version.fingerprint):
                    return self._open_once(name, self._datasets / name / version.folder)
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
        with ExitStack() as cleanup:
            with self.lock("store"):
                self._sweep()
                cleanup.callback(folder.with_suffix(".lock").unlink, missing_ok=True)
                cleanup.enter_context(FileLock(folder.with_suffix(".lock")))
                folder.mkdir()
                cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
            yield folder

    def commit(self, name: str, built: Path, fingerprint: str, replace: bool) -> None:
        """Make a folder from `DatasetWriter` the current version of a name."""
        version = Version(fingerprint=fingerprint, folder=f"version-{uuid.uuid4().hex}")
        with self.lock("store"):
            self.check_importable(name, replace)
            kept = [old for old in self._versions(name) if old.fingerprint != fingerprint]
            listing = built.with_name("versions.json")
            write_durably(listing, VersionList(versions=[*kept, version]).model_dump_json(indent=2))
            target = self._datasets / name
            try:
                target.mkdir(parents=True, exist_ok=True)
                built.rename(target / version.folder)
                sync_folder(target)
                listing.replace(target / "versions.json")
                sync_folder(target)
            finally:
                self._sweep()

    def remove(self, name: str) -> None:
        """Delete every version of a name."""
        if name not in self.names():
            stored = ", ".join(self.names()) or "nothing"
            raise NotFound(f"{name!r} is not in the store, which holds {stored}")
        with self.lock("store"):
            (self._datasets / name / "versions.json").unlink(missing_ok=True)
            self._sweep()

    def lock(self, purpose: str) -> FileLock:
        """Return a lock that all processes on this store share."""
        self._scratch.mkdir(parents=True, exist_ok=True)
        return FileLock(self._scratch / f"{purpose}.lock")

    def _versions(self, name: str) -> list[Version]:
        if not is_valid_name(name):
            return []
        try:
            text = (self._datasets / name / "versions.json").read_bytes()
        except (FileNotFoundError, NotADirectoryError):
            return []
        return VersionList.model_validate_json(text).versions

    def _open_once(self, name: str, folder: Path) -> Dataset:
        with self._opening:
            if folder not in self._opened:
                self._opened[folder] = Dataset.open(name, folder)
            return self._opened[folder]

    def _sweep(self) -> None:
        for lock in self._scratch.glob("work-*.lock"):
            with suppress(Timeout, PermissionError), FileLock(lock, blocking=False):
                _delete_if_ours(lock.with_suffix(""))
                lock.unlink(missing_ok=True)
        for folder in list(self._datasets.glob("*/version-*")):
            # A list that cannot be read proves nothing, so its versions stay.
            with suppress(OSError, ValueError):
                listed = [version.folder for version in self._versions(folder.parent.name)]
                if is_valid_name(folder.parent.name) and folder.name not in listed:
                    _delete_if_ours(folder)
                    folder.parent.rmdir()  # fails unless that was the last thing in it


@contextmanager
def _naming_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, EOFError, LookupError, TypeError) as error:
        raise DatasetUnavailable(
            f"the stored copy of {name} cannot be read ({error!s:.200}): "
            f"run `batchwell remove {name}` and import it again"
        ) from error


def _delete_if_ours(folder: Path) -> None:
    if _OUR_FOLDER.fullmatch(folder.name):
        shutil.rmtree(folder, ignore_errors=True)
