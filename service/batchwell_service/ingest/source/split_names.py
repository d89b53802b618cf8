"""The words by which folders and files name a split."""

import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

_SPLIT_SPELLINGS = {"training": "train", "testing": "test", "valid": "val", "validation": "val"}
_SPLITS = ("train", "val", "test", "extra", "dev", "eval", "holdout", "unlabeled", "unlabelled")
FILLER_WORDS = {"set", "data", "dataset", "images", "image", "imgs", "img", "split", "final"}


def split_named(word: str) -> str | None:
    """Return the split that a folder or part of a file's name stands for, if any."""
    word = re.sub(r"_\d+x\d+$", "", word.lower())
    return _SPLIT_SPELLINGS.get(word, word if word in _SPLITS else None)


def words_of(name: str) -> list[str]:
    """Return a name's words in lower case, without its numbers: trainLabels_2 has two."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def split_within(name: str) -> str | None:
    """Return the split that one of a name's words stands for, as in seg_train or trainLabels."""
    words = [re.sub("(?<=.{3})(set|data|labels?|list|images)$", "", w) for w in words_of(name)]
    splits = set(filter(None, map(split_named, words)))
    return splits.pop() if len(splits) == 1 else None


def split_and_no_more(name: str) -> str | None:
    """Return the split that a name such as val2017 or test_images says. test_tubes says none."""
    return split_within(name) if len(set(words_of(name)) - FILLER_WORDS) == 1 else None


@lru_cache(maxsize=4096)
def split_of_path(path: str) -> str | None:
    """Return the split that a path names, by the deepest part of it that names one."""
    return next(filter(None, map(split_within, reversed(path.split("/")))), None)


def as_split(name: str) -> str:
    """Return a name as a split may have it: `gaussian noise` becomes `gaussian_noise`."""
    name = unicodedata.normalize("NFKC", name)
    return split_named(name) or re.sub(r"[^a-z0-9_-]+", "_", name.lower()).strip("_-")[:64]


def natural_order(name: str) -> list[tuple[str, int]]:
    """A key that sorts part_2 before part_10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,18})", name)]


def are_splits(values: Collection[str]) -> bool:
    """Whether a column's distinct values name splits. One class may well be `train`."""
    exact = set(filter(None, map(split_named, values)))
    return bool(exact) and (all(map(split_within, values)) or 1 < len(exact) >= len(values) / 2)
