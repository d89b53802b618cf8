"""Columns of 0 and 1, which are a table's attributes or its one-hot classes."""

from collections.abc import Sequence

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import as_id
from batchwell_service.ingest.tables.roles.contents import sampled
from batchwell_service.ingest.tables.table import Table

_NO_CLASS = ("", "unnamed0", "fold", "kfold", "split")
_BITS = {"": 0, "false": 0, "true": 1}


def _bit(cell: str) -> int | None:
    return _BITS.get(cell.lower(), as_id(cell))


def ones_in(table: Table, numbers: Sequence[int]) -> NDArray:
    return np.stack([table.column(n).where(lambda cell: _bit(cell) == 1) for n in numbers], axis=1)


def bits_in(table: Table, numbers: Sequence[int]) -> NDArray | None:
    """Return None unless all say "no" in one way. Beside 0, a blank or -1 means "not known"."""
    cells = {cell for n in numbers for cell in table.column(n).values}
    ways = {cell and _bit(cell) for cell in cells} - {1}
    return ones_in(table, numbers).view(np.uint8) if ways in ({""}, {0}, {-1}, set()) else None


def binary_columns(table: Table, others: list[int]) -> list[int]:
    """Return the columns of 0 and 1, or of -1 and 1, other than folds."""
    named = [n for n in others if headings.plain(table.heading(n)) not in _NO_CLASS]

    def holding(bits: set[int]) -> list[int]:
        likely = (n for n in named if set(map(_bit, sampled(table, n))) <= bits)
        return [n for n in likely if set(map(_bit, table.column(n).values)) <= bits]

    return max(holding({0, 1}), holding({-1, 1}), key=len)


def is_one_of_many(table: Table, number: int, others: list[int]) -> bool:
    """A class of a one-hot table may be named `label`, beside `bottle` and `cap`."""
    binary = binary_columns(table, others) if len(others) > 2 else []
    ones = ones_in(table, binary) if number in binary and len(binary) > 2 else None
    return ones is not None and bool((ones.sum(axis=1) == 1).all() and ones.any(axis=0).all())
