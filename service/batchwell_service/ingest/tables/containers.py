"""The splits and labels of files that hold their own images. Their columns are read as a CSV's."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from batchwell._core.schema import PATH
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.attributes import ATTRIBUTES, note_on_attributes
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.listing import Listing
from batchwell_service.ingest.tables.numbering import Group, number_classes, settle_labels
from batchwell_service.ingest.tables.roles.labels import IF_NA, Labels, find_labels
from batchwell_service.ingest.tables.roles.splits import find_splits, splits_in, unread_splits
from batchwell_service.ingest.tables.table import Column, Table
from batchwell_service.ingest.tables.values import Cells, Field, KeptColumns

_ATTRIBUTES = Field(ATTRIBUTES, "the labels")


class Shard(NamedTuple):
    """A file's columns, without the images."""

    split: str | None  # which its path names
    cells: pa.Table  # as text


# Takes a file, the rows to read, and whether with images. Yields each one's name, cells and image.
Reader = Callable[[str, list[int], bool], Iterable[tuple[str, Cells, Any]]]


class Samples:
    """A row's verdict is its split and label, or None if it is left out."""

    def __init__(
        self, tree: FileTree, shards: Mapping[str, Shard], flags: Flags, label: str = ""
    ) -> None:
        """`label` is the column that the format itself makes the labels."""
        alike = defaultdict[tuple[str, str | None, str], list[str]](list)
        for file, (named, cells) in shards.items():
            alike[tree.split_of(file, named), named, str(Table(cells, []).class_lists)].append(file)
        listings, self._spans = list[Listing](), dict[str, tuple[Listing, range]]()
        for (split, named, _), files in alike.items():
            cells = pa.concat_tables([shards[f].cells for f in files], promote_options="default")
            table, stop = Table(cells, cells.column_names, own_label=label), 0
            listings.append(_as_listing(files[0], table, split, named, flags))
            for file in files:
                rows = range(stop, stop := stop + shards[file].cells.num_rows)
                self._spans[file] = listings[-1], rows
        self._flags, self.notes = flags, list[str]()
        self._attributes = settle_labels(listings, flags)
        self.labelled_by = sorted({each.labels.column for each in listings if each.labels.cells})
        if len(self.labelled_by) > 1:
            raise InvalidInput(
                f"the files have their labels in different columns, {first_few(self.labelled_by)}: "
                "choose one with --label-column NAME"
            )
        if self._attributes:
            self.notes.append(note_on_attributes(self._attributes.parts[0][0].file))
        used = [each for each in listings if each.labels.cells or each.has_attributes]
        self.has_labels = bool(used)
        harmless = {name for each in used for name in each.table.column_names}
        for labels in (each.labels for each in listings):
            if labels.doubt and not (labels.candidates and labels.candidates <= harmless):
                raise InvalidInput(labels.doubt)
        self.taken = {  # the columns that are not kept as well
            name
            for each in listings
            for number, name in enumerate(each.table.column_names)
            if number not in each.kept
        }
        self._number(listings, shards)

    def _number(self, listings: Sequence[Listing], order: Iterable[str]) -> None:
        groups = {}
        for each in listings:
            blank = Column.all_of("", len(each.images))
            columns = [each.splits or blank, blank, each.labels.cells or blank]
            kinds, kind_of_row = Column.combinations(columns)
            groups[each.file] = [Group(*kind) for kind in kinds], kind_of_row
        every = [group for found, _ in groups.values() for group in found]
        labelling = [each for each in listings if each.labels.cells]
        ids, self._class_names = number_classes(every, labelling, self._flags, self.notes)
        labelled = {g.split for g in every if g.label} - {*self._flags.unlabelled_splits}
        of_group = {g: (g.split, ids[g]) for g in every if g.label or g.split not in labelled}
        self.verdicts: dict[str, list[tuple[str, int] | None]] = {}
        for file in order:
            listing, rows = self._spans[file]
            found, kind_of_row = groups[listing.file]
            of_kind = [of_group.get(group) for group in found]
            self.verdicts[file] = [of_kind[n] for n in kind_of_row[rows].tolist()]

    def check_labelled(self, name_of: Callable[[str, int], str]) -> None:
        """`name_of` takes a file and a row."""
        bare = [(f, n) for f, found in self.verdicts.items() for n, v in enumerate(found) if not v]
        if not bare:
            return
        cause = f"{len(bare):,} sample(s) with no label, such as {name_of(*bare[0])}"
        if not self._flags.skip_bad:
            raise InvalidInput(
                f"{self.labelled_by[0]} leaves {cause}: leave them out with --skip-bad, name "
                f"another column with --label-column, or {TAKE_THE_IMAGES_ALONE}. {IF_NA}"
            )
        self.notes.append(f"left out {cause}")

    def _bits(self, file: str, rows: list[int]) -> Iterable[Cells]:
        listing, span = self._spans[file]
        for each, read in self._attributes.parts if self._attributes else ():
            if each is listing and self._attributes:
                zeros = np.zeros(len(self._attributes.names), np.uint8)
                found = read(np.array(rows, int) + span.start)
                return ({_ATTRIBUTES: zeros if bits is None else bits} for bits in found)
        return repeat({}, len(rows))

    def contents(self, layout: str, read: Reader, has_paths: bool = True) -> Contents:
        """An image that `read` yields is its path, and its bytes."""

        def every(with_images: bool) -> Iterator[tuple[str, str, Cells, int, Any]]:
            for file, verdicts in self.verdicts.items():
                rows = [n for n, verdict in enumerate(verdicts) if verdict]
                parts = (
                    filter(None, verdicts),
                    self._bits(file, rows),
                    read(file, rows, with_images),
                )
                for (split, label), bits, (name, cells, image) in zip(*parts, strict=True):
                    yield split, name, {**bits, **cells}, label, image

        def images() -> Iterator[Encoded]:
            for split, name, cells, label, (path, data) in every(with_images=True):
                row = {**({PATH: path} if has_paths else {}), **kept.row(split, name, cells)}
                yield Encoded(split, name, label, data, row)

        kept = KeptColumns((each[:3] for each in every(False)), [PATH] * has_paths, self.notes)
        counts = Counter(each for found in self.verdicts.values() for each in found if each)
        asked = self._flags.label_column if self._attributes else None
        return Contents(
            layout,
            images=images,
            count=counts.total(),
            class_names=self._class_names,
            notes=self.notes,
            labelled_by=[asked] if asked else self.labelled_by,
            image_column=self._flags.image_column,
            label_counts=counts,
            place_names={ATTRIBUTES: self._attributes.names} if self._attributes else {},
        )


def _as_listing(file: str, table: Table, split: str, named: str | None, flags: Flags) -> Listing:
    others, rows = list(table.numbers), table.cells.num_rows
    listing = Listing(file, table.cells, -1, np.arange(rows), source=table)
    listing.splits, listing.kept = Column.all_of(split, rows), dict(enumerate(table.headings))
    column = find_splits(table, others, flags)
    others = [n for n in others if n != column]
    labels = find_labels(file, table, others, flags)
    listing.labels = Labels(numbers=labels.numbers) if flags.unlabelled else labels
    if flags.gives_splits:
        return listing
    if column is not None:
        listing.splits = splits_in(table, column, "")
        listing.keep_all_but([column])
        # `datasets` calls any data train that has no other name.
        if all(found := listing.splits.values) and (named in (None, "train") or found == [named]):
            return listing
    else:
        unread = unread_splits(table, others, labels)
        column = next((n for n in unread if not named or table.column(n).values[1:]), None)
    if column is not None:
        raise InvalidInput(
            f"{file} would be {split}, but its column {table.heading(column)} holds "
            f"{first_few(list(map(repr, sorted(table.column(column).values))), 4):.200}: write "
            "train, val or test in each row of a file that is not named for a split, or pass over "
            "the column with --split NAME or --split NAME=SUBPATH"
        )
    return listing
