"""Doubts and notes about a result as a whole, in whatever layout it came."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.schema import IMAGE
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.attributes import TAKE_AS_ATTRIBUTES, joined_label
from batchwell_service.ingest.published import CATALOGUE, owner_of
from batchwell_service.ingest.source.classes import (
    SIGNS,
    TAKE_THE_IMAGES_ALONE,
    are_sentences,
    as_id,
)
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.flags import Flags, renaming
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.store.manifest import Manifest

_SLIVER = 32  # levels
_ENOUGH_TO_VARY = 10  # images of a split
_MAY_LACK_LABELS = re.compile("test|unlabel|.*pred").match  # as in Kaggle's competitions
_IF_DISTINCT = "If each is a class of its own, give --distinct-classes"

Labels = Mapping[str, Counter[int]]  # how many images each split has of each label


class Tally:
    """Each split's labels, and the range of the levels, as they stream past."""

    def __init__(self) -> None:
        self.labels: dict[str, Counter[int]] = defaultdict(Counter)
        self.lowest, self.highest = 255, 0

    def add_labels(self, split: str, labels: Iterable[int]) -> None:
        self.labels[split].update(labels)

    def add_levels(self, levels: NDArray) -> None:
        if self.is_sliver:
            self.lowest = int(levels.min(initial=self.lowest))
            self.highest = int(levels.max(initial=self.highest))

    @property
    def is_sliver(self) -> bool:
        return self.highest - self.lowest < _SLIVER

    @property
    def counts(self) -> dict[str, int]:
        return {split: labels.total() for split, labels in self.labels.items()}

    @property
    def highest_label(self) -> int:
        return max(map(max, self.labels.values()), default=-1)

    def notes(self) -> Iterator[str]:
        if self.is_sliver and self.lowest <= self.highest:
            yield f"the levels fill only {self.lowest}..{self.highest} of 0..255, as masks do"


def check_labels(labels: Labels, contents: Contents, flags: Flags) -> list[str]:
    """Raise at the marks that a misreading leaves on labels, and return the notes."""
    ids = {split: set(counts) - {-1} for split, counts in labels.items()}
    if not (every := set().union(*ids.values())):
        return []
    notes = [f"all labels are {min(every)}"] if len(every) == 1 else []
    asked_for = bool(flags.labels or flags.label_column)
    for split in sorted(labels.keys() - set(flags.unlabelled_splits)):
        if not ids[split] and _MAY_LACK_LABELS(split):
            notes += [] if split.startswith("unlabel") else [f"{split} has no labels"]
        elif not ids[split]:
            raise InvalidInput(
                f"{split} has no labels, although another split has: add them to the source, name "
                "them with --labels FILE (for ImageNet, its devkit) or --label-column NAME, or "
                f"give --unlabelled {split}"
            )
        elif len(ids[split]) == 1 < len(every) and labels[split].total() >= _ENOUGH_TO_VARY:
            alike = f"all of {split}'s labels are {min(ids[split])}"
            if contents.labelled_by and split != "train" and not asked_for:
                raise InvalidInput(
                    f"{alike} in {first_few(contents.labelled_by)}, which may be a placeholder: "
                    f"give --unlabelled {split}, or confirm them with --label-column NAME"
                )
            notes.append(alike)
    names = {label: name for label, name in enumerate(contents.class_names) if label in every}
    if contents.labelled_by and not asked_for and are_sentences(names.values()):
        raise InvalidInput(
            f"the labels in {first_few(contents.labelled_by)} look like captions, such as "
            f"{names[min(names)]!r:.60}: {TAKE_THE_IMAGES_ALONE}, or confirm them with "
            "--label-column NAME"
        )
    if contents.labelled_by and not asked_for and list(contents.class_names) == SIGNS:
        raise InvalidInput(
            f"the labels in {first_few(contents.labelled_by)} are -1 and 1, and -1 usually means "
            "no label: confirm that they are two classes with --label-column NAME"
        )
    if not (flags.distinct_classes or flags.classes_from):
        _check_spellings(ids, names)
        _check_one_label_each(names.values() if contents.labelled_by else (), contents)
    if strangers := sorted(every - (ids.get("train") or every)):
        named = first_few([names.get(label, str(label)) for label in strangers])
        notes.append(f"train has no image of the class {named}")
    return notes


def _check_spellings(ids: Mapping[str, set[int]], names: Mapping[int, str]) -> None:
    spellings = defaultdict(list)
    for name in dict.fromkeys(names.values()):
        if (number := as_id(name)) is not None:
            spellings[str(number)].append(name)
        elif len(name) > 2:  # A and a may well be two letters
            folded = unicodedata.normalize("NFKC", name).casefold().strip().rstrip(".,;")
            spellings[re.sub(r"[\s_-]+", " ", folded)].append(name)
    pairs = [(alike[:1], alike[1:]) for alike in spellings.values() if len(alike) > 1]
    # A class that only one split has, beside one that only the other has, may be the same.
    named = {
        split: {names[n] for n in each if n in names and as_id(names[n]) is None}
        for split, each in ids.items()
    }
    first = named.get("train") or next(filter(None, named.values()), set())
    pairs += [(sorted(each - first), sorted(first - each)) for each in named.values() if each]
    for ours, theirs in pairs:
        if ours and theirs:
            raise InvalidInput(
                f"{first_few(ours)} may be another spelling of {first_few(theirs)}: join each pair "
                f"with --rename-class OLD=NEW, such as {renaming(ours[0], theirs)}. {_IF_DISTINCT}"
            )


def _check_one_label_each(names: Iterable[str], contents: Contents) -> None:
    if joined := joined_label(names):
        raise InvalidInput(
            f"{joined!r:.60} in {first_few(contents.labelled_by)} looks like several labels: "
            f"{TAKE_AS_ATTRIBUTES}. {_IF_DISTINCT}"
        )


def check_official_counts(name: str, labels: Labels, class_names: Sequence[str]) -> list[str]:
    """Under a catalogue name, a split is whole or absent. Return notes on those that are absent."""
    if (entry := CATALOGUE.get(name)) is None:
        return []
    for split, counts in labels.items():
        if (official := entry.counts.get(split, 0)) != counts.total():
            raise _unofficial(name, f"{split} has {counts.total():,} images, not {official:,}")
    classes = max(len(class_names), *(max(counts) + 1 for counts in labels.values()))
    if classes > len(entry.class_names) > 0:
        raise _unofficial(name, f"it has {classes} classes, not {len(entry.class_names)}")
    absent = entry.counts.keys() - labels.keys() - {"extra"}
    return [f"the official {name} also has the split {split}" for split in sorted(absent)]


def check_official(name: str, path: Path, manifest: Manifest) -> None:
    """Under a catalogue name, the images are that dataset's, unless a flag has shaped them."""
    if (entry := CATALOGUE.get(name)) is None:
        return
    if (other := owner_of(path.resolve().name)) not in (None, name):
        raise _unofficial(name, f"{path.resolve().name} is named for {other}")
    if {"size", "crop", "ops"} & {*manifest.provenance}:
        return
    if manifest.image_shape != entry.image_shape:
        found = manifest.image_shape or "of mixed sizes"
        raise _unofficial(name, f"the images are {found}, not {entry.image_shape}")
    train = manifest.entries(IMAGE).get("train")
    if (
        train
        and train.stats
        and entry.mean
        and not np.allclose(train.stats.mean, entry.mean, 0, 1e-6)
    ):
        raise _unofficial(name, "train's pixels have another mean")


def _unofficial(name: str, cause: str) -> InvalidInput:
    return InvalidInput(
        f"this is not the official {name} ({cause}), which programs expect under that name: give "
        f"it another, as in `batchwell import my-{name} PATH`"
    )
