"""The words by which folders and files name a split."""

import re

_SPLIT_SPELLINGS = {"training": "train", "testing": "test", "valid": "val", "validation": "val"}
_SPLITS = ("train", "val", "test", "extra", "dev", "eval", "holdout", "unlabeled", "unlabelled")


def split_named(word: str) -> str | None:
    """Return the split that a folder or part of a file's name stands for, if any."""
    word = re.sub(r"_\d+x\d+$", "", word.lower())
    return _SPLIT_SPELLINGS.get(word, word if word in _SPLITS else None)


def split_within(name: str) -> str | None:
    """Return the split that one of a name's words stands for, as in seg_train or test1."""
    splits = set(filter(None, map(split_named, re.findall("[a-z]+", name.lower()))))
    return splits.pop() if len(splits) == 1 else None
