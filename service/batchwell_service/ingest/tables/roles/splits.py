"""Which column of a table has the splits."""

from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.split_names import are_splits, as_split, split_named
from batchwell_service.ingest.tables.roles.contents import FEW_ROWS, NO_VALUE, sampled
from batchwell_service.ingest.tables.roles.labels import Labels
from batchwell_service.ingest.tables.table import Column, Table

_MOST_SPLITS = 8
_SHORT_FOR_TRAIN, _SHORT_FOR_OTHERS = {"tr", "trn"}, {"te", "ts", "tst", "va", "vl", "val"}


def find_splits(table: Table, others: list[int], flags: Flags) -> int | None:
    def has_splits(number: int) -> bool:
        heading = table.heading(number)
        if headings.label_heading([heading]) or len(sampled(table, number)) > FEW_ROWS:
            return False
        values = set(_by_name(table, number).values) - NO_VALUE
        return are_splits(values) or (
            headings.says_split(heading) and any(map(split_named, values))
        )

    labels = {table.named(flags.label_column), table.named(table.own_label)}
    found = [n for n in others if n not in labels and has_splits(n)]
    return max(found, key=lambda n: headings.says_split(table.heading(n)), default=None)


def splits_in(table: Table, number: int, otherwise: str) -> Column:
    return _by_name(table, number).map(lambda c: otherwise if c in NO_VALUE else as_split(c))


def unread_splits(table: Table, others: list[int], labels: Labels) -> list[int]:
    """Return the columns that are about splits and do not name them. `test_loss` is not."""
    about = {n for n in others if headings.is_about_splits(table.heading(n))}
    about |= {n for n in others if _are_short_for_splits(sampled(table, n))}
    about -= {*labels.numbers}
    has_few = {n for n in about if len(sampled(table, n)) <= _MOST_SPLITS}
    return [n for n in sorted(about) if n in has_few or headings.says_split(table.heading(n))]


def _are_short_for_splits(cells: list[str]) -> bool:
    short = {cell.lower() for cell in cells}
    return bool(short & _SHORT_FOR_TRAIN) and short <= _SHORT_FOR_TRAIN | _SHORT_FOR_OTHERS


def _by_name(table: Table, number: int) -> Column:
    names = {str(n): name for n, name in enumerate(table.class_names(number))}
    return table.column(number).translate(names)
