"""Turns the tables that give an image several labels into its attributes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.attributes import attributes_in
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.tables.listing import Listing
from batchwell_service.ingest.tables.roles.bits import bits_in
from batchwell_service.ingest.tables.roles.contents import unless_missing
from batchwell_service.ingest.tables.roles.labels import Labels
from batchwell_service.ingest.tables.table import Column

Read = Callable[[NDArray], list[Any]]  # gives the cells of some rows of a table


class MultiLabel(NamedTuple):
    """The name of each place, and each table's bits. A row that has no label gives None."""

    names: list[str]
    parts: list[tuple[Listing, Read]]


def take_attributes(listings: Sequence[Listing], flags: Flags) -> MultiLabel | None:
    """Tables with the same headings go together: a small split may have one label in each row."""
    alike, found = defaultdict[frozenset[str], list[Listing]](list), None
    for listing in listings:
        if listing.source and (numbers := listing.labels.numbers):
            alike[frozenset(map(listing.source.name, numbers))].append(listing)
    for headings, group in alike.items():
        if found := (_of_columns if len(headings) > 1 else _of_cells)(group, flags):
            for listing in group:
                listing.labels, listing.has_attributes = Labels(), True
            break
    for listing in listings:
        if listing.labels.fault:
            raise InvalidInput(listing.labels.fault)
    return found


def _of_columns(group: list[Listing], flags: Flags) -> MultiLabel | None:
    tables = [(each.source, each.labels.numbers) for each in group if each.source]
    names = list(map(tables[0][0].heading, tables[0][1]))
    bits = []
    for table, numbers in tables:
        by_name = {table.name(n): n for n in numbers}
        ordered = [by_name[tables[0][0].name(n)] for n in tables[0][1]]
        if (matrix := bits_in(table, ordered)) is None:
            return None
        bits.append(matrix)
    if not (flags.unlabelled or any((matrix.sum(axis=1) > 1).any() for matrix in bits)):
        return None
    for listing in group:
        listing.keep_all_but(listing.labels.numbers)

    def reader(matrix: NDArray) -> Read:
        return lambda rows: list(matrix[rows])

    return MultiLabel(names, list(zip(group, map(reader, bits), strict=True)))


def _of_cells(group: list[Listing], flags: Flags) -> MultiLabel | None:
    tables = [(each.source, each.labels.numbers[0]) for each in group if each.source]
    declared = {tuple(table.class_names(n)) for table, n in tables}
    if len(declared) > 1 or any(table.cells.column(n).null_count for table, n in tables):
        return None  # a null may mean that the labels are not known
    columns = [table.column(n).map(unless_missing) for table, n in tables]
    cells = (cell for column in columns for cell in column.values)
    in_rows = flags.unlabelled and any(map(_differ_by_row, group, columns))
    if not (attributes := attributes_in(cells, flags.unlabelled, declared.pop(), in_rows)):
        return None
    for listing in group if attributes.is_certain else ():
        listing.keep_all_but(listing.labels.numbers)

    def reader(column: Column) -> Read:
        def read(rows: NDArray) -> list[Any]:
            cells = map(column.values.__getitem__, column.codes[rows].tolist())
            return [attributes.of(cell) if cell else None for cell in cells]

        return read

    return MultiLabel(attributes.names, list(zip(group, map(reader, columns), strict=True)))


def _differ_by_row(listing: Listing, column: Column) -> bool:
    pairs = listing.found * len(column.values) + column.codes[listing.images >= 0]
    return len(np.unique(pairs)) > len(np.unique(listing.found))
