"""Warnings about a result that is whole, but may not be what was meant."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.published import CATALOGUE, owner_of
from batchwell_service.ingest.source.classes import TAKE_THE_IMAGES_ALONE
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.store.manifest import Manifest

_SLIVER = 32  # levels; 12 bits in a 16-bit file give 16
_ENOUGH_TO_VARY = 10  # images of a split

# These two have the same file names, shapes and counts.
_TWINS = {
    "0c20c855955fcd6517a8692f0eb979c1f829275844ed7c3fdacae81c6bc3d9eb": "mnist",
    "a363fd4bc325e2e6b3319d0aadb68931977089491f8c23fbf77c4dd3b5aded6a": "fashion-mnist",
}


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


def doubts(tally: Tally, class_names: Sequence[str], has_image_files: bool) -> Iterator[str]:
    """Catch the marks that a misreading leaves on labels and levels."""
    way_out = "--labels FILE" if has_image_files else "--label-column NAME"
    labelled = {split: set(labels) - {-1} for split, labels in tally.labels.items()}
    bare = [s for s, labels in labelled.items() if not labels and not s.startswith("unlabel")]
    if bare and (others := [split for split in labelled if labelled[split]]):
        yield (
            f"{first_few(bare)} has no labels, although {others[0]} has: if they exist, add "
            f"them to the source or give {way_out}"
        )
    if len(every := set().union(*labelled.values())) == 1 and sum(tally.counts.values()) > 1:
        yield (
            f"all labels are {min(every)}: give {way_out} if they should differ, or "
            "--class-depth 0 for no labels"
        )
    else:
        for split, labels in labelled.items():
            if len(labels) == 1 and tally.labels[split][min(labels)] >= _ENOUGH_TO_VARY:
                yield (
                    f"all of {split}'s labels are {min(labels)}, which may be a placeholder: give "
                    f"{way_out} if they should differ"
                )
    spellings = Counter(name.strip().casefold() for name in set(class_names) if len(name) > 2)
    if alike := sorted(name for name in class_names if spellings[name.strip().casefold()] > 1):
        yield f"the classes {first_few(alike)} are spelled alike: if they are one, rename them"
    if tally.is_sliver and tally.lowest <= tally.highest:
        yield (
            f"the levels fill only {tally.lowest}..{tally.highest} of 0..255, as masks do, or "
            "12 bits in 16-bit files: if the images should not be so flat, rescale them first"
        )


def several_in_one(class_names: Sequence[str]) -> Iterator[str]:
    """Catch a table's `scab rust` beside `scab` and `rust`."""
    names = set(class_names)
    for name in class_names:
        if len(words := re.split("[ ,;]+", name)) > 1 and names.issuperset(words):
            yield f"the class {name} is made of others. If multi-label, {TAKE_THE_IMAGES_ALONE}"
            return


def unofficial_counts(name: str, counts: Mapping[str, int]) -> Iterator[str]:
    """Say how the splits under a catalogue name differ from that dataset's."""
    for split, official in CATALOGUE[name].counts.items() if name in CATALOGUE else ():
        count = counts.get(split, 0)
        if count != official and (count or split != "extra"):
            yield (
                f"{split} has {count:,} images, and the official {name} has {official:,}: "
                "if that is meant, give the dataset another name"
            )


def check_official(name: str, path: Path, manifest: Manifest) -> None:
    if other := _TWINS.get(manifest.fingerprint):
        if name in CATALOGUE and other != name:
            raise InvalidInput(f"{path.name} holds {other}, not {name}: import it as {other}")


def unofficial(name: str, path: Path, manifest: Manifest) -> Iterator[str]:
    """Say how else data under a catalogue name differs from that dataset."""
    if (entry := CATALOGUE.get(name)) is None:
        return
    shaped = {"size", "crop", "ops"} & {*manifest.provenance}
    if manifest.image_shape != entry.image_shape and not shaped:
        found = manifest.image_shape or "of mixed sizes"
        yield f"the images are {found}, and {name}'s are {entry.image_shape}: --size resizes them"
    if entry.class_names and (classes := len(manifest.class_names)) > len(entry.class_names):
        yield (
            f"there are {classes} classes, and {name} has {len(entry.class_names)}: "
            "if that is meant, give the dataset another name"
        )
    other = _TWINS.get(manifest.fingerprint) or owner_of(path.resolve().name)
    if other not in (None, name):
        yield f"this looks like another dataset ({other}): if so, run `batchwell remove {name}`"
