"""`batchwell verify`: checks every byte of each version of a dataset."""

import filecmp
from collections import deque

from batchwell.errors import Busy, DatasetUnavailable
from batchwell_service.store.columns.packed import KEPT, LINKS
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
    newest: dict[str, Version | None] = {}  # of each fingerprint, if that is whole
    for version in reversed(versions):
        try:
            verify_version(store, name, version, whole, report)
            findings.append(f"{version.fingerprint} is whole")
            newest.setdefault(version.fingerprint, version)
        except (DatasetUnavailable, Busy) as damage:
            later = newest.setdefault(version.fingerprint, None)
            if later and _stands_in(store, name, later, version):
                findings.append(
                    f"{version.folder} is damaged, and {later.folder} is served in its place"
                )
            else:
                findings.append(DatasetUnavailable(str(damage)))
    return findings[::-1]


def verify_version(
    store: Store, name: str, version: Version, whole: set[str], report: Report
) -> None:
    if (folder := store.folder(name, version)).is_ready:
        _verify(folder, whole, report)
    else:
        adopt(store, folder, report)


def _verify(folder: VersionFolder, whole: set[str], report: Report) -> None:
    with naming_damage(folder.name):
        progress = Progress(folder, report)
        sums_of(folder, progress, whole)
        for name, split in folder.manifest.splits.items():
            for entry in split.columns.values():
                kept = entry.files.get(KEPT) or entry.files.get(LINKS)
                if kept and (place := f"the images of {folder.place_of(kept)}") not in whole:
                    deque(images_of(folder, name, entry, progress), 0)
                    whole.add(place)


def _stands_in(store: Store, name: str, later: Version, damaged: Version) -> bool:
    """Whether a later version, which is whole, has all of a damaged one's columns."""
    new = (folder := store.folder(name, later)).manifest
    try:
        old = store.folder(name, damaged).manifest
    except DatasetUnavailable:  # its files must then tell. Only other columns' names have an @
        places = {place.name: place for place in map(folder.place_of, new.files())}
        return all(
            path.name in places and filecmp.cmp(path, places[path.name], shallow=False)
            for path in folder.path.with_name(damaged.folder).glob("*@*")
        )
    pairs = ((split, column) for split, each in old.splits.items() for column in each.columns)
    is_old_format = old.format_version < new.format_version
    return is_old_format or all(old.hash_of(*pair) == new.hash_of(*pair) for pair in pairs)
