"""Which column of a table has the labels, and which the splits."""

import re
from collections.abc import Sequence

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE, as_id, is_several_labels
from batchwell_service.ingest.source.split_names import (
    are_splits,
    split_named,
    split_of_path,
    split_within,
)
from batchwell_service.ingest.source.tree import name_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.text_table import TextTable

_NO_VALUE = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
_FRACTION = re.compile(r"-?\d*\.\d+(e[-+]?\d+)?|-\d+", re.IGNORECASE).fullmatch
_BOX = 4  # numbers
_FEW_ROWS = 20  # so few may well each have a label of their own


def one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return len({a for a, _ in pairs}) == len(pairs) == len({b for _, b in pairs})


def heading_of(table: TextTable, column: int) -> str:
    return (table.headings and table.headings[column]) or f"column {column + 1}"


def which_column(file: str, table: TextTable, others: list[int]) -> InvalidInput:
    if not (others := [n for n in others if any(table.columns[n])]):
        return InvalidInput(f"{file} has no labels: add a column of them, or name it for a split")
    choices = [(table.headings and table.headings[n]) or str(n + 1) for n in others]
    return InvalidInput(
        f"no column of {file} is named label: --label-column takes one of {first_few(choices, 8)}"
    )


def find_splits(file: str, table: TextTable, notes: list[str]) -> int | None:
    for number, column in enumerate(table.columns):
        heading = table.headings[number] if table.headings else ""
        if number == table.key or headings.label_heading([heading]):
            continue
        values = set(column) - _NO_VALUE
        if are_splits(values):
            return number
        if headings.says_split(heading) and any(map(split_named, values)):
            return number
        if headings.says_split(heading) or split_within(heading):
            notes.append(
                f"{file}'s column {heading} gives no splits, since it does not hold their names: "
                "to use it, write train, val or test there"
            )
    return None


def find_labels(
    file: str, table: TextTable, split_column: int | None, asked: str | None, asked_for: bool
) -> tuple[int | None, bool]:
    """Return the column of labels, and whether that is a guess."""
    if asked:
        numbers = [str(n + 1) for n in range(len(table.columns))]
        for names in (table.headings, numbers):
            if asked in names and names.index(asked) != table.key:
                return names.index(asked), False
        return None, False
    others = [
        n
        for n, cells in enumerate(table.columns)
        if n not in (table.key, split_column) and any(cells)
    ]
    if table.headings:
        if heading := headings.label_heading([table.headings[n] for n in others]):
            return table.headings.index(heading), False
        others = [
            n
            for n in others
            if not headings.is_known(h := table.headings[n]) and h and not split_within(h)
        ]
    elif len(others) > 1:
        others = _likely_labels(table, others)
    if len(others) != 1:
        return None, False
    cells = table.columns[others[0]]
    # A column of numbers could be anything, such as sizes, unless the file's name says otherwise.
    says_labels = split_of_path(file) or re.search("label|class|annot|truth", name_of(file).lower())
    any_numbers = is_row_numbers(cells, start=1) or (_is_number(cells[0]) and not says_labels)
    is_guess = not asked_for and (bool(table.headings) or any_numbers)
    each_differs = not asked_for and len(set(cells)) == len(cells) > _FEW_ROWS
    if each_differs and (is_guess or as_id(cells[0]) is None):
        return None, False
    return others[0], is_guess


def _likely_labels(table: TextTable, others: list[int]) -> list[int]:
    """Without a header: a name before a box, an id beside its name, or all but row numbers."""
    words = [n for n in others if not all(map(_is_number, table.columns[n][:100]))]
    numbers = [n for n in others if n not in words]
    if len(words) == 1 and len(numbers) >= _BOX:
        return words
    if len(words) == len(numbers) == 1 and one_to_one(_pairs(*(table.columns[n] for n in others))):
        return numbers
    return [n for n in others if not is_row_numbers(table.columns[n], start=None)]


def with_whole_names(
    file: str, table: TextTable, split_column: int | None, notes: list[str]
) -> TextTable:
    """Join the words at the end of each line, which spaces have made into several columns."""
    columns, count = table.columns, len(table.columns)
    start = next(
        (n for n in range(table.key + 1, count) if not all(map(_is_number, columns[n][:100]))),
        count,
    )
    numbers = [n for n in range(start, count) if all(map(_is_number, columns[n][:100]))]
    if count - start < 2 or len(numbers) >= _BOX or (split_column or 0) >= start:
        return table
    names = tuple(" ".join(words).rstrip() for words in zip(*columns[start:], strict=True))
    if numbers:
        notes.append(
            f"the rest of each line of {file} was taken for a class, such as {names[0]:.40}: "
            f"--label-column {start + 1} takes only its first word"
        )
    return table._replace(columns=[*columns[:start], names])


def _pairs(first: Sequence[str | None], second: Sequence[str]) -> set[tuple[str, str]]:
    return {(a, b) for a, b in zip(first, second, strict=True) if a and b}


def _is_number(cell: str) -> bool:
    return as_id(cell) is not None or _FRACTION(cell) is not None


def is_row_numbers(cells: Sequence[str], start: int | None) -> bool:
    first = as_id(cells[0]) if start is None else start
    return first is not None and all(cell == str(n) for n, cell in enumerate(cells, first))


def labels_in(file: str, table: TextTable, column: int) -> list[str | None]:
    cells, heading = table.columns[column], heading_of(table, column)
    if headings.plain(heading) == "predictionstring":  # a class, and its box, for each object
        cells = tuple(cell.partition(" ")[0] for cell in cells)
    cleaned: dict[str, str | None] = {}
    for cell in dict.fromkeys(cells):
        text = " ".join(cell.replace("\0", "").split())  # also at a non-breaking space
        text = str(int(text)) if text.isdecimal() and not text.isascii() else text
        number = as_id(text)
        if is_several_labels(cell) or (number is None and _FRACTION(cell)):
            kind = "multi-label" if is_several_labels(cell) else "no class"
            raise InvalidInput(
                f"{file} has {cell!r:.40} in {heading}, which is {kind}: name another column with "
                f"--label-column, or {TAKE_THE_IMAGES_ALONE}"
            )
        cleaned[cell] = None if cell in _NO_VALUE or number == -1 else text
    return [cleaned[cell] for cell in cells]


def names_of_ids(table: TextTable, labels: list[str | None], others: list[int]) -> dict[str, str]:
    """Take the classes' names from a second column, such as class_name beside label."""
    for number in others:
        if not table.headings or headings.label_heading([table.headings[number]]):
            pairs = _pairs(labels, table.columns[number])
            if one_to_one(pairs) and not any(_is_number(name) for _, name in pairs):
                return dict(pairs)
    return {}
