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

names_a_shard = re.compile(r".*(shard|part|batch|chunk|images)[-_ ]?\d+", re.IGNORECASE).fullmatch


def pattern_of(name: str) -> str:
    """Return what the shards of one series have in common."""
    return folder_of(name) + _NUMBER.sub("#", _plain(name))


def check_series(tree: FileTree, splits: Mapping[str, str], numbers: int = 9) -> None:
    """`splits` has the split of each file. Subpaths are the user's own word on what belongs.

    Names that differ in more than `numbers` numbers are no series.
    """
    series = defaultdict[str, dict[str, list[str]]](lambda: defaultdict(list))
    for file in () if tree.chosen else sorted(splits, key=natural_order):
        series[splits[file]][pattern_of(file)].append(file)
    for split, by_pattern in series.items():
        files = next(iter(by_pattern.values()))
        if (len(by_pattern) > 1 or len(_changing(files)) > numbers) and not tree.flags.gives_splits:
            first, second, *_ = [each[0] for each in by_pattern.values()] + files[1:]
            raise InvalidInput(
                f"{first} and {second} would be one split, but are not named as shards of one set: "
                f"say which files form which with --split NAME=SUBPATH, or join all with --split "
                f"{split}"
            )
        for files in by_pattern.values():
            check_whole(files, split)


def _plain(file: str) -> str:
    return _HASH.sub("", name_of(file))


def _changing(files: list[str]) -> list[tuple[str, ...]]:
    places = zip(*(_NUMBER.findall(_plain(file)) for file in files), strict=True)
    return [digits for digits in places if len(set(digits)) > 1]


def check_whole(files: list[str], split: str) -> None:
    if whole := re.search(r"(\d+)-of-(\d+)", name_of(files[0])):
        present = {int(n) for file in files for n in re.findall(r"(\d+)-of-", name_of(file))}
        if len(present) < (count := int(whole[2])):
            number = min(set(range(count in present, len(present) + 2)) - present)
            missing = _plain(files[0]).replace(f"{whole[1]}-of", f"{number:0{len(whole[1])}}-of")
            raise InvalidInput(
                f"{folder_of(files[0])}{missing} is missing: add it, {_TAKE_THE_REST}"
            )
        if len({*map(_plain, files)}) < len(files):
            raise InvalidInput(
                f"{files[0]} is one of {count} shards, and there are {len(files)}: remove "
                f"the old ones, {_TAKE_THE_REST}"
            )
    elif len(changing := _changing(files)) == 1:
        (digits,) = changing
        # Another split's numbers may go on where train's end.
        if split == "train" and (digits[0][0] == "0" or len(digits[0]) == 1) and int(digits[0]) > 1:
            raise InvalidInput(f"shards are missing before {files[0]}: add them, {_TAKE_THE_REST}")
        for (before, after), (low, high) in zip(pairwise(files), pairwise(digits), strict=True):
            if int(high) > int(low) + 1:
                raise InvalidInput(
                    f"shards are missing between {before} and {after}: add them, {_TAKE_THE_REST}"
                )
