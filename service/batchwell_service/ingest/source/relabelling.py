"""The flags that change labels, whatever the layout."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import composed, renumbering
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.unused_files import first_few

Relabel = Callable[[str, NDArray], NDArray]  # from a split and some of its labels


def with_classes_of(contents: Contents, class_names: Sequence[str], dataset: str) -> Contents:
    """Give the labels another dataset's ids, by name."""
    own = _names(contents, "--classes-from")
    ids = renumbering(own, class_names, f"--classes-from: {dataset}")
    return _relabelled(contents, _by_table(ids), class_names)


def with_classes_renamed(contents: Contents, flags: Sequence[str]) -> Contents:
    """Give the ids that the source would have had with the new names."""
    own = list(map(composed, _names(contents, "--rename-class")))
    new = dict(zip(own, contents.class_names, strict=True))
    for flag in map(composed, flags):
        olds = [name for name in own if flag.startswith(f"{name}=") and flag != f"{name}="]
        if not olds:
            raise InvalidInput(
                f"--rename-class {flag}: give OLD=NEW, where OLD is one of {first_few(own, 10)}"
            )
        target = flag[len(olds[-1]) + 1 :]
        new[olds[-1]] = contents.class_names[own.index(target)] if target in own else target
    # Names that were numbered in sorted order stay so. A file's own order is kept.
    renamed = [new[name] for name in own]
    kept = [name for name in contents.class_names if name in renamed]
    merged = list(dict.fromkeys(kept if set(kept) == set(renamed) else renamed))
    if list(contents.class_names) == sorted(contents.class_names):
        merged.sort()
    ids = np.array([*map({name: n for n, name in enumerate(merged)}.get, renamed), -1])
    return _relabelled(contents, _by_table(ids), merged)


def without_labels(contents: Contents, splits: Collection[str] | None) -> Contents:
    """`splits` is None for all of them."""

    def relabel(split: str, labels: NDArray) -> NDArray:
        return np.full(labels.shape, -1) if splits is None or split in splits else labels

    return _relabelled(contents, relabel, () if splits is None else contents.class_names)


def _names(contents: Contents, flag: str) -> Sequence[str]:
    if not contents.class_names:
        raise InvalidInput(
            f"{flag} goes by the classes' names, and {contents.layout} gives no names here: leave "
            "it out"
        )
    return contents.class_names


def _by_table(ids: NDArray) -> Relabel:
    def relabel(split: str, labels: NDArray) -> NDArray:
        if not -1 <= labels.min() <= labels.max() < len(ids) - 1:
            raise InvalidInput(f"{split}'s label {labels.max()} has no name to go by")
        return np.asarray(ids[labels])

    return relabel


def _relabelled(contents: Contents, relabel: Relabel, class_names: Sequence[str]) -> Contents:
    @cache
    def one(split: str, label: int) -> int:
        return int(relabel(split, np.array(label)))

    counts = Counter[tuple[str, int]]()
    for (split, label), count in (contents.label_counts or {}).items():
        counts[split, one(split, label)] += count
    listed = contents.images
    return replace(
        contents,
        chunks=(each._replace(labels=relabel(each.split, each.labels)) for each in contents.chunks),
        images=listed
        and (lambda: (each._replace(label=one(each.split, each.label)) for each in listed())),
        class_names=class_names,
        label_counts=counts,
    )
