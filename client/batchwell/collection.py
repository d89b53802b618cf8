"""Numbered samples from many ranks, and many tries, gathered into one result."""

import logging
from collections.abc import Iterator
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._protocol.wire import Array
from batchwell._samples import files
from batchwell._samples.export import pieces_of
from batchwell._samples.parts import Parts
from batchwell._samples.postprocess import Converters
from batchwell._tensors import is_tensor
from batchwell.errors import AlreadyExists, InvalidInput

log = logging.getLogger("batchwell")

MAX_TOTAL = 100_000_000


class Collection:
    """One rank's view of a set of samples on a shared file system. Make one with `collect`.

    Leaving its `with` block writes the result, if every sample is then on disk.
    """

    def __init__(
        self, path: Path, about: dict[str, Any], share: slice, converters: Converters
    ) -> None:
        total = _checked("total", about["total"], MAX_TOTAL)
        self._parts = Parts(path, {**about, "total": total})
        self._share, self._converters = share, converters
        if not files.is_taken(path):
            self._parts.folder.mkdir(parents=True, exist_ok=True)
            self._parts.scan()
        if files.is_taken(path):  # perhaps only since the line above
            if (count := files.count_samples(path)) != total:
                held = "is no set of samples" if not count else f"holds {count:,} samples"
                raise AlreadyExists(f"{path} {held}, and total is {total:,}: pick another name")
            self._parts.on_disk[:] = True
        if done := int(self._parts.on_disk.sum()):
            log.info("%s has %d of its %d samples already", path, done, total)

    def __enter__(self) -> "Collection":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error:
            return
        parts = self._parts
        if files.is_taken(parts.result):
            parts.delete()
            return
        parts.scan()
        if parts.is_complete:
            parts.merge(self._converters.of_levels, wait=True)
        elif left := int((~parts.on_disk[self._share]).sum()):
            log.warning("%s is unfinished: this rank left %d samples unmade", parts.result, left)

    def missing(self, batch_size: int) -> Iterator[Array]:
        """Yield the numbers of this rank's share that are not on disk, as int64 arrays."""
        batch_size = _checked("batch_size", batch_size, MAX_TOTAL)
        share = np.arange(len(self._parts.on_disk), dtype=np.int64)[self._share]
        numbers = share[~self._parts.on_disk[share]]
        return (numbers[at : at + batch_size] for at in range(0, len(numbers), batch_size))

    def add(self, numbers: Any, samples: Any) -> None:
        """Undo the recipe on a sample for each number. They are on disk when this returns.

        A number that is already on disk keeps the sample that it has.
        """
        numbers = np.atleast_1d(numbers.numpy(force=True) if is_tensor(numbers) else numbers)
        total = len(self._parts.on_disk)
        whole = numbers.ndim == 1 and len(numbers) and numbers.dtype.kind in "iu"
        if not (whole and 0 <= numbers.min() <= numbers.max() < total):
            raise InvalidInput(f"numbers={numbers!s:.80}: give whole numbers from 0 to {total - 1}")
        if len(np.unique(numbers)) < len(numbers):
            raise InvalidInput(f"numbers={numbers!s:.80}: give each number once")
        pieces = list(map(self._converters.of_samples.levels, pieces_of(samples)))
        if (count := sum(map(len, pieces))) != len(numbers):
            raise InvalidInput(
                f"there are {len(numbers)} numbers and {count} samples: give as many"
            )
        if (new := ~self._parts.on_disk[numbers]).any():
            self._parts.add(numbers[new].astype(np.int64), np.concatenate(pieces)[new])


def _checked(name: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise InvalidInput(f"{name}={value!r:.80}: give a whole number from 1 to {most:,}")
    return int(value)
