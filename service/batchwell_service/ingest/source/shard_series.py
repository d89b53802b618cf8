"""The files of a split must be one series of shards, with none missing."""

import re
from collections import defaultdict
from collections.abc import Mapping
from itertools import pairwise

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.split_names import natural_order
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of

# Hugging Face, Spark and pyarrow put a hash or a UUID into each name.
_HASH = re.compile(r"(?<=of-\d{5})-[0-9a-f]+|\b(?=[-\d]*[a-f])[0-9a-f]{8,}(-[0-9a-f]{4,})*\b")
_NUMBER = re.compile(r"(?<!of-)(?<!\d)\d+")
_TAKE_THE_REST = "or take the rest with --split NAME=SUBPATH"


def check_series(tree: FileTree, splits: Mapping[str, str]) -> None:
    """`splits` has the split of each file. Subpaths are the user's own word on what belongs."""
    series = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for file in () if tree.chosen else sorted(splits, key=natural_order):
        series[splits[file]][folder_of(file) + _NUMBER.sub("#", _plain(file))].append(file)
    for split, by_pattern in series.items():
        if len(by_pattern) > 1 and not tree.flags.gives_splits:
            first, second, *_ = (files[0] for files in by_pattern.values())
            raise InvalidInput(
                f"{first} and {second} would be one split, but are not named as shards of one set: "
                f"say which files form which with --split NAME=SUBPATH, or join all with --split "
                f"{split}"
            )
        for files in by_pattern.values():
            _check_whole(files, split)


def _plain(file: str) -> str:
    return _HASH.sub("", name_of(file))


def _check_whole(files: list[str], split: str) -> None:
    places = zip(*(_NUMBER.findall(_plain(file)) for file in files), strict=True)
    changing = [digits for digits in places if len(set(digits)) > 1]
    if whole := re.search(r"(\d+)-of-(\d+)", name_of(files[0])):
        if len(files) < int(whole[2]):
            present = {int(n) for file in files for n in re.findall(r"(\d+)-of-", name_of(file))}
            number = f"{min(set(range(len(present) + 1)) - present):0{len(whole[1])}}"
            missing = folder_of(files[0]) + _plain(files[0]).replace(
                f"{whole[1]}-of", f"{number}-of"
            )
            raise InvalidInput(f"{missing} is missing: add it, {_TAKE_THE_REST}")
    elif len(changing) == 1:
        (digits,) = changing
        # Another split's numbers may go on where train's end.
        if split == "train" and digits[0].startswith("0") and int(digits[0]) > 1:
            raise InvalidInput(f"shards are missing before {files[0]}: add them, {_TAKE_THE_REST}")
        for (before, after), (low, high) in zip(pairwise(files), pairwise(digits), strict=True):
            if int(high) > int(low) + 1:
                raise InvalidInput(
                    f"shards are missing between {before} and {after}: add them, {_TAKE_THE_REST}"
                )
