"""What one table says of which images."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.split_names import split_named, split_within
from batchwell_service.ingest.source.tree import folder_of, is_image, name_of
from batchwell_service.ingest.tables.dialect import SPACES
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.roles.contents import is_prose
from batchwell_service.ingest.tables.roles.key import find_key
from batchwell_service.ingest.tables.roles.labels import Labels, find_labels, is_named_for_labels
from batchwell_service.ingest.tables.roles.splits import find_splits, splits_in, unread_splits
from batchwell_service.ingest.tables.table import Column, Table


@dataclass
class Listing:
    """A table, and the image that each of its rows names."""

    file: str
    table: pa.Table  # with all its columns
    key: int  # the column that names the images
    images: NDArray  # for each row, a place in the tree's images, or -1
    labels: Labels = field(default_factory=Labels)
    splits: Column | None = None
    split_doubt: str = ""  # why there are none, although a column is about them
    source: Table | None = None  # from which `table` is
    kept: dict[int, str] = field(default_factory=dict)  # the names of the columns to store
    has_attributes: bool = False

    @property
    def found(self) -> NDArray:
        return np.asarray(self.images[self.images >= 0])

    @property
    def is_used(self) -> bool:
        return bool(self.labels.cells or self.splits or self.has_attributes)

    def keep_all_but(self, numbers: Collection[int]) -> None:
        self.kept = {number: name for number, name in self.kept.items() if number not in numbers}


def as_listing(file: str, table: Table, index: ImageIndex, flags: Flags) -> Listing | None:
    """Return None for a table that is not about these images."""
    if not (table.cells.num_rows and table.cells.num_columns):
        return None
    key = table.named(flags.image_column)
    key = find_key(table, index) if key is None else key
    names, scope = table.text(key), index.scope_of(file)
    own_split = split_within(name_of(file))
    if scope != folder_of(file):
        own_split = own_split or split_named(name_of(folder_of(file)[:-1]))
    others = [n for n in table.numbers if n != key]
    splits, no_labels = (Column.all_of(text, len(names)) for text in (own_split or "", ""))
    if (split_column := find_splits(table, others, flags)) is not None:
        splits = splits_in(table, split_column, own_split or "")
        others.remove(split_column)
    # A first search, without labels, spares a table about something else the checks of its labels.
    images = index.find(names, scope, splits, no_labels)
    if not (images >= 0).any() and not index.known(names[:100].to_pylist()):
        return None
    if not flags.labels and not _is_about_images(file, table, key, others, images, index):
        return None
    listing = Listing(file, table.cells, key, images, source=table)
    listing.labels = find_labels(file, table, others, flags)
    if table.cells.num_columns == 1 and is_named_for_labels(file) and not own_split:
        doubt = f"{file} has only the images' names: add labels, or {TAKE_THE_IMAGES_ALONE}"
        listing.labels = Labels(doubt=doubt)
    if flags.class_depth is not None and not flags.labels:
        listing.labels = Labels(numbers=listing.labels.numbers)
    listing.kept = _names_to_keep(file, table, others)
    if flags.gives_splits and split_column is not None and table.heading(split_column):
        listing.kept[split_column] = table.heading(split_column)
    if listing.labels.cells and len(lost := np.flatnonzero(images < 0)):
        labels = listing.labels.cells.take(lost)
        images[lost] = index.find(names.take(lost), scope, splits.take(lost), labels)
    if flags.gives_splits:
        return listing
    if any(splits.values):
        listing.splits = splits
    unread = [*map(table.heading, unread_splits(table, others, listing.labels))]
    if unread and split_column is None:
        listing.split_doubt = (
            f"{file}'s column {unread[0]} does not hold the names of splits: write train, val or "
            "test there, or put all images into one split with --split train"
        )
    return listing


def _names_to_keep(file: str, table: Table, others: list[int]) -> dict[int, str]:
    """A column without a heading is not kept, unless the file's name says that it has captions."""
    if table.headings:
        row_numbers = ("", "Unnamed: 0", "__index_level_0__")  # as pandas heads them
        named = {n: table.heading(n) for n in others if table.heading(n) not in row_numbers}
        return named | {n: f"column_{n + 1}" for n in others if n not in named and _says(table, n)}
    are_captions = is_prose(name_of(file)) and len(others) == 1 and table.mark != SPACES
    return dict.fromkeys(others if are_captions else (), "caption")


def _says(table: Table, number: int) -> bool:
    """Whether a column holds more than blanks and row numbers."""
    return not pc.all(pc.match_substring_regex(table.text(number), r"^\d*$")).as_py()


def _is_about_images(
    file: str, table: Table, key: int, others: list[int], images: NDArray, index: ImageIndex
) -> bool:
    """Any text may hold an image's name by chance, above all if the images are numbered."""
    names, found = table.text(key), images[images >= 0]
    if any(map(is_image, names[:1].to_pylist())):
        return True
    if pc.all(pc.ascii_is_decimal(names)).as_py():
        if not others and not table.headings and is_named_for_labels(file):
            return False  # a label in each line
        # `0 cat` and `1 dog` name classes, even if among the images there are 0.png and 1.png.
        distinct = all(len(table.column(n).values) == len(names) for n in others[:1])
        if len(found) and distinct and not split_within(name_of(file)):
            return len(names) >= index.count_like(found[0], index.scope_of(file))
    is_said = is_named_for_labels(file) or split_within(name_of(file))
    return bool(
        is_said or any(map(headings.is_known, table.headings)) or 2 * len(found) > len(names)
    )
