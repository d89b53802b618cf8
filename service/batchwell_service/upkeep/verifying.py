"""`batchwell verify`: checks every byte of each version of a dataset."""

from collections import deque

from batchwell.errors import Busy, DatasetUnavailable
from batchwell_service.store.columns.packed import KEPT
from batchwell_service.store.damage import naming_damage
from batchwell_service.store.folder import VersionFolder
from batchwell_service.store.manifest import Version
from batchwell_service.store.store import Store
from batchwell_service.system.progress import Report
from batchwell_service.upkeep.adoption import adopt
from batchwell_service.upkeep.reading import Progress, images_of, sums_of


def verify_versions(store: Store, name: str, report: Report) -> list[str | DatasetUnavailable]:
    """Return the error for each damaged version of a name, and a line for each other one."""
    try:
        versions = store.versions(name)
    except DatasetUnavailable as damage:
        return [damage]
    findings: list[str | DatasetUnavailable] = []
    whole: set[str] = set()  # the files that were read, which several versions may share
    for version in versions:
        try:
            if (folder := store.folder(name, version)).is_ready:
                _verify(folder, whole, report)
            else:
                adopt(store, folder, report)
            findings.append(f"{version.fingerprint} is whole")
        except (DatasetUnavailable, Busy) as damage:
            later = [each for each in versions if each.fingerprint == version.fingerprint][-1]
            mended = f"{version.folder} is damaged, and {later.folder} is served in its place"
            is_mended = _stands_in(store, name, later, version)
            findings.append(mended if is_mended else DatasetUnavailable(str(damage)))
    return findings


def _verify(folder: VersionFolder, whole: set[str], report: Report) -> None:
    with naming_damage(folder.name):
        progress = Progress(folder, report)
        sums_of(folder, progress, whole)
        for name, split in folder.manifest.splits.items():
            for entry in split.columns.values():
                kept = entry.files.get(KEPT)
                if kept and (place := str(folder.place_of(kept))) not in whole:
                    deque(images_of(folder, name, entry, progress), 0)
                    whole.add(place)


def _stands_in(store: Store, name: str, later: Version, damaged: Version) -> bool:
    """Whether a later version has all of a damaged one's columns, in files of its own."""
    if later == damaged or {damaged.folder, *damaged.uses} & {*later.uses}:
        return False
    try:
        old, new = (store.folder(name, each).manifest for each in (damaged, later))
    except DatasetUnavailable:  # so it is never chosen
        return True
    pairs = ((split, column) for split, each in old.splits.items() for column in each.columns)
    is_old_format = old.format_version < new.format_version
    return is_old_format or all(old.hash_of(*pair) == new.hash_of(*pair) for pair in pairs)
