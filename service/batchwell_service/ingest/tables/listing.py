"""What one table says of which images."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat
from pathlib import Path

from batchwell_service.ingest.source.split_names import (
    as_split,
    split_named,
    split_within,
    words_of,
)
from batchwell_service.ingest.source.tree import folder_of, name_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables import roles
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.text_table import read_table


@dataclass
class Listing:
    """A table's rows that name an image of the source."""

    file: str
    images: list[str]
    labels: list[str | None] | None = None
    splits: list[str | None] | None = None
    column: str = ""  # which has the labels
    is_guess: bool = False  # nothing says that the column has labels, and folders know better
    names_of_ids: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def read_listing(
    file: str, path: Path, index: ImageIndex, label_column: str | None, asked_for: bool
) -> Listing | None:
    """Return None if it names no image, or was merely found and says nothing of them."""
    if (table := read_table(path, index)) is None:
        return None
    scope, keys, notes = index.scope_of(file), table.columns[table.key], list[str]()
    own_split = split_within(name_of(file))
    if scope != folder_of(file):
        own_split = own_split or split_named(name_of(folder_of(file)[:-1]))
    split_column = roles.find_splits(file, table, notes)
    if table.spaced and not table.headings and not label_column:
        table = roles.with_whole_names(file, table, split_column, notes)
    label, is_guess = roles.find_labels(file, table, split_column, label_column, asked_for)
    others = [n for n in range(len(table.columns)) if n not in (table.key, split_column)]
    if label is None:
        if not (own_split or split_column is not None) or (
            "label" in "".join(words_of(name_of(file))) and not others
        ):
            if asked_for:
                raise roles.which_column(file, table, others)
            return None
        if any(not roles.is_row_numbers(table.columns[n], start=None) for n in others):
            notes.append(str(roles.which_column(file, table, others)))
    labels = None if label is None else roles.labels_in(file, table, label)
    unnamed = asked_for and not (table.headings or label_column) and len(keys) > 2
    if unnamed and label is not None and roles.is_row_numbers(table.columns[label], start=1):
        notes.append(
            f"{file}'s labels count its rows, so each image has a class of its own: give a table "
            "of file,label instead"
        )
    splits: list[str | None] = [own_split] * len(keys)
    if split_column is not None:
        named = {cell: as_split(cell) or own_split for cell in set(table.columns[split_column])}
        splits = [named[cell] for cell in table.columns[split_column]]
    found = list(map(index.find, keys, repeat(scope), splits, labels or repeat(None)))
    first = next(filter(None, found), "")
    in_doubt = not asked_for and not own_split and _could_list_classes(keys, labels)
    if in_doubt and len(keys) < index.count_like(first, scope):
        return None
    if not all(found):
        absent = [key for key, image in zip(keys, found, strict=True) if not image]
        notes.append(
            f"{len(absent):,} row(s) of {file} name no image, or several, such as "
            f"{first_few([key[:80] for key in absent[:3]])}: add the images, or give their paths"
        )
    listing = Listing(file, list(filter(None, found)), is_guess=is_guess, notes=notes)
    if any(splits):
        listing.splits = list(compress(splits, found))
    if labels and label is not None and any(labels):
        listing.labels = list(compress(labels, found))
        listing.column = roles.heading_of(table, label)
        listing.names_of_ids = roles.names_of_ids(table, labels, [n for n in others if n != label])
    return listing


def _could_list_classes(keys: Sequence[str], labels: list[str | None] | None) -> bool:
    """`0 cat` and `1 dog` name classes, even if among the images there are 0.png and 1.png."""
    return all(map(str.isdigit, keys)) and (labels is None or len(set(labels)) == len(labels))
