"""Several labels for an image become `attributes`: a 0 or a 1 for each label that there is."""

import ast
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.source.classes import are_sentences, as_id, numbered

ATTRIBUTES = "attributes"
TAKE_AS_ATTRIBUTES = f"give --class-depth 0 to keep them as the column {ATTRIBUTES}"

_MARKS = "|;,+&/ "  # the first of these that any cell holds is the one between labels


class Attributes(NamedTuple):
    """The name of each place, and the places that each cell of labels names."""

    names: list[str]
    places: Mapping[str, list[int]]
    is_certain: bool = True

    def of(self, cell: str) -> NDArray:
        bits = np.zeros(len(self.names), np.uint8)
        bits[self.places[cell] if cell else []] = 1
        return bits


def note_on_attributes(where: str) -> str:
    return f"{where} is multi-label, so it gives the column {ATTRIBUTES}, and no label"


def attributes_in(
    cells: Iterable[str], unlabelled: bool, names: Sequence[str] = (), in_rows: bool = False
) -> Attributes | None:
    """Return None unless the cells are multi-label.

    Lists and `a|b` are certain. `3 4`, `scab rust` and an image's several rows (`in_rows`) count
    only if the user wants no label. `names` are those that the file declares for its ids.
    """
    cells = sorted(set(cells) - {""})
    if is_certain := any(map(_is_list, cells)):
        labels = [_listed(cell) if _is_list(cell) else [cell] for cell in cells]
    else:
        mark = next((each for each in _MARKS if any(each in cell for cell in cells)), "|")
        is_certain = mark == "|" and any(re.fullmatch(r".+\|.+", cell) for cell in cells)
        of_ids = any(re.fullmatch(r"\d+([ ,;]+\d+)+", cell) for cell in cells)
        if is_certain or of_ids or joined_label(cells):
            labels = [[*filter(None, map(str.strip, cell.split(mark)))] for cell in cells]
        elif in_rows:
            labels = [[cell] for cell in cells]
        else:
            return None
    found = _as_bits(cells, labels, names) or _as_sets(cells, labels, names)
    if found and is_certain and found.is_certain:
        return found
    return found._replace(is_certain=False) if found and unlabelled else None


def joined_label(names: Iterable[str]) -> str | None:
    """Find `scab rust` beside `scab` and `rust`, or `haze road` among other sets of few words."""
    words = {name: re.split(r"[ ,;+/&]+", name) for name in names}
    composed = [name for name, parts in words.items() if len(parts) > 1]
    vocabulary = {word for parts in words.values() for word in parts}
    of_others = [name for name in composed if words.keys() >= set(words[name])]
    lengths = {len(parts) for parts in words.values()}
    # One class of that kind, such as `baseball bat`, occurs among many plain ones.
    if 10 * len(of_others) > len(words) or (len(vocabulary) < len(words) and len(lengths) > 2):
        return (of_others or composed)[0]
    # In `cat,sofa` each part is in other cells too, unlike those of `tench, Tinca tinca`.
    lists = {name: parts for name in words if (parts := re.split(r" *[,;] *", name))[1:]}
    uses = Counter(part for parts in lists.values() for part in parts)
    shared = [name for name, parts in lists.items() if min(map(uses.__getitem__, parts)) > 1]
    return shared[0] if 2 * len(shared) > len(lists) else None


def is_multi_hot(rows: NDArray, unlabelled: bool) -> bool:
    """Rows of 0 and 1 that have no more than a single 1 may be classes, of which some lack."""
    if rows.dtype.kind not in "biuf" or not np.isin(rows, (0, 1)).all():
        return False
    return unlabelled or bool((rows.sum(axis=1) > 1).any())


def _is_list(cell: str) -> bool:
    return cell.startswith("[") and cell.endswith("]")


def _listed(cell: str) -> list[str]:
    """Read a list as JSON or Python writes it, or numpy, which has no commas.

    An empty label stands for whatever is no label: a fraction, a null, a record.
    """
    if "," not in cell:
        return list(map(_label, re.findall(r"""'[^']*'|"[^"]*"|\S+""", cell[1:-1])))
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return [_label(repr(each)) for each in ast.literal_eval(cell)]
    return [""]


def _label(literal: str) -> str:
    with suppress(ValueError, SyntaxError, TypeError):
        if isinstance(value := ast.literal_eval(literal), str):
            return value
        if isinstance(value, int | float) and value >= 0 and not value % 1:
            return str(int(value))
    return ""


def _as_bits(cells: list[str], labels: list[list[str]], names: Sequence[str]) -> Attributes | None:
    """Lists of 0 and 1 of one length are the attributes themselves. One-hot ones may be classes."""
    if len(widths := set(map(len, labels))) != 1 or (width := max(widths)) < 2:
        return None
    if not {"0", "1"}.issuperset(label for each in labels for label in each):
        return None
    places = [[place for place, bit in enumerate(each) if bit == "1"] for each in labels]
    named = list(names) if len(names) == width > 2 else list(map(str, range(width)))
    is_certain = any(len(each) > 1 for each in places)
    return Attributes(named, dict(zip(cells, places, strict=True)), is_certain)


def _as_sets(cells: list[str], labels: list[list[str]], names: Sequence[str]) -> Attributes | None:
    """A label that comes twice in a cell counts objects or is a word, which bits cannot say."""
    every: Collection[str] = sorted({label for each in labels for label in each})
    repeats = any(len(set(each)) < len(each) for each in labels)
    if not every or "" in every or repeats or are_sentences(every) or -1 in map(as_id, every):
        return None
    ids, found = numbered(every)
    found = found or [*names, *map(str, range(len(names), max(ids.values()) + 1))]
    places = {cell: [*map(ids.__getitem__, each)] for cell, each in zip(cells, labels, strict=True)}
    # Whole numbers that are always as many may as well be a box or a point.
    lengths = set(map(len, labels))
    is_vector = not names and len(lengths) == 1 and all(map(str.isdigit, every))
    return Attributes(found, places, max(lengths) > 1 and not is_vector)
