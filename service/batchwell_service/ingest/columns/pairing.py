"""Says which file of a second folder belongs to which image.

The first rule that pairs any files is the only one used, so that a looser one never fills a gap.

1. Their relative paths agree, without the suffix. `train/masks/cat/1.png` goes with
   `images/train/cat/1.jpg`.
2. They agree without an ending that all of a side share, such as `_mask` or `x2`.
3. The numbers in their names agree, as in `img00000007.png` and `img-mean-std-00000007.npy`.

A file never goes with an image of another split's folder. One that fits two images is refused.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.split_names import split_named, split_of_path, split_within
from batchwell_service.ingest.source.tree import folder_of, name_of

_ENDING = re.compile(r"([-_.][A-Za-z][A-Za-z0-9]*|x\d)+$")  # as in _gtFine_labelIds, or DIV2K's x2
_NUMBER = re.compile(r"0*([0-9]+)")
_WRAPPERS = {"images", "imgs"}
_WAY_OUT = "leave one out with --exclude PATTERN"

Places = Mapping[str, Hashable]  # what must agree in two folders, by folder


def pair(images: Sequence[str], files: Sequence[str]) -> tuple[dict[str, str], str]:
    """Return the file of each image that has one, and the rule that paired them."""
    sides = set(map(folder_of, images)), set(map(folder_of, files))
    top = len(folder_of(os.path.commonprefix([*sides[0], *sides[1]])))  # noqa: RUF071
    splits = {folder: split_of_path(folder[top:]) for folder in sides[0] | sides[1]}
    by_folders = [_places(sides, spelling) for spelling in (split_named, split_within)]
    anywhere = dict.fromkeys(splits, ())
    for (rule, ours), (_, theirs) in zip(_names(images), _names(files), strict=True):
        if set(ours.values()).isdisjoint(theirs.values()):
            continue
        for places in (*by_folders, anywhere):
            pairs = [
                (image, file)
                for image, file in _joined(ours, theirs, places)
                if len({splits[folder_of(image)], splits[folder_of(file)]} - {None}) < 2
            ]
            # Classes may each number their files, so a name alone must leave no doubt.
            is_flat = len(sides[1]) == len({splits[folder] for folder in sides[1]})
            if pairs and (places is not anywhere or is_flat or len(pairs) == len(files)):
                return one_to_one(pairs), rule
    return {}, ""


def _names(files: Sequence[str]) -> Iterator[tuple[str, dict[str, Hashable]]]:
    """Yield each rule, with what it takes for the files' names."""
    stems = {file: name_of(file).rpartition(".")[0] for file in files}
    yield "by name", {**stems}
    shared = os.path.commonprefix([stem[::-1] for stem in stems.values()])[::-1]  # noqa: RUF071
    if ending := _ENDING.search(shared):
        stems = {file: stem.removesuffix(ending[0]) for file, stem in stems.items()}
    yield "by name, without the ending that all share", {**stems}
    numbers = ((file, tuple(_NUMBER.findall(stem))) for file, stem in stems.items())
    yield "by the number in the name", {file: found for file, found in numbers if found}


def _places(sides: Sequence[Collection[str]], spelling: Callable[[str], str | None]) -> Places:
    """Leave of each path what tells folders apart: train/masks/cat and images/train/cat agree."""
    parts = {
        folder: dict.fromkeys(spelling(part) or part for part in folder.split("/")[:-1])
        for side in sides
        for folder in side
    }
    telling = set[str]()
    for side in sides:
        counts = Counter(part for folder in side for part in parts[folder])
        telling.update(part for part in counts.keys() - _WRAPPERS if counts[part] < len(side))
    return {folder: tuple(filter(telling.__contains__, each)) for folder, each in parts.items()}


def _joined(
    images: Mapping[str, Hashable], files: Mapping[str, Hashable], places: Places
) -> Iterator[tuple[str, str]]:
    by_key: dict[Hashable, list[str]] = {}
    for file, name in files.items():
        by_key.setdefault((places[folder_of(file)], name), []).append(file)
    for image, name in images.items():
        for file in by_key.get((places[folder_of(image)], name), [])[:2]:  # two show a doubt
            yield image, file


def one_to_one(pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    files, images = dict[str, str](), dict[str, str]()
    for image, file in pairs:
        if files.setdefault(image, file) != file:
            raise InvalidInput(
                f"both {files[image]} and {file} could belong to {image}: {_WAY_OUT}"
            )
        if images.setdefault(file, image) != image:
            raise InvalidInput(
                f"{file} could belong to both {images[file]} and {image}: {_WAY_OUT}"
            )
    return files
