"""A source as its flags say to read it, and all that there is to say about it afterwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchwell.errors import InvalidInput
from batchwell_service.ingest.discovery import discover
from batchwell_service.ingest.oddities import Tally, doubts, several_in_one, unofficial_counts
from batchwell_service.ingest.published import CATALOGUE, canonical
from batchwell_service.ingest.source.classes import with_classes_of, without_labels
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.flags import Flags, parse_splits
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import first_few, left_out
from batchwell_service.store.store import Store


@dataclass(frozen=True)
class Reading:
    """Contents that have yet to be streamed, and where they are from."""

    contents: Contents
    tree: FileTree
    files: list[str]

    def class_names(self, tally: Tally) -> list[str]:
        """Return the names, after the contents have been tallied. An id may stand for one."""
        if tally.highest_label < 0:
            return []
        names = list(map(as_text, self.contents.class_names))
        entry = CATALOGUE.get(self.tree.name)
        if entry and entry.class_names and names == list(map(str, range(len(names)))):
            names = list(entry.class_names)
        return [*names, *map(str, range(len(names), tally.highest_label + 1))]

    def provenance(self) -> dict[str, Any]:
        labels = first_few(self.contents.labelled_by)
        facts = {"labels": labels, "classes_from": self.tree.flags.classes_from}
        return {key: as_text(value) for key, value in facts.items() if value}

    def notes(self, tally: Tally) -> list[str]:
        """Return the notes, after the contents have been tallied."""
        return [
            *self.contents.notes,
            *left_out(self.tree, self.files, self.contents.layout),
            *doubts(tally, self.contents.class_names, self.contents.layout == "image folders"),
            *several_in_one(self.contents.class_names if self.contents.labelled_by else ()),
            *unofficial_counts(self.tree.name, tally.counts),
        ]


def read_source(
    store: Store, name: str, path: Path, scratch: Path, splits: Sequence[str] = (), **others: Any
) -> Reading:
    """`splits` has each `--split` as it was typed, and `others` are fields of `Flags`."""
    flags = Flags(*parse_splits(splits, path), **others)
    other_classes = _classes_of(store, flags.classes_from) if flags.classes_from else None
    contents, tree, files = discover(name, path, scratch, flags)
    if flags.label_column and not contents.labelled_by and not flags.unlabelled:
        raise InvalidInput(
            f"--label-column {flags.label_column}: as {contents.layout}, the source has no such "
            "column: leave it out, or name a table with --labels"
        )
    if flags.unlabelled:
        contents = without_labels(contents)
    if flags.classes_from and other_classes:
        contents = with_classes_of(contents, other_classes, flags.classes_from)
    return Reading(contents, tree, files)


def as_text(file_name: str) -> str:
    """A file name's bytes need not be UTF-8, and JSON's must."""
    return file_name.encode(errors="replace").decode()


def _classes_of(store: Store, dataset: str) -> list[str]:
    manifest = store.manifest(canonical(dataset))
    if manifest and manifest.class_names:
        return manifest.class_names
    if not manifest and (entry := CATALOGUE.get(canonical(dataset))) and entry.class_names:
        return list(entry.class_names)
    cause = "has no classes" if manifest else "is not in the store"
    raise InvalidInput(f"--classes-from: {dataset!r:.80} {cause}: give one from `batchwell list`")
