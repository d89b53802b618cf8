"""What one table says: which column has the labels, which the splits, and of which images."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from batchwell.errors import InvalidInput
from batchwell_service.sources import headings
from batchwell_service.sources.account import first_few
from batchwell_service.sources.classes import TAKE_THE_IMAGES_ALONE, as_id, is_several_labels
from batchwell_service.sources.source import folder_of, name_of
from batchwell_service.sources.split_names import as_split, split_named, split_within, words_of
from batchwell_service.sources.tables.grid import Grid
from batchwell_service.sources.tables.index import ImageIndex

_NO_VALUE = {"", "NA", "N/A", "#N/A", "NaN", "nan", "null", "NULL"}
_FRACTION = re.compile(r"-?\d*\.\d+(e-?\d+)?|-\d+", re.IGNORECASE).fullmatch
_FEW_ROWS = 20  # so few may well each have a label of their own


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
    warnings: list[str] = field(default_factory=list)


def as_listing(
    file: str, grid: Grid, index: ImageIndex, label_column: str | None, asked_for: bool
) -> Listing | None:
    """Return None for a table that was merely found, and that says nothing of the images."""
    scope, keys, warnings = index.scope_of(file), grid.columns[grid.key], list[str]()
    own_split = split_within(name_of(file).partition(".")[0])
    if scope != folder_of(file):
        own_split = own_split or split_named(name_of(folder_of(file)[:-1]))
    split_column = _split_column(file, grid, warnings)
    label, is_guess = _label_column(file, grid, split_column, label_column, asked_for)
    others = [n for n in range(len(grid.columns)) if n not in (grid.key, split_column)]
    if label is None:
        if not (own_split or split_column is not None) or (
            "label" in "".join(words_of(name_of(file))) and not others
        ):
            if asked_for:
                raise _which_column(file, grid, others)
            return None
        if any(not _is_row_numbers(grid.columns[n], start=None) for n in others):
            warnings.append(str(_which_column(file, grid, others)))
    labels = None if label is None else _labels(file, grid, label)
    splits: list[str | None] = [own_split] * len(keys)
    if split_column is not None:
        named = {cell: as_split(cell) or own_split for cell in set(grid.columns[split_column])}
        splits = [named[cell] for cell in grid.columns[split_column]]
    rows = zip(keys, splits, labels or [None] * len(keys), strict=True)
    found = [index.find(key, scope, split, name) for key, split, name in rows]
    first = next(filter(None, found), "")
    in_doubt = not asked_for and not own_split and _could_list_classes(keys, labels)
    if in_doubt and len(keys) < index.count_like(first, scope):
        return None
    if absent := [key for key, image in zip(keys, found, strict=True) if not image]:
        warnings.append(
            f"{len(absent):,} row(s) of {file} name no image, or several, such as "
            f"{first_few([key[:80] for key in absent])}: add the images, or give their paths"
        )
    listing = Listing(file, list(filter(None, found)), is_guess=is_guess, warnings=warnings)
    if any(splits):
        listing.splits = [split for split, image in zip(splits, found, strict=True) if image]
    if labels and label is not None and any(labels):
        listing.labels = [name for name, image in zip(labels, found, strict=True) if image]
        listing.column = _heading(grid, label)
        listing.names_of_ids = _names_of_ids(grid, labels, [n for n in others if n != label])
    return listing


def one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return len({a for a, _ in pairs}) == len(pairs) == len({b for _, b in pairs})


def _heading(grid: Grid, column: int) -> str:
    return (grid.headings and grid.headings[column]) or f"column {column + 1}"


def _which_column(file: str, grid: Grid, others: list[int]) -> InvalidInput:
    if not others:
        return InvalidInput(
            f"{file} has only names: add a column of labels, or name it for a split"
        )
    choices = [(grid.headings and grid.headings[n]) or str(n + 1) for n in others]
    return InvalidInput(
        f"no column of {file} is named label: --label-column takes one of {first_few(choices, 8)}"
    )


def _split_column(file: str, grid: Grid, warnings: list[str]) -> int | None:
    for number, column in enumerate(grid.columns):
        heading = grid.headings[number] if grid.headings else ""
        if number == grid.key or headings.label_heading([heading]):
            continue
        values = set(column) - _NO_VALUE
        if values and all(map(split_named, values)):
            return number
        if headings.says_split(heading) and any(map(split_named, values)):
            return number
        if headings.says_split(heading) or split_within(heading):
            warnings.append(
                f"{file}'s column {heading} gives no splits, since it does not hold their names: "
                "to use it, write train, val or test there"
            )
    return None


def _label_column(
    file: str, grid: Grid, split_column: int | None, asked: str | None, asked_for: bool
) -> tuple[int | None, bool]:
    """Return the column of labels, and whether that is a guess."""
    if asked:
        numbers = [str(n + 1) for n in range(len(grid.columns))]
        for names in (grid.headings, numbers):
            if asked in names and names.index(asked) != grid.key:
                return names.index(asked), False
        return None, False
    others = [
        n
        for n, cells in enumerate(grid.columns)
        if n not in (grid.key, split_column) and any(cells)
    ]
    if grid.headings:
        if heading := headings.label_heading([grid.headings[n] for n in others]):
            return grid.headings.index(heading), False
        others = [
            n
            for n in others
            if not headings.is_known(h := grid.headings[n]) and h and not split_within(h)
        ]
    elif len(others) > 1:
        words = [n for n in others if not any(_is_number(cell) for cell in grid.columns[n][:100])]
        others = words or [n for n in others if not _is_row_numbers(grid.columns[n], start=None)]
    if len(others) != 1:
        return None, False
    cells = grid.columns[others[0]]
    is_guess = not asked_for and (bool(grid.headings) or _is_row_numbers(cells, start=1))
    each_differs = not asked_for and len(set(cells)) == len(cells) > _FEW_ROWS
    if each_differs and (is_guess or as_id(cells[0]) is None):
        return None, False
    return others[0], is_guess


def _is_number(cell: str) -> bool:
    return as_id(cell) is not None or _FRACTION(cell) is not None


def _is_row_numbers(cells: Sequence[str], start: int | None) -> bool:
    first = as_id(cells[0]) if start is None else start
    return first is not None and all(cell == str(n) for n, cell in enumerate(cells, first))


def _labels(file: str, grid: Grid, column: int) -> list[str | None]:
    cells, heading = grid.columns[column], _heading(grid, column)
    if headings.plain(heading) == "predictionstring":  # a class, and its box, for each object
        cells = tuple(cell.partition(" ")[0] for cell in cells)
    cleaned: dict[str, str | None] = {}
    for cell in dict.fromkeys(cells):
        number = as_id(cell)
        if is_several_labels(cell) or (number is None and _FRACTION(cell)):
            kind = "multi-label" if is_several_labels(cell) else "no class"
            raise InvalidInput(
                f"{file} has {cell!r:.40} in {heading}, which is {kind}: name another column with "
                f"--label-column, or {TAKE_THE_IMAGES_ALONE}"
            )
        cleaned[cell] = None if cell in _NO_VALUE or number == -1 else cell
    return [cleaned[cell] for cell in cells]


def _names_of_ids(grid: Grid, labels: list[str | None], others: list[int]) -> dict[str, str]:
    """Take the classes' names from a second column, such as class_name beside label."""
    for number in others:
        if grid.headings and headings.label_heading([grid.headings[number]]):
            pairs = {(a, b) for a, b in zip(labels, grid.columns[number], strict=True) if a and b}
            if one_to_one(pairs) and not any(_is_number(name) for _, name in pairs):
                return dict(pairs)
    return {}


def _could_list_classes(keys: Sequence[str], labels: list[str | None] | None) -> bool:
    """`0 cat` and `1 dog` name classes, even if among the images there are 0.png and 1.png."""
    return all(map(str.isdigit, keys)) and (labels is None or len(set(labels)) == len(labels))
