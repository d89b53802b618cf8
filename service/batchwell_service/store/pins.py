"""Which version a request with a fingerprint gets, and from whose files."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from batchwell._core.schema import IMAGE, LABEL, NOT_STORED
from batchwell_service.store.folder import VersionFolder
from batchwell_service.store.manifest import Manifest, SplitEntry, Version


class Needs(NamedTuple):
    """What a request counts on in a version, besides its fingerprint."""

    split: str = "train"
    columns: Sequence[str] = ()
    hashes: Mapping[str, str] = {}
    least_classes: int = 0

    @property
    def stored_columns(self) -> set[str]:
        return {*self.columns, *self.hashes} - {LABEL, *NOT_STORED}

    def has_columns(self, manifest: Manifest) -> bool:
        split = manifest.splits.get(self.split)
        return self.stored_columns <= (split.columns.keys() if split else set())

    def are_met_by(self, folder: VersionFolder) -> bool:
        if not self.has_columns(folder.manifest):
            return False
        if self.hashes.keys() - {LABEL}:
            folder.require_ready()
        manifest = folder.manifest
        return len(manifest.class_names) >= self.least_classes and all(
            manifest.hash_of(self.split, column) == digest for column, digest in self.hashes.items()
        )


def choose(
    versions: Sequence[Version], needs: Needs, open_folder: Callable[[Version], VersionFolder]
) -> VersionFolder | None:
    """Of versions with one fingerprint, return the oldest that has what is needed.

    With hashes, all that have it serve the same, and the newest is the likeliest to be open.
    """
    damage = None
    for version in reversed(versions) if needs.hashes else versions:
        try:
            if needs.are_met_by(folder := open_folder(version)):
                return folder
        except (FileNotFoundError, ValueError) as error:  # a fault that may pass is raised
            damage = error
            if not needs.hashes and needs.stored_columns - {IMAGE}:
                break
    # A later import mends a version, but its other columns may be others.
    if damage and needs.stored_columns - {IMAGE}:
        raise damage
    return None


def overlay(newest: Manifest, chosen: Manifest, needs: Needs) -> tuple[Manifest, set[str]]:
    """Return the manifest to serve, and the columns that only the chosen version has so.

    All else is read from the newest version's files, which may be there to mend an older one's.
    """
    split, splits = needs.split, dict(newest.splits)
    own = {
        column
        for column in needs.stored_columns
        if column not in splits[split].columns
        or newest.hash_of(split, column) != chosen.hash_of(split, column)
    }
    if own:
        entries = {column: chosen.splits[split].columns[column] for column in own}
        splits[split] = SplitEntry(
            count=splits[split].count, columns=splits[split].columns | entries
        )
    elif chosen.hash_of(split, LABEL) == newest.hash_of(split, LABEL):
        return newest, own
    return newest.changed(class_names=chosen.class_names, splits=splits), own
