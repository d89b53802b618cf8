"""Which column of a table names the images, which has the splits, and which the labels."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.arrays.attributes import TAKE_AS_ATTRIBUTES
from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import (
    TAKE_THE_IMAGES_ALONE,
    are_sentences,
    as_id,
    is_several_labels,
    which_column,
)
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.split_names import (
    are_splits,
    as_split,
    split_named,
    split_of_path,
    words_of,
)
from batchwell_service.ingest.source.tree import is_image, name_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.table import Column, Table

IF_NA = "If a text such as NA or 3.1 is a class, give --label-column NAME and --distinct-classes"
hints_at_classes = re.compile("label|class|categ|species", re.IGNORECASE).search

_NO_VALUE = {"", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL"}
_FRACTION = re.compile(r"-?\d*[.,]\d+(e[-+]?\d+)?|-\d+|-?\de-\d+", re.IGNORECASE).fullmatch
_CONTROL = re.compile("[\0\n\x1b]").search
_FURTHER_LABEL_HEADINGS = {"breed", "species", "diagnosis", "dx", "synset", "wnid"}
_PROSE = {"caption", "captions", "text", "prompt", "prompts", "description", "descriptions"}
_NO_CLASS = ("", "unnamed0", "fold", "kfold", "split")
_BITS = {"": 0, "false": 0, "true": 1}
_SAMPLE = 2000  # rows, which show what kind of column it is
_BOX = 4  # numbers
_MOST_SPLITS = 8
_FEW_ROWS = 20  # so few may well each have a label of their own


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


def is_prose(name: str) -> bool:
    return not _PROSE.isdisjoint(words_of(name))


def is_other_text(heading: str) -> bool:
    """Whether text under a heading can give no labels or splits, as captions and hashes cannot."""
    may = headings.could_name_labels(heading) or headings.is_about_splits(heading)
    return is_prose(heading) or not (may or headings.says_id(heading) or "tag" in heading.lower())


def _are_measurements(cells: Collection[str]) -> bool:
    """Whether distinct cells are numbers or lists of them, and most are not class ids."""
    numbers = {part for cell in cells for part in re.split(r"[][\s]+|, ", cell)} - _NO_VALUE
    fractions = sum(as_id(each) is None for each in numbers)
    return 2 * fractions > len(numbers) and all(map(_is_number, numbers))


def unless_missing(cell: str) -> str:
    return "" if cell in _NO_VALUE else cell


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


def find_splits(table: Table, others: list[int], flags: Flags) -> int | None:
    def has_splits(number: int) -> bool:
        heading = table.heading(number)
        if headings.label_heading([heading]) or len(_sample(table, number)) > _FEW_ROWS:
            return False
        values = set(_by_name(table, number).values) - _NO_VALUE
        return are_splits(values) or (
            headings.says_split(heading) and any(map(split_named, values))
        )

    labels = {table.named(flags.label_column), table.named(table.own_label)}
    found = [n for n in others if n not in labels and has_splits(n)]
    return max(found, key=lambda n: headings.says_split(table.heading(n)), default=None)


def splits_in(table: Table, number: int, otherwise: str) -> Column:
    return _by_name(table, number).map(lambda c: otherwise if c in _NO_VALUE else as_split(c))


def unread_splits(table: Table, others: list[int], labels: Labels) -> list[int]:
    """Return the columns that are about splits and do not name them. `test_loss` is not."""
    about = {n for n in others if headings.is_about_splits(table.heading(n))}
    about |= {n for n in others if _are_short_for_splits(_sample(table, n))}
    about -= {*labels.numbers}
    has_few = {n for n in about if len(_sample(table, n)) <= _MOST_SPLITS}
    return [n for n in sorted(about) if n in has_few or headings.says_split(table.heading(n))]


def _are_short_for_splits(cells: list[str]) -> bool:
    short = {cell.lower() for cell in cells}
    return bool(short & {"tr", "trn"}) and short <= {
        "tr",
        "trn",
        "te",
        "ts",
        "tst",
        "va",
        "vl",
        "val",
    }


def _by_name(table: Table, number: int) -> Column:
    names = {str(n): name for n, name in enumerate(table.class_names(number))}
    return table.column(number).translate(names)


def find_labels(file: str, table: Table, others: list[int], flags: Flags) -> Labels:
    """Only a flag, a heading or the file's name makes a column the labels."""
    if flags.label_column:
        number = table.named(flags.label_column)
        return _labels_in(file, table, number, others, flags) if number in others else Labels()
    is_named = table.own_label is None and is_named_for_labels(file)
    headed = _headed_label(table, others)
    said = [n for n in headed if not _is_target(table, n)]
    others = [n for n in others if n in said or n not in headed]
    others = [n for n in others if n in said or pc.any(pc.not_equal(table.text(n), "")).as_py()]
    if not table.headings:
        if is_prose(name_of(file)):
            return Labels()
        candidates = _likely_labels(table, others) if len(others) > 1 else others
        is_said = is_named or bool(split_of_path(file)) or "annot" in file.lower()
    elif said and name_of(file) != "_classes.csv" and not _is_one_of_many(table, said[0], others):
        candidates, is_said = said, True
    elif one_hot := _one_hot(file, table, others, is_named):
        return one_hot
    else:
        candidates = said or [n for n in others if _could_be_labels(table, n)]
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
    if not (names := [table.name(n) for n in candidates if not _each_differs(table, n)]):
        return Labels()
    doubt = which_column(file, names)
    doubt += ", or choose other tables with --labels FILE" if table.own_label is None else ""
    doubt += ". Put quotes around a label that has spaces" if table.mark == " " else ""
    tags = tuple(n for n in candidates if headings.plain(table.heading(n)) in ("tag", "tags"))
    candidates_named = frozenset(names if table.headings else ())
    return Labels(doubt=doubt, candidates=candidates_named, numbers=tags[:1])


def _may_be_counts(table: Table, numbers: list[int]) -> bool:
    unhinted = (n for n in numbers if not hints_at_classes(table.heading(n)))
    return any(all(map(_is_number, _sample(table, n))) for n in unhinted)


def _is_target(table: Table, number: int) -> bool:
    """A column named `label` or `target` may hold what a regression predicts, or masks."""
    cells = [cell for cell in _sample(table, number) if cell]
    is_class = re.search("cla?ss?|categ", table.heading(number), re.IGNORECASE)
    are_masks = bool(cells) and all(map(is_image, cells))
    return are_masks or (_are_measurements(cells) and not is_class)


def _headed_label(table: Table, others: list[int]) -> list[int]:
    names = {n: table.heading(n) for n in others}
    if own := [n for n in others if table.own_label and names[n] == table.own_label]:
        return own
    if heading := headings.label_heading([*names.values()]):
        return [n for n in others if headings.plain(names[n]) == headings.plain(heading)]
    declared = [n for n in others if table.class_names(n) and not headings.says_split(names[n])]
    return declared or [n for n in others if headings.plain(names[n]) in _FURTHER_LABEL_HEADINGS]


def _could_be_labels(table: Table, number: int) -> bool:
    heading = table.heading(number)
    if headings.says_id(heading):  # which may be a whale's, and so its class
        return len(table.column(number).values) < int(table.cells.num_rows)
    is_likely = headings.plain(heading) in ("tag", "tags") or headings.could_name_labels(heading)
    return is_likely and not _holds_no_classes(table, number)


def _holds_no_classes(table: Table, number: int) -> bool:
    """Captions, fractions, lists, records and other images cannot be taken for a class."""
    cells = [cell for cell in _sample(table, number) if cell not in _NO_VALUE]
    others = sum(is_image(cell) or cell[0] + cell[-1] in ("[]", "{}") for cell in cells)
    has_fractions = all(map(_is_number, cells)) and None in map(as_id, cells)
    is_text = is_prose(table.heading(number)) or are_sentences(cells)
    is_said = is_text or has_fractions or 2 * others > len(cells)
    return is_said and not (others and hints_at_classes(table.heading(number)))


def _likely_labels(table: Table, others: list[int]) -> list[int]:
    """Without a header: a name before a box, an id beside its name, or all but row numbers."""
    words = [n for n in others if not all(map(_is_number, _sample(table, n)))]
    numbers = [n for n in others if n not in words]
    if len(words) == 1 and len(numbers) >= _BOX:
        return words
    if len(words) == len(numbers) == 1 and one_to_one(_pairs(*map(table.column, others))):
        return numbers
    return [n for n in others if not any(counts_rows(table.column(n), first) for first in (0, 1))]


def _bit(cell: str) -> int | None:
    return _BITS.get(cell.lower(), as_id(cell))


def _ones(table: Table, numbers: Sequence[int]) -> NDArray:
    return np.stack([table.column(n).where(lambda cell: _bit(cell) == 1) for n in numbers], axis=1)


def bits_in(table: Table, numbers: Sequence[int]) -> NDArray | None:
    """Return None unless all say "no" in one way. Beside 0, a blank or -1 means "not known"."""
    cells = {cell for n in numbers for cell in table.column(n).values}
    ways = {cell and _bit(cell) for cell in cells} - {1}
    return _ones(table, numbers).view(np.uint8) if ways in ({""}, {0}, {-1}, set()) else None


def _binary(table: Table, others: list[int]) -> list[int]:
    """Return the columns of 0 and 1, or of -1 and 1, other than folds."""
    named = [n for n in others if headings.plain(table.heading(n)) not in _NO_CLASS]

    def holding(bits: set[int]) -> list[int]:
        likely = (n for n in named if set(map(_bit, _sample(table, n))) <= bits)
        return [n for n in likely if set(map(_bit, table.column(n).values)) <= bits]

    return max(holding({0, 1}), holding({-1, 1}), key=len)


def _is_one_of_many(table: Table, number: int, others: list[int]) -> bool:
    """A class of a one-hot table may be named `label`, beside `bottle` and `cap`."""
    binary = _binary(table, others) if len(others) > 2 else []
    ones = _ones(table, binary) if number in binary and len(binary) > 2 else None
    return ones is not None and bool((ones.sum(axis=1) == 1).all() and ones.any(axis=0).all())


def _one_hot(file: str, table: Table, others: list[int], is_named: bool) -> Labels | None:
    """A column for each class, as Roboflow and ISIC write them."""
    binary = _binary(table, others)
    names = [table.heading(n) for n in binary]
    if len(binary) < 2 or all(map(headings.is_about_splits, names)):
        return None
    ones, rest = _ones(table, binary), [n for n in others if n not in binary and table.heading(n)]
    if not is_named:
        # Beside captions or measurements, a few flags are only further facts.
        are_facts = any(_holds_no_classes(table, n) for n in rest) and (ones.sum(axis=1) != 1).any()
        if are_facts or any(_could_be_labels(table, n) for n in rest):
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
        elif _CONTROL(cell) or (not as_written and as_id(cell) is None and _FRACTION(cell)):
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
            if one_to_one(pairs) and not any(_is_number(name) for _, name in pairs):
                return labels._replace(names_of_ids=tuple(pairs))
    return labels


def _sample(table: Table, number: int) -> list[str]:
    return list(pc.unique(table.text(number, _SAMPLE)).to_pylist())


def _pairs(first: Column, second: Column) -> set[tuple[str, ...]]:
    return set(filter(all, Column.combinations((first, second))[0]))


def _is_number(cell: str) -> bool:
    return as_id(cell) is not None or _FRACTION(cell) is not None


def counts_rows(cells: Column, first: int) -> bool:
    return len(cells.values) == len(cells.codes) > 1 and all(
        cell == str(number) for number, cell in enumerate(cells.values, first)
    )


def _each_differs(table: Table, number: int) -> bool:
    return bool(pc.count_distinct(table.text(number)).as_py() == table.cells.num_rows > _FEW_ROWS)
