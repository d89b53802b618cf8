"""Numbered samples from many ranks, and many tries, gathered into one result."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.numbered.provenance import Provenance
from batchwell._core.numbered.recheck import Recheck, in_batches
from batchwell._core.numbered.runs import Seat, Writer
from batchwell._core.tensors import is_tensor
from batchwell._generated import files
from batchwell._generated.export import pieces_of
from batchwell._generated.parts import Parts
from batchwell._generated.postprocess import Converters
from batchwell.errors import Incomplete, InvalidInput

log = logging.getLogger("batchwell")

MAX_TOTAL = 100_000_000


class Collection:
    """One rank's view of a set of samples on a shared file system. Make one with `collect`.

    Leaving its `with` block writes the result, if every sample is then on disk.
    """

    def __init__(
        self, path: Path, about: dict[str, Any], rank: int, world_size: int, converters: Converters
    ) -> None:
        total = _checked("total", about["total"], MAX_TOTAL)
        self._provenance = Provenance.from_record({**about, "total": total})
        self._parts = parts = Parts(path, self._provenance, converters.differ)
        self._share, self._converters = slice(rank, None, world_size), converters
        self._seat, self._finished = Seat(1, rank, world_size), False
        if not files.is_taken(path):
            parts.folder.mkdir(parents=True, exist_ok=True)
            parts.scan()
            self._seat = parts.take_seat(rank, world_size)
        left = parts.left_by(Writer.EARLIER_RUN)
        certain = bool(left.any())
        suspect = left if certain else parts.left_by(Writer.EITHER)
        self._recheck = self._recheck_of(suspect, certain, parts.read, parts.folder)
        self._notice_result(has_begun=parts.seat is not None)
        if done := int(parts.on_disk.sum()):
            log.info("%s has %d of its %d samples already", path, done, total)

    def __enter__(self) -> "Collection":
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        parts = self._parts
        if error:
            parts.leave_seat()
            return
        if not files.is_taken(parts.result):
            parts.scan()
        if files.is_taken(parts.result):  # perhaps only since the line above
            parts.delete()
        elif parts.is_complete:
            parts.merge(self._converters.of_levels, wait=True)
        elif left := int((~parts.on_disk[self._share]).sum()):
            parts.leave_seat()
            raise Incomplete(
                f"{parts.result} is unfinished, since this rank left {left:,} of its samples "
                f"unmade: add all that `missing` yields. The others stay in {parts.folder}"
            )
        else:
            parts.keep_seat()

    def missing(self, batch_size: int) -> Iterator[NDArray]:
        """Yield the numbers of this rank's share that are not on disk, as int64 arrays.

        Without a key, a few that an earlier run left come first, for `add` to compare.
        """
        batch_size = _checked("batch_size", batch_size, MAX_TOTAL)
        share = np.arange(len(self._parts.on_disk), dtype=np.int64)[self._share]
        numbers = share[~self._parts.on_disk[share]]
        return chain(self._recheck.batches(batch_size), in_batches(numbers, batch_size))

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
        self._notice_result(has_begun=True)
        levels, new = np.concatenate(pieces), ~self._parts.on_disk[numbers]
        self._recheck.compare(numbers, levels, before_storing=bool(new.any()))
        if new.any():
            self._parts.add(numbers[new].astype(np.int64), levels[new], self._recheck.is_unproven)

    def _notice_result(self, has_begun: bool) -> None:
        """Once there is a result, nothing is missing, and it is what samples are compared with."""
        parts = self._parts
        if self._finished or not files.is_taken(parts.result):
            return
        key, late = parts.check_result()
        may_be_peers = has_begun and self._seat.run == 1 and self._seat.world_size > 1
        vouched_for = key == self._provenance.key and (key or may_be_peers or self._seat in late)
        suspect = np.zeros_like(parts.on_disk)
        suspect[self._share] = not vouched_for
        read = partial(files.read_sample, parts.result)
        self._recheck = self._recheck_of(suspect, True, read, parts.result)
        self._finished = parts.on_disk[:] = True

    def _recheck_of(
        self, suspect: NDArray, certain: bool, read: Callable[[int], NDArray], where: Path
    ) -> Recheck:
        differ = self._converters.differ
        return Recheck(suspect, self._share, certain=certain, read=read, differ=differ, where=where)


def _checked(name: str, value: Any, most: int) -> int:
    if isinstance(value, bool) or not (isinstance(value, Integral) and 1 <= int(value) <= most):
        raise InvalidInput(f"{name}={value!r:.80}: give a whole number from 1 to {most:,}")
    return int(value)
