"""`batchwell remove`, for a part of a dataset."""

from batchwell._core.schema import LABEL
from batchwell.errors import InvalidInput, NotFound
from batchwell_service.store.derived import derive
from batchwell_service.store.folder import VersionFolder
from batchwell_service.store.manifest import Version
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter
from batchwell_service.system.progress import Report
from batchwell_service.upkeep.adoption import adopt
from batchwell_service.upkeep.verifying import verify_version


def check_removable(store: Store, name: str, column: str) -> None:
    manifests = [store.folder(name, version).manifest for version in store.versions(name)]
    splits = [split for manifest in manifests for split in manifest.splits.values()]
    if not any(column in split.columns for split in splits):
        known = dict.fromkeys(each for split in splits for each in split.columns)
        raise NotFound(f"--column {column!r:.80}: {name} has the columns {', '.join(known)}")
    if column == LABEL:
        raise InvalidInput(f"--column {LABEL}: samples are selected by it, so it has to stay")
    if any(split.columns.keys() == {column} for split in splits):
        raise InvalidInput(f"--column {column} is all that a split has: remove {name} as a whole")


def remove_column(store: Store, name: str, column: str, report: Report) -> None:
    """Put a version without the column in the place of each that has it."""
    check_removable(store, name, column)
    before = store.versions(name)
    with store.workspace() as scratch:
        after, built, previous = list[Version](), {}, None
        for version in before:
            folder = store.folder(name, version)
            if (manifest := folder.manifest).entries(column):
                writer = DatasetWriter(scratch / version.folder)
                manifest = derive(_ready(store, folder, version, report), writer, [column])
                built[(version := store.new_version(manifest)).folder] = writer.folder
            # A version that only added this column is now the same as the one before it.
            content = manifest.class_names, set(map(folder.place_of, manifest.files()))
            if content == previous:
                built.pop(version.folder, None)
            else:
                after.append(version)
            previous = content
        store.replace_versions(name, before, after, built, scratch)


def remove_old_versions(store: Store, name: str, report: Report) -> None:
    if len(before := store.versions(name)) > 1:  # the others may be the only whole copy
        verify_version(store, name, before[-1], set(), report)
    with store.workspace() as scratch:
        store.replace_versions(name, before, before[-1:], {}, scratch)


def _ready(store: Store, folder: VersionFolder, version: Version, report: Report) -> VersionFolder:
    if not folder.is_ready:
        adopt(store, folder, report)
    return store.folder(folder.name, version)
