"""What a column's heading and cells show that it could hold."""

import re
from collections.abc import Collection

import pyarrow.compute as pc

from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import are_sentences, as_id
from batchwell_service.ingest.source.split_names import words_of
from batchwell_service.ingest.source.tree import is_image
from batchwell_service.ingest.tables.table import Column, Table

hints_at_classes = re.compile("label|class|categ|species", re.IGNORECASE).search
NO_VALUE = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
FRACTION = re.compile(r"-?\d*[.,]\d+(e[-+]?\d+)?|-\d+|-?\de-\d+", re.IGNORECASE).fullmatch
_PROSE = {"caption", "captions", "text", "prompt", "prompts", "description", "descriptions"}
_SAMPLE = 2000  # rows, which show what kind of column it is
FEW_ROWS = 20  # so few may well each have a label of their own


def sampled(table: Table, number: int) -> list[str]:
    return list(pc.unique(table.text(number, _SAMPLE)).to_pylist())


def is_number(cell: str) -> bool:
    return as_id(cell) is not None or FRACTION(cell) is not None


def unless_missing(cell: str) -> str:
    return "" if cell in NO_VALUE else cell


def is_prose(name: str) -> bool:
    return not _PROSE.isdisjoint(words_of(name))


def is_other_text(heading: str) -> bool:
    """Whether text under a heading can give no labels or splits, as captions and hashes cannot."""
    may = headings.could_name_labels(heading) or headings.is_about_splits(heading)
    return is_prose(heading) or not (may or headings.says_id(heading) or "tag" in heading.lower())


def _are_measurements(cells: Collection[str]) -> bool:
    """Whether distinct cells are numbers or lists of them, and most are not class ids."""
    numbers = {part for cell in cells for part in re.split(r"[][\s]+|, ", cell)} - NO_VALUE
    fractions = sum(as_id(each) is None for each in numbers)
    return 2 * fractions > len(numbers) and all(map(is_number, numbers))


def is_target(table: Table, number: int) -> bool:
    """A column named `label` or `target` may hold what a regression predicts, or masks."""
    cells = [cell for cell in sampled(table, number) if cell]
    is_class = re.search("cla?ss?|categ", table.heading(number), re.IGNORECASE)
    are_masks = bool(cells) and all(map(is_image, cells))
    return are_masks or (_are_measurements(cells) and not is_class)


def could_be_labels(table: Table, number: int) -> bool:
    heading = table.heading(number)
    if headings.says_id(heading):  # which may be a whale's, and so its class
        return len(table.column(number).values) < int(table.cells.num_rows)
    is_likely = headings.plain(heading) in ("tag", "tags") or headings.could_name_labels(heading)
    return is_likely and not holds_no_classes(table, number)


def holds_no_classes(table: Table, number: int) -> bool:
    """Captions, fractions, lists, records and other images cannot be taken for a class."""
    cells = [cell for cell in sampled(table, number) if cell not in NO_VALUE]
    others = sum(is_image(cell) or cell[0] + cell[-1] in ("[]", "{}") for cell in cells)
    has_fractions = all(map(is_number, cells)) and None in map(as_id, cells)
    is_text = is_prose(table.heading(number)) or are_sentences(cells)
    is_said = is_text or has_fractions or 2 * others > len(cells)
    return is_said and not (others and hints_at_classes(table.heading(number)))


def counts_rows(cells: Column, first: int) -> bool:
    return len(cells.values) == len(cells.codes) > 1 and all(
        cell == str(number) for number, cell in enumerate(cells.values, first)
    )


def each_differs(table: Table, number: int) -> bool:
    return bool(pc.count_distinct(table.text(number)).as_py() == table.cells.num_rows > FEW_ROWS)
