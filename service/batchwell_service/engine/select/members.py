"""Which stored samples a selection keeps: `holdout`, then `classes`, then `limit`."""

import numpy as np

from batchwell._protocol.parameters import spell
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.kernels import philox
from batchwell_service.engine.select.permutation import permute
from batchwell_service.store.dataset import Dataset, Split
from batchwell_service.store.packed import PackedSplit


def source_split(dataset: Dataset, selection: Selection) -> Split | PackedSplit:
    if selection.split == "holdout" and selection.holdout:
        return dataset.split("train")
    if selection.split == "holdout" and "holdout" not in dataset.splits:
        raise InvalidInput("split=holdout is empty with holdout=0: give holdout=N on both splits")
    return dataset.split(selection.split)


def find_members(
    dataset: Dataset, split: Split | PackedSplit, selection: Selection, cache: ByteCache
) -> tuple[Array | None, int]:
    """Return the kept stored indices in order (None for 0, 1, 2, ...), and how many count."""
    stored = len(split.labels)
    holdout = selection.holdout if split.name == "train" else 0
    if holdout >= stored:
        raise InvalidInput(f"holdout={holdout} must be less than the {stored} samples of train")
    class_count = len(dataset.manifest.class_names)
    if selection.classes and max(selection.classes) >= class_count:
        known = f"the class ids 0..{class_count - 1}" if class_count else "no labels"
        raise InvalidInput(f"classes={spell(selection.classes):.80}: {dataset.name} has {known}")

    def build() -> Array:
        everything = np.arange(stored)
        kept = np.ones(stored, bool)
        if holdout:
            key = philox.EpochKey.of(0, 0, split.name)
            held_out = permute(everything, stored, key, philox.HOLDOUT) < holdout
            kept = held_out if selection.split == "holdout" else ~held_out
        if selection.classes:
            kept &= np.isin(split.labels, selection.classes)
        return everything[kept]

    members = None
    if holdout or selection.classes:
        key = ("members", dataset.manifest.fingerprint, selection.split, holdout, selection.classes)
        members = cache.get(key, 8 * stored + 36 * len(selection.classes or ()), build)
        if not len(members):
            raise InvalidInput(
                f"classes={spell(selection.classes):.80}: {selection.split} has no such sample"
            )
    count = stored if members is None else len(members)
    return members, min(count, selection.limit or count)
