"""Keeps augmented real images out of `export`, where they would pass for the reference."""

import weakref
from collections.abc import Iterator
from typing import Any

from batchwell._generated.export import batches_of
from batchwell.batch import Batch
from batchwell.errors import InvalidInput

splits: weakref.WeakSet[Any] = weakref.WeakSet()  # this process's loaders and datasets


def unless_augmented(samples: Any, exporter: Any) -> Iterator[Any]:
    """Yield the batches of `samples`, and refuse those that a loader has augmented.

    A `Batch` is from the loaders that gave one while it was asked for, or else from the exporter.
    Bare tensors pass, since they may be what a model made of a loader's batches.
    """
    _refuse(any(split._augments for split in _splits_in(samples)))
    counts = _batches_given()
    for batch in batches_of(samples):
        if isinstance(batch, Batch):
            before, counts = counts, _batches_given()
            givers = [each for each, count in counts.items() if count > before.get(each, 0)]
            _refuse(all(each._augments for each in givers or [exporter]))
        yield batch


def _refuse(augmented: bool) -> None:
    if augmented:
        raise InvalidInput(
            "these are real images with random flips, crops or noise: export_reference(path) "
            "writes them as they are stored. To write augmented ones, give `batch.images`"
        )


def _splits_in(source: Any) -> Iterator[Any]:
    """Look through torch's DataLoader, Subset and ConcatDataset."""
    if hasattr(source, "_augments"):
        yield source
    elif hasattr(source, "dataset"):
        yield from _splits_in(source.dataset)
    else:
        for each in getattr(source, "datasets", ()):
            yield from _splits_in(each)


def _batches_given() -> dict[Any, int]:
    return {each: each.stats.batches for each in list(splits) if hasattr(each, "stats")}
