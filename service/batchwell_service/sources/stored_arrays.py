"""Sorts named arrays into splits, images and labels, for .npy, .npz and HDF5 files."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput
from batchwell_service.sources.arrays import Header, checked_labels
from batchwell_service.sources.classes import numbered
from batchwell_service.sources.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.sources.levels import LevelScale
from batchwell_service.sources.source import Source, name_of
from batchwell_service.sources.split_names import as_split, natural_order, split_named, words_of
from batchwell_service.store.writer import MAX_CLASSES

_LABEL_WORDS = {"labels", "label", "y", "targets", "target"}
_IMAGE_WORDS = {"images", "image", "imgs", "img", "x", "data"}


class Stored(NamedTuple):
    """An array in a file. `opened` lends something that slices as an array does."""

    file: str
    key: str | None  # None for a file's only array, if it has no name of its own
    header: Header
    opened: Callable[[], AbstractContextManager[Any]]

    def __str__(self) -> str:
        return f"{self.key} in {self.file}" if self.key else self.file

    @property
    def name(self) -> str:
        return self.key or name_of(self.file).rpartition(".")[0]

    @property
    def rows(self) -> int:
        return self.header.shape[0] if self.header.shape else 0


def images_in(headers: Iterable[Header]) -> int:
    """Return how many images arrays of these shapes would hold."""
    return sum(each.shape[0] for each in headers if each.dtype == np.uint8 and len(each.shape) > 2)


def read_arrays(
    source: Source, layout: str, files: list[str], arrays_of: Callable[[str], list[Stored]]
) -> Contents:
    """`arrays_of` lists the arrays of a file."""
    suffixes = "|".join({file.rpartition(".")[2] for file in files})
    images, labels, warnings = list[Stored](), list[Stored](), list[str]()
    for file in files:
        source.use(file)
        for stored in (held := arrays_of(file)):
            role = _role(stored, source.guidance.label_column, held)
            if role is None:
                warnings.append(
                    f"{stored} was left out: its name says neither images nor labels. "
                    "--label-column NAME takes an array for the labels"
                )
            else:
                (images if role == "images" else labels).append(stored)
    if not labels:  # `--split` need not name the file of labels that serves all splits
        for file in source.find_companions(rf"labels\.({suffixes})"):
            source.use(file)
            labels = arrays_of(file)
    splits = _by_split(source, images, labels)
    if source.guidance.unlabelled:
        splits = {split: (shards, []) for split, (shards, _) in splits.items()}
    given = {str(each): each for _, parts in splits.values() for each in parts}
    ids, class_names = _ids_of_names(given.values())

    def chunks() -> Iterator[Chunk]:
        others = (each for each in images if each.header.dtype != np.uint8)
        scale = LevelScale(block for stored in others for block in _blocks(stored))
        for split, (shards, parts) in splits.items():
            every_label, start = _labels(shards, parts, ids), 0
            for stored in shards:
                for block in _blocks(stored):
                    levels = scale.convert(block, str(stored))
                    yield Chunk(split, levels, every_label[start : start + len(block)])
                    start += len(block)

    count = sum(each.rows for shards, _ in splits.values() for each in shards)
    return Contents(layout, chunks(), None, count, class_names, warnings, list(given))


def _words(name: str) -> list[str]:
    """As `words_of`, which would leave xtrain and trainx whole."""
    return words_of(re.sub(r"(?i)\b([xy]?)(train|test|val)([xy]?)\b", r"\1_\2_\3", name))


def _role(stored: Stored, label_column: str | None, held: list[Stored]) -> str | None:
    words, axes = set(_words(stored.name)), len(stored.header.shape)
    if label_column and f"_{label_column}_" in f"_{stored.name.replace('/', '_')}_":
        return "labels"
    if words & {"names", "name", "list"}:
        return None
    if words & _LABEL_WORDS or stored.name == "arr_1":
        return None if label_column else "labels"
    if words & _IMAGE_WORDS or stored.name == "arr_0":
        return None if axes < 2 and len(held) > 1 else "images"
    if axes > 2 and not any(each is not stored and len(each.header.shape) > 2 for each in held):
        return "images"
    return "images" if axes > 2 and split_named(stored.name) else None


def _split_named_by(stored: Stored) -> str | None:
    words = [*_words(stored.name), *reversed(_words(stored.file))]
    return next(filter(None, map(split_named, words)), None)


def _are_versions(images: list[Stored], labels: list[Stored]) -> bool:
    """As in CIFAR-10-C, several versions of one set of images may share a file of labels."""
    every = [*images, *labels]
    one_each = len({each.file for each in every}) == len(every)
    return len(labels) == 1 < len(images) and one_each and len({each.rows for each in every}) == 1


def _by_split(
    source: Source, images: list[Stored], labels: list[Stored]
) -> dict[str, tuple[list[Stored], list[Stored]]]:
    """Return each split's arrays of images and of labels, in order."""
    if _are_versions(images, labels) and not any(map(_split_named_by, images)):
        versions = defaultdict(list)
        for each in images:
            stem = name_of(each.file).rpartition(".")[0]
            versions[source.split_of(each.file, as_split(stem))].append(each)
        return {split: (arrays, labels * len(arrays)) for split, arrays in versions.items()}
    if source.chosen and len(labels) == 1 and labels[0].file not in source.chosen:
        labels = [labels[0]._replace(file=each.file) for each in images]
    # The guess stays in the key, so that splits which a flag merges keep their own labels.
    groups = defaultdict[tuple[str, str], tuple[list[Stored], list[Stored]]](lambda: ([], []))
    for role, arrays in enumerate((images, labels)):
        for each in sorted(arrays, key=lambda each: natural_order(f"{each.file}/{each.key}")):
            guessed = _split_named_by(each) or "train"
            groups[source.split_of(each.file, guessed), guessed][role].append(each)
    splits = defaultdict[str, tuple[list[Stored], list[Stored]]](lambda: ([], []))
    for (split, _), (shards, parts) in groups.items() or [(("train", ""), ([], []))]:
        if not shards:
            seen = f", although {parts[0]} holds its labels" if parts else ""
            raise InvalidInput(
                f"no array holds {split}'s images{seen}: name it 'images', and give it the shape "
                "NHW, NHWC or NCHW"
            )
        if not source.guidance.gives_splits:
            _check_shards(split, "images", shards)
        if len(parts) not in (0, 1, len(shards)) or len({each.file for each in parts}) < len(parts):
            raise InvalidInput(
                f"{split} has {len(shards)} array(s) of images and {len(parts)} of labels, such as "
                f"{parts[0]} and {parts[1]}: choose with --label-column NAME, or add what is "
                "missing"
            )
        if len(parts) > 1 and not source.guidance.gives_splits:
            _check_shards(split, "labels", parts)
        splits[split][0].extend(shards)
        splits[split][1].extend(parts)
    return splits


def _check_shards(split: str, role: str, shards: list[Stored]) -> None:
    """Arrays are shards if their names differ only in a number, which leaves no gap."""
    names = [natural_order(str(each)) for each in shards]
    for (first, before), (second, after) in pairwise(zip(shards, names, strict=True)):
        changes = [(a, b) for a, b in zip(before, after, strict=False) if a != b]
        if len(before) != len(after) or len(changes) != 1 or changes[0][0][0] != changes[0][1][0]:
            raise InvalidInput(
                f"both {first} and {second} would be {split} {role}: give each its split with "
                "--split NAME=SUBPATH, or join them with --split train"
            )
        if changes[0][1][1] != changes[0][0][1] + 1:
            raise InvalidInput(
                f"a shard seems to be missing between {first} and {second}: add it, or say which "
                "files form a split with --split NAME=SUBPATH"
            )
    whole = re.search(r"-of-(\d+)", shards[0].file)
    if whole and int(whole[1]) != len(shards):
        raise InvalidInput(
            f"{shards[0].file} is one of {int(whole[1])} shards, and there are {len(shards)}: add "
            "the rest, or take these with --split NAME=SUBPATH"
        )


def _texts(labels: Array) -> list[str]:
    values = labels.ravel().tolist()
    return [
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values
    ]


def _ids_of_names(labels: Iterable[Stored]) -> tuple[dict[str, int], list[str]]:
    names = set()
    for stored in labels:
        if stored.header.dtype.kind in "SUO":
            with stored.opened() as array:
                names.update(_texts(np.asarray(array)))
    return numbered(sorted(names))


def _labels(shards: Sequence[Stored], parts: Sequence[Stored], ids: dict[str, int]) -> Array:
    counts = [each.rows for each in shards]
    if not parts:
        return np.full(sum(counts), -1)
    if len(parts) != len(shards):
        later = [each.rows for each in parts[1:]]
        counts = [sum(counts) - sum(later), *later]
    checked = []
    for stored, count in zip(parts, counts, strict=True):
        with stored.opened() as array:
            given = np.asarray(array)
        if given.dtype.kind in "SUO":
            given = np.array([ids[name] for name in _texts(given)]).reshape(given.shape)
        checked.append(checked_labels(given, count, str(stored), -1, MAX_CLASSES - 1))
    return np.concatenate(checked)


def _blocks(stored: Stored) -> Iterator[Array]:
    """Yield an array of images as NCHW, a few MiB at a time."""
    with stored.opened() as array:
        shape = array.shape
        if array.dtype.kind not in "biuf":
            raise InvalidInput(
                f"{stored} holds {array.dtype}: save the images as an array of uint8"
            )
        first, last = (len(shape) == 4 and shape[axis] in (1, 3) for axis in (1, 3))
        if len(shape) != 3 and first == last:
            cause = (
                "could be NHWC or NCHW" if first else "is not NHW, or NHWC or NCHW with C = 1 or 3"
            )
            raise InvalidInput(f"{stored} has the shape {shape}, which {cause}: reshape it")
        rows = max(1, CHUNK_BYTES // max(1, math.prod(shape[1:]) * array.dtype.itemsize))
        for start in range(0, shape[0] if all(shape) else 0, rows):
            block = np.asarray(array[start : start + rows])
            yield block.transpose(0, 3, 1, 2) if last else block if first else block[:, None]
