"""Which column of a table has the labels."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from batchwell_service.ingest.arrays.attributes import TAKE_AS_ATTRIBUTES
from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import (
    TAKE_THE_IMAGES_ALONE,
    as_id,
    is_several_labels,
    which_column,
)
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import name_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.roles.bits import binary_columns, is_one_of_many, ones_in
from batchwell_service.ingest.tables.roles.contents import (
    FRACTION,
    could_be_labels,
    counts_rows,
    each_differs,
    hints_at_classes,
    holds_no_classes,
    is_number,
    is_prose,
    is_target,
    sampled,
    unless_missing,
)
from batchwell_service.ingest.tables.table import Column, Table

IF_NA = "If a text such as NA or 3.1 is a class, give --label-column NAME and --distinct-classes"
_CONTROL = re.compile("[\0\n\x1b]").search
_FURTHER_LABEL_HEADINGS = {"breed", "species", "diagnosis", "dx", "synset", "wnid"}
_BOX = 4  # numbers


class Labels(NamedTuple):
    """What a table says of its rows' classes."""

    cells: Column | None = None
    column: str = ""  # which has them
    names_of_ids: tuple[tuple[str, ...], ...] = ()
    doubt: str = ""  # why there are none, although some column may have them
    candidates: frozenset[str] = frozenset()  # the headings of those columns
    numbers: tuple[int, ...] = ()  # the columns that have them, or may have several for a row
    fault: str = ""  # why the import must stop, unless those columns give attributes


def one_to_one(pairs: Collection[tuple[str, ...]]) -> bool:
    return len({a for a, _ in pairs}) == len(pairs) == len({b for _, b in pairs})


def is_named_for_labels(file: str) -> bool:
    return bool(re.search("label|class|truth|solution", name_of(file).lower()))


def find_labels(file: str, table: Table, others: list[int], flags: Flags) -> Labels:
    """Only a flag, a heading or the file's name makes a column the labels."""
    if flags.label_column:
        number = table.named(flags.label_column)
        return _labels_in(file, table, number, others, flags) if number in others else Labels()
    is_named = table.own_label is None and is_named_for_labels(file)
    headed = _headed_label(table, others)
    said = [n for n in headed if not is_target(table, n)]
    others = [n for n in others if n in said or n not in headed]
    others = [n for n in others if n in said or pc.any(pc.not_equal(table.text(n), "")).as_py()]
    if not table.headings:
        if is_prose(name_of(file)):
            return Labels()
        candidates = _likely_labels(table, others) if len(others) > 1 else others
        is_said = is_named or bool(split_of_path(file)) or "annot" in file.lower()
    elif said and name_of(file) != "_classes.csv" and not is_one_of_many(table, said[0], others):
        candidates, is_said = said, True
    elif one_hot := _one_hot(file, table, others, is_named):
        return one_hot
    else:
        candidates = said or [n for n in others if could_be_labels(table, n)]
        # Of several measurements, one may happen to be whole numbers.
        facts = [n for n in others if not headings.says_id(table.heading(n))]
        is_said = is_named and not (len(facts) > 1 and _may_be_counts(table, candidates))
        # Beside captions, a column is a fact about the image unless its name hints at classes.
        if not (said or is_said or flags.labels) and any(map(is_prose, table.headings)):
            candidates = [n for n in candidates if hints_at_classes(table.heading(n))]
    if len(candidates) == 1 and (is_said or flags.labels):
        cells = table.column(candidates[0])
        # Pascal VOC has a list for each class, with 1 if an image shows it and -1 if not.
        signs = {"1", "-1"} <= set(cells.values[:4]) <= {"1", "-1", "0"}
        if table.headings or not (signs or (counts_rows(cells, 1) and not flags.labels)):
            return _labels_in(file, table, candidates[0], others, flags)
    if not (names := [table.name(n) for n in candidates if not each_differs(table, n)]):
        return Labels()
    doubt = which_column(file, names)
    doubt += ", or choose other tables with --labels FILE" if table.own_label is None else ""
    doubt += ". Put quotes around a label that has spaces" if table.mark == " " else ""
    tags = tuple(n for n in candidates if headings.plain(table.heading(n)) in ("tag", "tags"))
    candidates_named = frozenset(names if table.headings else ())
    return Labels(doubt=doubt, candidates=candidates_named, numbers=tags[:1])


def _may_be_counts(table: Table, numbers: list[int]) -> bool:
    unhinted = (n for n in numbers if not hints_at_classes(table.heading(n)))
    return any(all(map(is_number, sampled(table, n))) for n in unhinted)


def _headed_label(table: Table, others: list[int]) -> list[int]:
    names = {n: table.heading(n) for n in others}
    if own := [n for n in others if table.own_label and names[n] == table.own_label]:
        return own
    if heading := headings.label_heading([*names.values()]):
        return [n for n in others if headings.plain(names[n]) == headings.plain(heading)]
    declared = [n for n in others if table.class_names(n) and not headings.says_split(names[n])]
    return declared or [n for n in others if headings.plain(names[n]) in _FURTHER_LABEL_HEADINGS]


def _likely_labels(table: Table, others: list[int]) -> list[int]:
    """Without a header: a name before a box, an id beside its name, or all but row numbers."""
    words = [n for n in others if not all(map(is_number, sampled(table, n)))]
    numbers = [n for n in others if n not in words]
    if len(words) == 1 and len(numbers) >= _BOX:
        return words
    if len(words) == len(numbers) == 1 and one_to_one(_pairs(*map(table.column, others))):
        return numbers
    return [n for n in others if not any(counts_rows(table.column(n), first) for first in (0, 1))]


def _one_hot(file: str, table: Table, others: list[int], is_named: bool) -> Labels | None:
    """A column for each class, as Roboflow and ISIC write them."""
    binary = binary_columns(table, others)
    names = [table.heading(n) for n in binary]
    if len(binary) < 2 or all(map(headings.is_about_splits, names)):
        return None
    ones, rest = ones_in(table, binary), [n for n in others if n not in binary and table.heading(n)]
    if not is_named:
        # Beside captions or measurements, a few flags are only further facts.
        are_facts = any(holds_no_classes(table, n) for n in rest) and (ones.sum(axis=1) != 1).any()
        if are_facts or any(could_be_labels(table, n) for n in rest):
            return None
    if (several := ones.sum(axis=1) > 1).any():
        both = [name for name, one in zip(names, ones[several.argmax()], strict=True) if one]
        doubt = (
            f"{file} is multi-label, since {several.sum():,} row(s) have several classes, such as "
            f"{first_few(both)}: take one column with --label-column, or {TAKE_THE_IMAGES_ALONE}"
        )
        return Labels(doubt=doubt, numbers=tuple(binary))
    cells = Column.of([*names, ""], np.where(ones.any(axis=1), ones.argmax(axis=1), len(names)))
    return Labels(cells, "one-hot", numbers=tuple(binary))


def _labels_in(file: str, table: Table, number: int, others: list[int], flags: Flags) -> Labels:
    column = table.heading(number) or f"column {number + 1}"
    has_boxes = headings.plain(column) == "predictionstring"  # a class and a box for each object
    as_written = flags.label_column and flags.distinct_classes
    cells = table.column(number).map(lambda cell: cell.partition(" ")[0] if has_boxes else cell)
    for cell in cells.values:
        if is_several_labels(cell) or cell.startswith("{"):
            fault, way_out = "multi-label", TAKE_AS_ATTRIBUTES
        elif _CONTROL(cell) or (not as_written and as_id(cell) is None and FRACTION(cell)):
            fault, way_out = "no class", f"{TAKE_THE_IMAGES_ALONE}. {IF_NA}"
        else:
            continue
        fault = (
            f"{file} has {cell!r:.40} in {column}, which is {fault}: name another column with "
            f"--label-column, or {way_out}"
        )
        return Labels(numbers=(number,), fault=fault)
    cells = cells if as_written else cells.map(unless_missing)
    cells = cells.map(lambda cell: " ".join(cell.split()))  # non-breaking spaces too
    if not any(cells.values):
        doubt = f"{file} has no labels in {column}: fill it in, or {TAKE_THE_IMAGES_ALONE}"
        return Labels(doubt=doubt, candidates=frozenset([column]))
    labels = Labels(cells, column, numbers=(number,))
    if declared := table.class_names(number):
        return labels._replace(names_of_ids=tuple((str(n), x) for n, x in enumerate(declared)))
    for other in others:  # such as class_name beside label
        if other != number and (not table.headings or _headed_label(table, [other])):
            pairs = _pairs(cells, table.column(other))
            if one_to_one(pairs) and not any(is_number(name) for _, name in pairs):
                return labels._replace(names_of_ids=tuple(pairs))
    return labels


def _pairs(first: Column, second: Column) -> set[tuple[str, ...]]:
    return set(filter(all, Column.combinations((first, second))[0]))
