"""A source as its flags say to read it, with its doubts raised and its notes gathered."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from batchwell.errors import InvalidInput
from batchwell_service.ingest.columns.mask_names import read_mask_names
from batchwell_service.ingest.discovery import discover
from batchwell_service.ingest.oddities import Labels, Tally, check_labels, check_official_counts
from batchwell_service.ingest.published import CATALOGUE, canonical
from batchwell_service.ingest.source import unused_files
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.flags import Flags, parse_column, parse_splits
from batchwell_service.ingest.source.relabelling import (
    with_classes_of,
    with_classes_renamed,
    without_labels,
)
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.store.store import Store


@dataclass(frozen=True)
class Reading:
    """Contents that have yet to be streamed, and where they are from."""

    contents: Contents
    tree: FileTree
    files: list[str]
    mask_names: list[str]

    def class_names(self, tally: Tally) -> list[str]:
        """Return the names, after the contents have been tallied. An id may stand for one."""
        if tally.highest_label < 0:
            return self.mask_names
        names = list(map(as_text, self.contents.class_names))
        entry = CATALOGUE.get(self.tree.name)
        if entry and entry.class_names and names == list(map(str, range(len(names)))):
            names = list(entry.class_names)
        return [*names, *map(str, range(len(names), tally.highest_label + 1))]

    def provenance(self) -> dict[str, Any]:
        flags = self.tree.flags
        facts = {
            "labels": unused_files.first_few(self.contents.labelled_by),
            "paired": "; ".join(self.contents.paired),
            "classes_from": flags.classes_from,
            "renamed": ", ".join(flags.rename_class),
            "excluded": ", ".join(flags.exclude),
        }
        return {key: as_text(value) for key, value in facts.items() if value}

    def notes(self, tally: Tally) -> list[str]:
        """Raise any doubt about the tallied contents, and return the notes."""
        return [
            *self.contents.notes,
            *self.check(tally.labels),
            *unused_files.notes_on_unused(self.tree, self.files, self.contents.layout),
            *tally.notes(),
        ]

    def check(self, labels: Labels) -> list[str]:
        if not labels:
            return []
        contents, flags = self.contents, self.tree.flags
        for split in sorted(set(flags.unlabelled_splits) - labels.keys()):
            raise InvalidInput(f"--unlabelled {split}: the splits are {', '.join(labels)}")
        bare = {split for split, counts in labels.items() if max(counts) < 0}
        if self.mask_names and labels.keys() - bare:
            raise InvalidInput(
                "--mask-names: a dataset has one list of class names, and this one's is for its "
                "labels: leave the flag out, or leave the labels out with --class-depth 0"
            )
        settled = bare if flags.unlabelled else flags.unlabelled_splits
        unused_files.check_no_table_is_lost(self.tree, labels.keys(), bare.difference(settled))
        return [
            *check_labels(labels, contents, flags),
            *check_official_counts(self.tree.name, labels, contents.class_names),
        ]


def read_source(
    store: Store,
    name: str,
    path: Path,
    scratch: Path,
    splits: Sequence[str] = (),
    columns: Sequence[str] = (),
    **others: Any,
) -> Reading:
    """`splits` and `columns` have those flags as typed, and `others` are fields of `Flags`."""
    flags = Flags(*parse_splits(splits, path), [parse_column(c, path) for c in columns], **others)
    other_classes = _classes_of(store, flags.classes_from) if flags.classes_from else None
    mask_names = read_mask_names(flags.mask_names) if flags.mask_names else []
    contents, tree, files = discover(name, path, scratch, flags)
    if flags.label_column and not contents.labelled_by and not flags.unlabelled:
        raise InvalidInput(
            f"--label-column {flags.label_column}: as {contents.layout}, the source has no such "
            "column: leave it out, or name a table with --labels"
        )
    if flags.image_column and not contents.image_column:
        raise InvalidInput(
            f"--image-column {flags.image_column}: as {contents.layout}, the source has no such "
            "choice: leave it out"
        )
    unused_files.check_no_image_is_lost(tree, contents.layout)
    unused_files.check_no_archive_is_lost(tree, files, contents.layout == "image folders")
    samples = [file for file in tree.images if file in tree.used and file not in tree.partners]
    unsaid = flags.class_depth is None and not contents.labelled_by
    unused_files.check_no_mask_is_an_image(samples, any_ending=unsaid)
    if flags.unlabelled or flags.unlabelled_splits:
        contents = without_labels(contents, None if flags.unlabelled else flags.unlabelled_splits)
    if flags.rename_class:
        contents = with_classes_renamed(contents, flags.rename_class)
    if flags.classes_from and other_classes:
        contents = with_classes_of(contents, other_classes, flags.classes_from)
    reading, labels = (
        Reading(contents, tree, files, mask_names),
        defaultdict[str, Counter[int]](Counter),
    )
    for (split, label), count in (contents.label_counts or {}).items():
        labels[split][label] = count
    reading.check(labels)  # before any decoding
    return reading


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
