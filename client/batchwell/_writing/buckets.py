"""Rows whose shape follows their bucket, which are stored flat and at one size."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.buckets import MadeInBuckets, spell_sides
from batchwell._core.schema import column_name
from batchwell._core.tensors import is_tensor
from batchwell._writing import values
from batchwell.errors import InvalidInput
from batchwell.loader import Loader

Item = dict[Any, Any]


class InBuckets:
    """`make` gives the first view's item of one sample. It is tried on one of each bucket."""

    def __init__(self, loader: Loader, make: Callable[[NDArray], Item]) -> None:
        self._views, self._buckets = loader._views.each, loader._plan.selection.buckets or ()
        self._of_sample = self._views[0].fetcher.members(loader._replicas)["buckets"]
        found: dict[Any, list[tuple[int, ...] | None]] = {}
        for bucket, first in zip(*np.unique(self._of_sample, return_index=True), strict=True):
            for name, value in make(first.reshape(1)).items():
                if values.kind_of(column_name(str(name)), value) == "array":
                    shapes = found.setdefault(name, [None] * len(self._buckets))
                    shapes[bucket] = tuple(np.shape(value))
        self._shapes = {name: each for name, each in found.items() if len({*each} - {None}) > 1}

    def in_order(self, numbers: NDArray) -> NDArray:
        return numbers[self._of_sample[numbers].argsort(kind="stable")]

    def apart(self, batches: Iterable[NDArray]) -> Iterator[NDArray]:
        for numbers in batches:
            buckets = self._of_sample[numbers]
            yield from (numbers[buckets == each] for each in np.unique(buckets))

    def flattened(self, number: int, item: Item) -> Item:
        item, bucket = dict(item), self._of_sample[number]
        for name in self._shapes.keys() & item.keys():
            shapes = self._shapes[name]
            value: Any = item[name] if is_tensor(item[name]) else np.asarray(item[name])
            if tuple(value.shape) != shapes[bucket]:
                raise InvalidInput(
                    f"{name} is {tuple(value.shape)} for sample {number}, and {shapes[bucket]} for "
                    f"another in {spell_sides(self._buckets[bucket])}: give a bucket's one shape"
                )
            size = max(math.prod(each) for each in shapes if each is not None)
            item[name] = value.new_zeros(size) if is_tensor(value) else np.zeros(size, value.dtype)
            item[name][: math.prod(value.shape)] = value.reshape(-1)
        return item

    def describe(self, given_name: Any) -> MadeInBuckets:
        return MadeInBuckets(
            buckets=self._buckets,
            sides_of=self._views[0].fetcher.plan.sides_of or "",
            shapes=self._shapes.get(given_name),
        )
