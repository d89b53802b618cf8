"""Which stored samples a selection keeps: `holdout`, `classes`, `per_class`, then `limit`."""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from difflib import get_close_matches

import numpy as np

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.parameters import spell
from batchwell._core.protocol.selection import Selection
from batchwell.errors import InvalidInput
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.select.permutation import permute
from batchwell_service.store.version import Split, StoredVersion


def source_split(dataset: StoredVersion, selection: Selection) -> Split:
    if selection.stored_split == "holdout" and "holdout" not in dataset.splits:
        raise InvalidInput("split=holdout is empty with holdout=0: give holdout=N on both splits")
    return dataset.split(selection.stored_split)


def class_ids(dataset: StoredVersion, classes: Sequence[int | str]) -> tuple[int, ...]:
    """Return the classes' ids. A URL splits a name that holds commas, so parts are joined."""
    names, ids, at = dataset.manifest.class_names, list[int](), 0
    by_name: dict[str, list[int]] = defaultdict(list)
    if any(isinstance(each, str) for each in classes):
        for number, name in enumerate(names):
            by_name[name].append(number)
    most_parts = 1 + max((name.count(",") for name in by_name), default=0)
    while at < len(classes):
        if isinstance(first := classes[at], int) and first < len(names):
            ids.append(first)
            at += 1
            continue
        for count in range(min(most_parts, len(classes) - at), 0, -1):
            if isinstance(first, str) and (found := by_name.get(spell(classes[at : at + count]))):
                ids += found
                at += count
                break
        else:
            known = f"the class ids 0..{len(names) - 1}" if names else "no labels"
            near = (
                get_close_matches(first[:80], names[:10_000], n=1) if isinstance(first, str) else []
            )
            hint = f"; did you mean {near[0]!r}?" if near else ""
            if re.fullmatch(r"\d+(-|\.\.|:)\d+", str(first)):
                hint = "; list them with commas, since there are no ranges"
            asked = repr(first) if isinstance(first, str) else spell(classes)
            raise InvalidInput(f"classes={asked:.80}: {dataset.name} has {known}{hint}")
    return tuple(ids)


def filter_key(split: Split, selection: Selection) -> Hashable:
    """Return what decides which samples of a split are kept before `limit`."""
    by_label = selection.classes, selection.per_class, selection.subset_seed
    return selection.split, selection.holdout, any(by_label) and (split.labels_key, *by_label)


def find_members(
    split: Split, selection: Selection, cache: ByteCache
) -> tuple[NDArray | None, int]:
    """Return the kept stored indices in order (None for 0, 1, 2, ...), and how many count."""
    stored = split.count
    holdout = selection.holdout if split.name == "train" else 0
    if holdout >= stored:
        raise InvalidInput(f"holdout={holdout} must be less than the {stored} samples of train")

    def build() -> NDArray:
        everything = np.arange(stored)
        kept = np.ones(stored, bool)
        if holdout:
            key = keys.EpochKey.of(0, 0, split.name)
            held_out = permute(everything, stored, key, keys.HOLDOUT) < holdout
            kept = held_out if selection.split == "holdout" else ~held_out
        if selection.classes:
            kept &= np.isin(split.labels, selection.classes)
        return _per_class(split, selection, kept) if selection.per_class else everything[kept]

    members = None
    if holdout or selection.classes or selection.per_class:
        key = "members", stored, filter_key(split, selection)
        members = cache.get(key, 8 * stored + 36 * len(selection.classes or ()), build)
        if not len(members):
            raise InvalidInput(
                f"classes={spell(selection.classes):.80}: {selection.split} has no such sample"
            )
    count = stored if members is None else len(members)
    return members, min(count, selection.limit or count)


def _per_class(split: Split, selection: Selection, kept: NDArray) -> NDArray:
    """Take each class's first samples in one permutation, so that fewer are a subset of more."""
    labels, wanted = split.labels, selection.per_class or 0
    if not len(classes := np.unique(selection.classes or labels[labels >= 0])):
        raise InvalidInput(f"per_class={wanted}: {selection.split} has no labels; give limit")
    key = keys.EpochKey.of(selection.subset_seed, 0, split.name)
    order = permute(np.arange(split.count), split.count, key, keys.SUBSET)
    order = order[kept[order]]
    order = order[labels[order].argsort(kind="stable")]
    starts, stops = (labels[order].searchsorted(classes, side) for side in ("left", "right"))
    if (counts := stops - starts).min() < wanted:
        raise InvalidInput(
            f"per_class={wanted}: {selection.split} has {counts.min()} of class "
            f"{classes[counts.argmin()]}; give fewer, or leave that class out with classes="
        )
    return np.sort(order[starts[:, None] + np.arange(wanted)], axis=None)
