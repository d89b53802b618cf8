"""Which column of a table names the images, which has the splits, and which the labels."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE, as_id, is_several_labels
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.split_names import (
    are_splits,
    as_split,
    split_named,
    split_of_path,
    split_within,
    words_of,
)
from batchwell_service.ingest.source.tree import is_image, name_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.table import Column, Table

_NO_VALUE = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
_FRACTION = re.compile(r"-?\d*[.,]\d+(e[-+]?\d+)?|-\d+", re.IGNORECASE).fullmatch
_FURTHER_LABEL_HEADINGS = {"breed", "species", "diagnosis", "dx", "synset", "wnid"}
_PROSE = {"caption", "captions", "text", "prompt", "prompts", "description", "descriptions"}
_SAMPLE = 2000  # rows, which show what kind of column it is
_BOX = 4  # numbers
_FEW_ROWS = 20  # so few may well each have a label of their own


class Labels(NamedTuple):
    """What a table says of its rows' classes."""

    cells: Column | None = None
    column: str = ""  # which has them
    names_of_ids: tuple[tuple[str, ...], ...] = ()
    doubt: str = ""  # why there are none, although some column may have them
    candidates: frozenset[str] = frozenset()  # the headings of those columns


def one_to_one(pairs: Collection[tuple[str, ...]]) -> bool:
    return len({a for a, _ in pairs}) == len(pairs) == len({b for _, b in pairs})


def is_named_for_labels(file: str) -> bool:
    return bool(re.search("label|class|truth|solution", name_of(file).lower()))


def find_key(table: Table, index: ImageIndex) -> int:
    """Labels and row numbers may look like the names of numbered images, so headings come first."""

    def merit(number: int) -> tuple[int, ...]:
        heading, cells = table.heading(number), _sample(table, number)
        known = index.known(cells)
        return (
            not headings.label_heading([heading]),
            any(map(is_image, known)),
            bool(known or any(map(is_image, cells))) or headings.says_image_id(heading),
            headings.says_file(heading),
            any(as_id(cell) is None and not split_named(cell) for cell in known)
            and 2 * len(known) > len(cells),
            headings.says_image_id(heading),
            any(cell.startswith("0") and len(cell) > 1 for cell in known),
            headings.plain(heading) == "id",
            not table.headings or not headings.says_id(heading),
            len(cells),
        )

    return max(table.numbers, key=merit)


def find_splits(table: Table, others: list[int]) -> int | None:
    def has_splits(number: int) -> bool:
        heading = table.heading(number)
        if headings.label_heading([heading]) or len(_sample(table, number)) > _FEW_ROWS:
            return False
        values = set(table.column(number).values) - _NO_VALUE
        return are_splits(values) or (
            headings.says_split(heading) and any(map(split_named, values))
        )

    found = list(filter(has_splits, others))
    return max(found, key=lambda n: headings.says_split(table.heading(n)), default=None)


def splits_in(table: Table, number: int, otherwise: str) -> Column:
    return table.column(number).map(lambda cell: otherwise if cell in _NO_VALUE else as_split(cell))


def is_about_splits(heading: str) -> bool:
    return headings.says_split(heading) or bool(split_within(heading))


def find_labels(file: str, table: Table, others: list[int], flags: Flags) -> Labels:
    """Only a flag, a heading or the file's name makes a column the labels."""
    if flags.label_column:
        number = table.named(flags.label_column)
        return _labels_in(file, table, number, others) if number in others else Labels()
    said = _headed_label(table, others)
    others = [n for n in others if n in said or pc.any(pc.not_equal(table.text(n), "")).as_py()]
    if not table.headings:
        if _PROSE.intersection(words_of(name_of(file))):
            return Labels()
        candidates = _likely_labels(table, others) if len(others) > 1 else others
        is_said = is_named_for_labels(file) or bool(split_of_path(file)) or "annot" in file.lower()
    elif said and name_of(file) != "_classes.csv":
        candidates, is_said = said, True
    elif one_hot := _one_hot(file, table, others):
        return one_hot
    else:
        candidates = said or [n for n in others if _could_be_labels(table, n)]
        is_said = is_named_for_labels(file)
    if len(candidates) == 1 and (is_said or flags.labels):
        cells = table.column(candidates[0])
        counts_rows = not (table.headings or flags.labels) and _counts_rows(cells, 1)
        # Pascal VOC has a list for each class, with 1 if an image shows it and -1 if not.
        signs = {"1", "-1"} <= set(cells.values[:4]) <= {"1", "-1", "0"} and (
            not table.headings or "0" not in cells.values
        )
        if not (counts_rows or signs):
            return _labels_in(file, table, candidates[0], others)
    if not (names := [table.name(n) for n in candidates if not _each_differs(table, n)]):
        return Labels()
    doubt = (
        f"{file} may have labels, and nothing says in which column: --label-column takes one of "
        f"{first_few(names, 8)}. If it has none, choose other tables with --labels FILE, or "
        f"{TAKE_THE_IMAGES_ALONE}"
    )
    return Labels(doubt=doubt, candidates=frozenset(names if table.headings else ()))


def _headed_label(table: Table, others: list[int]) -> list[int]:
    if heading := headings.label_heading([table.heading(n) for n in others]):
        return [n for n in others if headings.plain(table.heading(n)) == headings.plain(heading)]
    return [n for n in others if headings.plain(table.heading(n)) in _FURTHER_LABEL_HEADINGS]


def _could_be_labels(table: Table, number: int) -> bool:
    heading = table.heading(number)
    if headings.says_id(heading):  # which may be a whale's, and so its class
        return len(table.column(number).values) < int(table.cells.num_rows)
    if headings.plain(heading) in ("tag", "tags"):
        return True
    described = headings.says_description(heading) or _PROSE.intersection(words_of(heading))
    return not (described or is_about_splits(heading))


def _likely_labels(table: Table, others: list[int]) -> list[int]:
    """Without a header: a name before a box, an id beside its name, or all but row numbers."""
    words = [n for n in others if not all(map(_is_number, _sample(table, n)))]
    numbers = [n for n in others if n not in words]
    if len(words) == 1 and len(numbers) >= _BOX:
        return words
    if len(words) == len(numbers) == 1 and one_to_one(_pairs(*map(table.column, others))):
        return numbers
    return [n for n in others if not any(_counts_rows(table.column(n), first) for first in (0, 1))]


def _one_hot(file: str, table: Table, others: list[int]) -> Labels | None:
    """A column of 0 and 1 for each class, as Roboflow and ISIC write them."""
    bits = {"": 0, "false": 0, "true": 1}

    def bit(cell: str) -> int | None:
        return bits.get(cell.lower(), as_id(cell))

    named = [n for n in others if headings.plain(table.heading(n)) not in ("", "unnamed0")]
    binary = [n for n in named if set(map(bit, _sample(table, n))) <= {0, 1}]
    binary = [n for n in binary if set(map(bit, table.column(n).values)) <= {0, 1}]
    names = [table.heading(n) for n in binary]
    if len(binary) < 2 or all(map(is_about_splits, names)):
        return None
    rivals = [n for n in named if n not in binary and _could_be_labels(table, n)]
    if rivals and not is_named_for_labels(file):
        return None
    ones = np.stack([table.column(n).where(bit) for n in binary], axis=1)
    if (several := ones.sum(axis=1) > 1).any():
        both = [name for name, one in zip(names, ones[several.argmax()], strict=True) if one]
        doubt = (
            f"{file} is multi-label, since {several.sum():,} row(s) have several classes, such as "
            f"{first_few(both)}: take one column with --label-column, or {TAKE_THE_IMAGES_ALONE}"
        )
        return Labels(doubt=doubt)
    cells = Column.of([*names, ""], np.where(ones.any(axis=1), ones.argmax(axis=1), len(names)))
    return Labels(cells, "one-hot")


def _labels_in(file: str, table: Table, number: int, others: list[int]) -> Labels:
    column = table.heading(number) or f"column {number + 1}"
    has_boxes = headings.plain(column) == "predictionstring"  # a class and a box for each object

    def label(cell: str) -> str:
        cell = cell.partition(" ")[0] if has_boxes else cell
        if is_several_labels(cell):
            fault = "multi-label"
        elif re.search("[\0\n\x1b]", cell) or (as_id(cell) is None and _FRACTION(cell)):
            fault = "no class"
        else:
            return "" if cell in _NO_VALUE else " ".join(cell.split())  # non-breaking spaces too
        raise InvalidInput(
            f"{file} has {cell!r:.40} in {column}, which is {fault}: name another column with "
            f"--label-column, or {TAKE_THE_IMAGES_ALONE}"
        )

    cells = table.column(number).map(label)
    if not any(cells.values):
        doubt = f"{file} has no labels in {column}: fill it in, or {TAKE_THE_IMAGES_ALONE}"
        return Labels(doubt=doubt, candidates=frozenset([column]))
    if declared := table.class_names(number):
        return Labels(cells, column, tuple((str(n), name) for n, name in enumerate(declared)))
    for other in others:  # such as class_name beside label
        if other != number and (not table.headings or _headed_label(table, [other])):
            pairs = _pairs(cells, table.column(other))
            if one_to_one(pairs) and not any(_is_number(name) for _, name in pairs):
                return Labels(cells, column, tuple(pairs))
    return Labels(cells, column)


def _sample(table: Table, number: int) -> list[str]:
    return list(pc.unique(table.text(number, _SAMPLE)).to_pylist())


def _pairs(first: Column, second: Column) -> set[tuple[str, ...]]:
    return set(filter(all, Column.combinations((first, second))[0]))


def _is_number(cell: str) -> bool:
    return as_id(cell) is not None or _FRACTION(cell) is not None


def _counts_rows(cells: Column, first: int) -> bool:
    return len(cells.values) == len(cells.codes) > 1 and all(
        cell == str(number) for number, cell in enumerate(cells.values, first)
    )


def _each_differs(table: Table, number: int) -> bool:
    return bool(pc.count_distinct(table.text(number)).as_py() == table.cells.num_rows > _FEW_ROWS)
