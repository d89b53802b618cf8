"""The columns that image files keep from the tables beside them."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from batchwell._core.arrays import NDArray
from batchwell._core.schema import PATH
from batchwell_service.ingest.arrays.attributes import ATTRIBUTES, note_on_attributes
from batchwell_service.ingest.source.contents import Row
from batchwell_service.ingest.source.tree import FileTree, folder_of, is_image
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.cells import cells_of, typed
from batchwell_service.ingest.tables.finding import Tables
from batchwell_service.ingest.tables.listing import Listing
from batchwell_service.ingest.tables.multi_label import Read
from batchwell_service.ingest.tables.table import Table
from batchwell_service.ingest.tables.values import Cells, Field, KeptColumns, partner, path_of

_SLICE = 256  # images, whose cells are converted at once
_FILE_NAME = "_file_name"  # by which Hugging Face's metadata names another image


class _Rows:
    """The rows that some tables, laid end to end, have for each image."""

    def __init__(self, listings: Sequence[Listing], count: int) -> None:
        self.listings = listings
        self.files = first_few([listing.file for listing in listings])
        images = np.concatenate([listing.images for listing in listings])
        self.offsets = np.cumsum([0, *(len(listing.images) for listing in listings)])
        self._order = np.argsort(images, kind="stable")
        self._starts = np.searchsorted(images[self._order], np.arange(count + 1))
        self.counts = np.diff(self._starts)

    def cells(self, reads: Sequence[Read], images: NDArray) -> list[list[Any]]:
        """Return the cells of each image, in the order of their rows."""
        ends = np.cumsum(counts := self.counts[images])
        shifts = np.repeat(self._starts[images] - ends + counts, counts)
        rows = self._order[np.arange(len(shifts)) + shifts]
        parts = np.searchsorted(self.offsets, rows, "right") - 1
        read = {n: iter(reads[n](rows[parts == n] - self.offsets[n])) for n in {*parts.tolist()}}
        cells = [next(read[n]) for n in parts.tolist()]
        return [cells[start:stop] for start, stop in pairwise([0, *ends.tolist()])]


class _Source:
    """One column, from tables that name different images."""

    def __init__(self, name: str, rows: _Rows, reads: Sequence[Read]) -> None:
        self.field, self.rows, self.reads = Field(name, rows.files), rows, reads
        self.has_files: NDArray | None = None  # for each image, in a column of other images

    def values(self, images: NDArray) -> list[Any]:
        """Where the rows of an image differ, its value is the list of theirs."""
        cells = self.rows.cells(self.reads, images)
        return [(each if self._varies else each[0]) if each else None for each in cells]

    @cached_property
    def _varies(self) -> bool:
        def spelled(cell: Any) -> str:
            return repr(cell.tolist() if isinstance(cell, np.ndarray) else cell)

        repeated = _slices(np.flatnonzero(self.rows.counts > 1))
        cells = (each for images in repeated for each in self.rows.cells(self.reads, images))
        return any(len(set(map(spelled, each))) > 1 for each in cells)


class _Attributes(_Source):
    """An image has the labels of all its rows."""

    def values(self, images: NDArray) -> list[Any]:
        cells = self.rows.cells(self.reads, images)
        given = ([bits for bits in each if bits is not None] for each in cells)
        return [np.maximum.reduce(each) if each else None for each in given]


class Beside:
    """Images are given as their places in the tree's."""

    def __init__(self, tree: FileTree, tables: Tables, notes: list[str]) -> None:
        self._tree, self._tables, self._notes = tree, tables, notes
        self._sources: list[_Source] = []
        self._rows: dict[tuple[int, ...], _Rows] = {}
        self._blanks: dict[Field, NDArray] = {}
        self.place_names: dict[str, list[str]] = {}
        self.is_partner = np.zeros(len(tree.images), bool)  # and so no sample
        if found := tables.attributes:
            listings, reads = zip(*found.parts, strict=True)
            self._sources.append(bits := _Attributes(ATTRIBUTES, self._rows_of(listings), reads))
            self._blanks[bits.field] = np.zeros(len(found.names), np.uint8)
            self.place_names[ATTRIBUTES] = found.names
            notes.append(note_on_attributes(bits.rows.files))
        for name, parts in self._columns():
            source = self._source(name, parts)
            while any(each.field == source.field for each in self._sources):  # a heading repeats
                source.field = Field(source.field.name, f"{source.field.origin}, further right,")
            self._sources.append(source)
        for listing in tables.listings:
            self.is_partner[listing.found] = False

    def lacking(self, images: NDArray, splits: NDArray) -> Iterator[tuple[NDArray, str, str]]:
        """Yield which of the images lack what others in their split have, what, and in which table.

        A table for other images, with other columns, gives nulls.
        """
        for rows in self._rows.values():
            has = rows.counts > 0
            expected = np.isin(splits, splits[has[images]])
            others = (each for each in self._tables.listings if each.kept)
            for listing in [each for each in others if not has[each.found].any()]:
                has[listing.found] = True
            yield expected & ~has[images], f"have no row in {rows.files}", rows.listings[0].file
        for source in self._sources:
            if source.has_files is not None:
                has = source.has_files[images]
                cause = f"lack the file that is due in the column {source.field}"
                yield np.isin(splits, splits[has]) & ~has, cause, source.rows.listings[0].file

    def surveyed(self, images: NDArray, splits: Sequence[str]) -> KeptColumns:
        samples = self._samples(images, splits) if self._sources else ()
        return KeptColumns(samples, [PATH], self._notes, self._blanks)

    def rows(self, kept: KeptColumns, images: NDArray, splits: Sequence[str]) -> Iterator[Row]:
        for split, file, cells in self._samples(images, splits):
            yield {PATH: path_of(file), **kept.row(split, file, cells)}

    def _samples(self, images: NDArray, splits: Sequence[str]) -> Iterator[tuple[str, str, Cells]]:
        fields, split_of = [source.field for source in self._sources], iter(splits)
        for part in _slices(images):
            columns = [source.values(part) for source in self._sources]
            for image, *cells in zip(part.tolist(), *columns, strict=True):
                yield (
                    next(split_of),
                    self._tree.images[image],
                    dict(zip(fields, cells, strict=True)),
                )

    def _columns(self) -> Iterator[tuple[str, list[tuple[Listing, Table, int]]]]:
        """Columns of one name are one, unless their tables name the same image."""
        by_name = defaultdict[str, list[tuple[NDArray, list[tuple[Listing, Table, int]]]]](list)
        for listing in self._tables.listings:
            found = listing.found
            for number, name in listing.kept.items():
                assert listing.source
                group = next((each for each in by_name[name] if not each[0][found].any()), None)
                if group is None:
                    by_name[name].append(group := (np.zeros(len(self._tree.images), bool), []))
                group[0][found] = True
                group[1].append((listing, listing.source, number))
        return ((name, parts) for name, groups in by_name.items() for _, parts in groups)

    def _rows_of(self, listings: Sequence[Listing]) -> _Rows:
        if (key := tuple(map(id, listings))) not in self._rows:
            self._rows[key] = _Rows(listings, len(self._tree.images))
        return self._rows[key]

    def _source(self, name: str, parts: list[tuple[Listing, Table, int]]) -> _Source:
        rows = self._rows_of([listing for listing, _, _ in parts])
        if source := self._other_images(name, parts, rows):
            return source
        texts = [table.cells.column(n) for _, table, n in parts if table.mark]
        columns, stays_text = typed(texts, any(table.mark == ";" for _, table, _ in parts))
        if stays_text:
            self._notes.append(
                f"the column {Field(name, rows.files)} is kept as text, since not every cell is a "
                "plain number that 64 bits would give back, such as 7 or -1234.5"
            )
        as_text = iter(columns)

        def reader(table: Table, number: int) -> Read:
            column = next(as_text) if table.mark else table.cells.column(number)
            whole = pa.table([column], ["cells"]).combine_chunks().column(0)  # or each take would
            return lambda rows: cells_of(whole.take(rows), table.cells.field(number))

        return _Source(name, rows, [reader(table, number) for _, table, number in parts])

    def _other_images(
        self, name: str, parts: list[tuple[Listing, Table, int]], rows: _Rows
    ) -> _Source | None:
        """Only an exact path names another image: a mask often has the name of its own image."""
        if not any(map(is_image, parts[0][1].text(parts[0][2], 100).to_pylist())):
            return None
        files = [self._files_in(*part) for part in parts]
        named, own = np.concatenate(files), np.concatenate([each.images for each in rows.listings])
        others = ((named >= 0) & (named != own)).sum()
        if others <= (0 if name.endswith(_FILE_NAME) else len(named) / 2):
            return None
        name, images = name.removesuffix(_FILE_NAME), self._tree.images

        def reader(places: NDArray) -> Read:
            return lambda rows: [
                None if n < 0 else partner(name, images[n], self._tree.location(images[n]))
                for n in places[rows].tolist()
            ]

        source = _Source(name, rows, list(map(reader, files)))
        source.has_files = np.zeros(len(images), bool)
        source.has_files[own[(own >= 0) & (named >= 0)]] = True
        self.is_partner[named[named >= 0]] = True
        return source

    def _files_in(self, listing: Listing, table: Table, number: int) -> NDArray:
        roots = folder_of(listing.file), self._tables.index.scope_of(listing.file)

        def place(cell: str) -> int:
            paths = (posixpath.normpath(root + cell.replace("\\", "/")) for root in roots)
            return next((self._places[path] for path in paths if path in self._places), -1)

        column = table.column(number)
        return np.asarray(np.array(list(map(place, column.values)))[column.codes])

    @cached_property
    def _places(self) -> dict[str, int]:
        return {file: place for place, file in enumerate(self._tree.images)}


def _slices(images: NDArray) -> Iterator[NDArray]:
    return (images[start : start + _SLICE] for start in range(0, len(images), _SLICE))
