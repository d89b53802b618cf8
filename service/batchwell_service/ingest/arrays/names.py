"""What the names of arrays say: images or labels, of which split, and which belong together."""

import re
from collections import defaultdict
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import groupby
from typing import Any, NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.mapping import ArrayHeader
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.shard_series import check_series, check_whole, pattern_of
from batchwell_service.ingest.source.split_names import (
    as_split,
    natural_order,
    split_named,
    words_of,
)
from batchwell_service.ingest.source.tree import FileTree, folder_of, name_of
from batchwell_service.ingest.source.unused_files import first_few

LABEL_WORDS = {"labels", "label", "y", "targets", "target"}
IMAGE_WORDS = {"images", "image", "imgs", "img", "x", "data"}
_OF_A_CLASS = re.compile(r"(class|cls|category|digit)[-_ =]?\d", re.IGNORECASE).search


class Stored(NamedTuple):
    """An array in a file. `opened` lends something that slices as an array does."""

    file: str
    key: str | None  # None for a file's only array, if it has no name of its own
    header: ArrayHeader
    opened: Callable[[], AbstractContextManager[Any]]

    def __str__(self) -> str:
        return f"{self.key} in {self.file}" if self.key else self.file

    @property
    def name(self) -> str:
        return self.key or name_of(self.file).rpartition(".")[0]

    @property
    def rows(self) -> int:
        return self.header.shape[0] if self.header.shape else 0


class Part(NamedTuple):
    """Arrays of images, and the one array of labels that covers them."""

    split: str
    shards: list[Stored]
    labels: Stored | None


def words_in(name: str) -> list[str]:
    """As `words_of`, which would leave xtrain and trainx whole."""
    return words_of(re.sub(r"(?i)\b([xy]?)(train|test|val)([xy]?)\b", r"\1_\2_\3", name))


def split_named_by(stored: Stored) -> str | None:
    words = [*words_in(stored.name), *reversed(words_in(stored.file))]
    return next(filter(None, map(split_named, words)), None)


def _subject(stored: Stored, columns: str) -> tuple[str, ...]:
    """Return what is left of an array's path and key without the words for its role."""
    key = "" if stored.key in (None, "arr_0", "arr_1") else stored.key
    text = f"{stored.file.rpartition('.')[0]}/{key}"
    roles = LABEL_WORDS | IMAGE_WORDS | {*words_in(columns)}
    words = {split_named(word) or word for word in words_in(text)} - roles
    return (*sorted(words), *re.findall(r"\d+", text))


def into_parts(
    tree: FileTree, images: list[Stored], labels: list[Stored], beside: list[Stored]
) -> list[Part]:
    """Pair the images with their labels. Those `beside` are outside the subpaths of `--split`."""
    columns = f"{tree.flags.label_column or ''} {tree.flags.image_column or ''}"
    images = sorted(images, key=lambda each: natural_order(f"{each.file}/{each.key}"))
    by_subject = defaultdict(list)
    for each in [*labels, *beside]:
        by_subject[_subject(each, columns)].append(each)
    if shared := _shared_labels(images, [*labels, *beside], bool(tree.chosen)):
        stems = (as_split(name_of(each.file).rpartition(".")[0]) for each in images)
        return [
            Part(tree.split_of(each.file, stem), [each], shared)
            for each, stem in zip(images, stems, strict=True)
        ]
    own = {str(each): by_subject[_subject(each, columns)] for each in images}
    paired = {str(each) for found in own.values() for each in found}
    groups, unpaired = (defaultdict[tuple[str, str], list[Stored]](list) for _ in range(2))
    for arrays, into in ((images, groups), ([x for x in labels if str(x) not in paired], unpaired)):
        for each in arrays:
            named = split_named_by(each)
            split = tree.split_of(each.file, named)
            into[split, named or ("train" if tree.flags.gives_splits else split)].append(each)
    if not images or unpaired.keys() - groups.keys():
        split, _ = min(unpaired.keys() - groups.keys()) if images else ("train", "")
        raise InvalidInput(
            f"no array holds {split}'s images: give it the shape NHW, NHWC or NCHW, and name it "
            "'images' or choose it with --image-column NAME"
        )
    parts = []
    for place, shards in groups.items():
        for file, held in groupby(shards, lambda each: each.file):
            _check_keys(file, [each.name for each in held], place[0])
        check_series(tree, {each.file: place[0] for each in shards}, numbers=1)
        parts += _paired(place[0], shards, [own[str(each)] for each in shards], unpaired[place])
    of_classes = [str(each) for each in images if _OF_A_CLASS(f"{each.file}/{each.key}")]
    if of_classes[1:] and not (labels or beside or tree.flags.unlabelled):
        raise InvalidInput(
            f"{first_few(of_classes)} may each hold one class: join them and add an array of "
            f"labels, or {TAKE_THE_IMAGES_ALONE}"
        )
    return parts


def _shared_labels(images: list[Stored], labels: list[Stored], chosen: bool) -> Stored | None:
    """As in CIFAR-10-C, several versions of one set of images may share a plain labels.npy."""
    every = [*images, *labels]
    is_plain = len(labels) == 1 and labels[0].name.lower() in LABEL_WORDS
    one_each = len({each.file for each in every}) == len(every)
    alike = len({(folder_of(each.file), each.rows) for each in every}) == 1
    several = len(images) > 1 or (chosen and bool(images))
    if is_plain and one_each and alike and several and not any(map(split_named_by, images)):
        return labels[0]
    return None


def _paired(
    split: str, shards: list[Stored], found: list[list[Stored]], unpaired: list[Stored]
) -> list[Part]:
    """Each shard has labels of its own, or one array has the labels of all, or none has any."""
    if all(len(each) == 1 for each in found) and not unpaired:
        return [Part(split, [shard], own) for shard, (own,) in zip(shards, found, strict=True)]
    every = list({str(each): each for own in [*found, unpaired] for each in own}.values())
    if not every or (
        len(every) == 1 and (unpaired or every[0].rows == sum(s.rows for s in shards))
    ):
        return [Part(split, shards, every[0] if every else None)]
    raise InvalidInput(
        f"it is not clear which labels, of {first_few(list(map(str, every)))}, belong to "
        f"{first_few(list(map(str, shards)))}: name each pair alike, as x_train_1 and y_train_1, "
        "or choose the labels with --label-column NAME"
    )


def _check_keys(file: str, keys: list[str], split: str) -> None:
    """`--split` joins files, but says nothing of the arrays in one."""
    if len(set(map(pattern_of, keys))) > 1:
        raise InvalidInput(
            f"both {keys[0]} and {keys[-1]} in {file} would be {split} images: choose one, as with "
            f"--image-column {keys[0]}, or name them x_train, x_test and so on. If each is a "
            "class, join them and add an array of labels"
        )
    check_whole(keys, split)
