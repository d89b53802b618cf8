"""From labels as files have them, ids or names, to one list of classes."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.store.columns.classes import MAX_CLASSES

TAKE_THE_IMAGES_ALONE = "give --class-depth 0 to go without labels"
SIGNS = ["-1", "1"]

_WHOLE_NUMBER = re.compile(r"(-1|\d{1,18})(\.0*)?", re.ASCII).fullmatch
_WITH_EXPONENT = re.compile(r"-?\d(\.\d+)?[eE]\+0\d", re.ASCII).fullmatch
_LITTLE_WORDS = {"a", "an", "the", "of", "with", "is", "are", "on", "in", "at", "and"}


def composed(name: str) -> str:
    """macOS writes é as two characters, and other systems as one."""
    return name if name.isascii() else unicodedata.normalize("NFC", name)


def as_id(label: str) -> int | None:
    if number := _WHOLE_NUMBER(label):
        return int(number[1])
    if _WITH_EXPONENT(label) and (value := float(label)).is_integer() and value >= -1:
        return int(value)
    return None


def is_several_labels(text: str) -> bool:
    """As in `[1, 4]`, `['cat', 'dog']`, `1 4` or `cat|dog`."""
    return re.fullmatch(r"\[.*\]|\d+([ ,;]+\d+)+|.+\|.+", text, re.DOTALL) is not None


def are_sentences(names: Collection[str]) -> bool:
    """Whether most have four words, with a little one among them, as a car's name has not."""
    words = [name.lower().split() for name in names]
    sentences = sum(len(each) >= 4 and not _LITTLE_WORDS.isdisjoint(each) for each in words)
    return 2 * sentences > len(names)


def numbered(labels: Iterable[str]) -> tuple[dict[str, int], list[str]]:
    """Return each label's id, and the class names. Whole numbers are their own ids.

    Names are numbered in sorted order, as are numbers too large to be ids, and -1 beside only 1.
    """
    distinct = dict.fromkeys(labels)
    ids = {label: n for label in distinct if (n := as_id(label)) is not None and n < MAX_CLASSES}
    if len(ids) < len(distinct):
        found, names = sorted_names(label for label in distinct if ids.get(label) != -1)
        return ids | found, names
    return (
        ({k: max(n, 0) for k, n in ids.items()}, SIGNS) if {*ids.values()} == {-1, 1} else (ids, [])
    )


def sorted_names(names: Iterable[str]) -> tuple[dict[str, int], list[str]]:
    """Number names as `ImageFolder` does. Of two Unicode forms of one, the first stands."""
    spelling: dict[str, str] = {}
    firsts = {name: spelling.setdefault(composed(name), name) for name in names}
    classes = sorted(spelling.values())
    ids = {name: number for number, name in enumerate(classes)}
    return {name: ids[first] for name, first in firsts.items()}, classes


def united(lists: Sequence[Sequence[str]]) -> list[str]:
    """Return one class list for files that each have their own."""
    names = list(dict.fromkeys(name for each in lists for name in each))
    if whole := [each for each in lists if len(set(each)) == len(names)]:
        return list(whole[0])
    return sorted(names) if all(list(each) == sorted(each) for each in lists) else names


def renumbering(own: Sequence[str], target: Sequence[str], whose: str) -> NDArray:
    """Return the target's id for each of the own ids. The last entry keeps -1 as it is."""
    own, target = list(map(composed, own)), list(map(composed, target))
    if own == target[: len(own)]:
        return np.array([*range(len(own)), -1])
    ids = {name: number for number, name in enumerate(target)}
    if strangers := [name for name in own if name not in ids]:
        raise InvalidInput(
            f"{whose} has no class {first_few(strangers)}, only {first_few(target)}: "
            "give --rename-class OLD=NEW for each, or leave out --classes-from"
        )
    if twice := [name for n, name in enumerate(target) if ids[name] != n and name in own]:
        raise InvalidInput(f"{whose} has two classes named {twice[0]}: give each a name of its own")
    return np.array([*(ids[name] for name in own), -1])


def which_column(file: str, names: Sequence[str]) -> str:
    return (
        f"{file} may have labels, and nothing says in which column: --label-column takes one of "
        f"{first_few(names, 8)}. If it has none, {TAKE_THE_IMAGES_ALONE}"
    )
