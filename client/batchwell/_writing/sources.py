"""Reads one split of a user's dataset, whatever that is, as rows."""

import pickle
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import Any

import numpy as np

from batchwell._core.dtypes import DTYPES
from batchwell._core.schema import IMAGE, LABEL, SEGMENTATION
from batchwell._core.tensors import require_torch
from batchwell._writing import values
from batchwell._writing.table import Row, Table
from batchwell.errors import InvalidInput

_READ_AGAIN = 20  # items
_BLOCK = 16  # items that are read together


class Source:
    """Making one reads its first item."""

    def __init__(
        self,
        split: str,
        dataset: Any,
        columns: Sequence[str] | None,
        kinds: Mapping[str, str],
        variants: Collection[str],
    ) -> None:
        _refuse_batches(dataset)
        self._columns, self._features = columns, _features(dataset)
        self._dataset = _undecoded(dataset, self._features)
        self.count = _count(split, dataset)
        if self.count is None:
            self._items = iter(self._dataset)
        first = list(
            islice(self._items, 1) if self.count is None else self._read(range(self.count)[:1])
        )
        if not first:
            raise InvalidInput(f"{split} has no samples: leave it out")
        self._first, named = first[0], self._named(first[0])
        declared = {
            name: "class" for name, each in self._features.items() if hasattr(each, "names")
        }
        self.table = Table(split, named, declared | dict(kinds), variants)
        self.table.row(0, named)

    def class_names(self) -> dict[str, list[str]]:
        """Return the names that the dataset has for each column of classes."""
        names = {}
        for given, name in self.table.names.items():
            own = _classes_of(self._dataset) if name == LABEL else None
            found = getattr(self._features.get(given), "names", own)
            if self.table.specs[name].kind == "class" and isinstance(found, Sequence | np.ndarray):
                names[name] = list(map(str, found))
        return names

    def refuse_random(self) -> None:
        """An item that is augmented would be stored with one draw for all epochs."""
        numbers = np.unique(np.linspace(0, (self.count or 1) - 1, _READ_AGAIN, dtype=int)).tolist()
        for number in numbers if self.count else ():
            first, again = (self[range(number, number + 1)][0] for _ in range(2))
            for name in (n for n in first if pickle.dumps(first[n]) != pickle.dumps(again[n])):
                raise InvalidInput(
                    f"{name} in sample {number} of {self.table.split} differs when it is read "
                    f"again, so it is random. {values.WITHOUT_THE_TRANSFORM}"
                )

    def rows(self, start: int, workers: int) -> Iterator[Row]:
        if self.count is None:
            items = islice(enumerate(chain([self._first], self._items)), start, None)
            return (self.table.row(number, self._named(item)) for number, item in items)
        blocks = (
            range(at, min(at + _BLOCK, self.count)) for at in range(start, self.count, _BLOCK)
        )
        if not workers:
            return chain.from_iterable(map(self.__getitem__, blocks))
        require_torch("workers")
        from torch.utils.data import DataLoader

        source: Any = self
        loader = DataLoader(source, None, sampler=blocks, num_workers=workers, collate_fn=list)
        return chain.from_iterable(loader)

    def __getitem__(self, numbers: range) -> list[Row]:
        items = zip(numbers, self._read(numbers), strict=True)
        return [self.table.row(number, self._named(item)) for number, item in items]

    def _read(self, numbers: range) -> Iterable[Any]:
        """One by one, since a dataset may fill the same buffer for each item."""
        if self._features and numbers:  # Hugging Face's, which reads many far faster
            return list(self._dataset.__getitems__(list(numbers)))
        return map(self._dataset.__getitem__, numbers)

    def _named(self, item: Any) -> Mapping[Any, Any]:
        columns = self._columns
        if isinstance(item, Mapping):
            if missing := [name for name in columns or () if name not in item]:
                raise InvalidInput(f"columns has {missing[0]!r:.80}, and an item has {list(item)}")
            return {name: self._typed(name, item[name]) for name in columns or item}
        parts = list(item) if isinstance(item, tuple | list) else [item]
        if columns and len(columns) == 1 and not isinstance(item, tuple):
            parts = [item]
        names = columns or getattr(item, "_fields", None) or _usual_names(parts)
        if len(parts) != len(names):
            raise InvalidInput(f"an item has {len(parts)} part(s), and columns names {len(names)}")
        return dict(zip(names, parts, strict=True))

    def _typed(self, name: str, value: Any) -> Any:
        """Hugging Face gives Python's numbers, which have lost their dtype."""
        feature = self._features.get(name)
        while hasattr(feature, "feature"):
            feature = getattr(feature, "feature")  # noqa: B009
        if isinstance(value, list | int | float) and getattr(feature, "dtype", None) in DTYPES:
            with suppress(ValueError, TypeError):  # which the table names
                if np.asarray(value).dtype.kind in "biuf":
                    return np.asarray(value, getattr(feature, "dtype"))  # noqa: B009
        return value


def _classes_of(dataset: Any) -> Any:
    """Look through torch's Subset and ConcatDataset."""
    if hasattr(dataset, "classes"):
        return dataset.classes
    if hasattr(dataset, "indices") and hasattr(dataset, "dataset"):
        return _classes_of(dataset.dataset)
    parts = map(_classes_of, dataset.datasets if hasattr(dataset, "cumulative_sizes") else ())
    named = [list(each) for each in parts if isinstance(each, Sequence | np.ndarray)]
    for other in (each for each in named if each != named[0]):
        raise InvalidInput(
            f"the datasets that are joined number their classes as {named[0]!s:.100} and as "
            f"{other!s:.100}: give them the same classes"
        )
    return next(iter(named), None)


def _usual_names(parts: list[Any]) -> list[str]:
    kind = values.kind_of(LABEL, parts[1]) if len(parts) == 2 else None
    if len(parts) > 2 or not parts or kind == "image":
        raise InvalidInput(
            f"an item has {len(parts)} parts, and is no (image, label): name them, as with "
            "columns=['image', 'segmentation'] for a mask or columns=['image', 'target'] for a pair"
        )
    return [IMAGE, SEGMENTATION if kind == "mask" else LABEL][: len(parts)]


def _refuse_batches(dataset: Any) -> None:
    if hasattr(dataset, "batch_sampler") and hasattr(dataset, "dataset"):
        raise InvalidInput("a loader gives batches, and create takes samples: give its .dataset")
    if type(dataset).__name__ == "DataFrame":
        raise InvalidInput(
            "a DataFrame is indexed by its columns: give its rows, as a list of dicts"
        )


def _count(split: str, dataset: Any) -> int | None:
    """Return None for what can only be gone through in order."""
    streams = any(each.__name__ == "IterableDataset" for each in type(dataset).__mro__)
    if isinstance(dataset, str | bytes) or hasattr(dataset, "__fspath__"):
        raise InvalidInput(f"{split} is a path: give a dataset, or run `batchwell import` on files")
    if hasattr(dataset, "__getitem__") and hasattr(dataset, "__len__") and not streams:
        return len(dataset)
    if not isinstance(dataset, Iterable):
        raise InvalidInput(
            f"{split} is a {type(dataset).__name__}: give something with __len__ and __getitem__, "
            "or an iterable"
        )
    return None


def _features(dataset: Any) -> Mapping[str, Any]:
    is_hugging_faces = type(dataset).__module__.startswith("datasets.")
    return (is_hugging_faces and getattr(dataset, "features", None)) or {}


def _undecoded(dataset: Any, features: Mapping[str, Any]) -> Any:
    """Have Hugging Face give its images' files, unless a transform needs them decoded."""
    formatting = getattr(dataset, "format", None)  # which a streamed one lacks
    if not features or (formatting and formatting["type"] == "custom"):
        return dataset
    for name, feature in features.items():
        if type(feature).__name__ == "Image" and not getattr(feature, "mode", None):
            dataset = dataset.cast_column(name, type(feature)(decode=False))
    return dataset.with_format(None, formatting["columns"]) if formatting else dataset
