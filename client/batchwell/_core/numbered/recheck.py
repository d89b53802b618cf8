"""Without a key, a source shows that it made the stored rows by making a few of them again."""

from collections.abc import Callable, Iterator
from copy import deepcopy
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.numbered.provenance import ANOTHER_PATH
from batchwell.errors import InvalidInput, StateMismatch

ROWS = 4
# In a sampler that makes discrete choices, one rounding now and then changes a whole sample.
_MAY_DIFFER = 1 / 4


class Recheck:
    """Compares new rows with those that `suspect` marks, and asks for a few of them.

    Unless it is `certain` that an earlier run left them, they may be those of a peer with an
    unseeded source. A difference then counts only if the source repeats itself in another batch.
    """

    def __init__(
        self,
        suspect: NDArray,
        share: slice,
        *,
        certain: bool,
        read: Callable[[int], Any],
        differ: Callable[[Any, Any], bool],
        where: object,
        way_out: str = ANOTHER_PATH,
        whose: str = "an earlier run",
    ) -> None:
        self._suspect, self._certain, self._where = suspect, certain, where
        self._read, self._differ, self._way_out, self._whose = read, differ, way_out, whose
        own = np.arange(len(suspect), dtype=np.int64)[share][suspect[share]]
        self._wanted = (own if len(own) else np.flatnonzero(suspect).astype(np.int64))[:ROWS]
        self._remade: dict[int, Any] = {}
        self._differing: list[int] = []
        self._repeated: list[bool] = []

    @property
    def is_unproven(self) -> bool:
        """Whether the source went on although its rows differ, as an unseeded one may."""
        return self._too_many_differ(len(self._remade))

    def batches(self, batch_size: int) -> Iterator[NDArray]:
        """Yield the numbers to make again. Whether there is a second round depends on the first."""
        if len(self._remade) < len(self._wanted):
            yield from in_batches(self._wanted.copy(), batch_size)
        if not (self._certain or self._repeated) and self._too_many_differ(len(self._wanted)):
            yield from in_batches(np.array(self._differing[::-1], np.int64), batch_size)

    def compare(self, numbers: NDArray, rows: Any, before_storing: bool) -> None:
        """Raise if these rows show another source, or if some are to be stored before any check."""
        for at in np.flatnonzero(self._suspect[numbers]):
            number, row = int(numbers[at]), rows[at]
            if number in self._remade:
                self._repeated.append(not self._differ(self._remade[number], row))
            elif len(self._remade) < len(self._wanted):
                if self._differ(self._read(number), row):
                    self._differing.append(number)
                self._remade[number] = deepcopy(row)
        counts = self._certain or (self._repeated and all(self._repeated))
        if counts and self._too_many_differ(len(self._remade if before_storing else self._wanted)):
            raise StateMismatch(
                f"{self._where} holds samples of {self._whose}, and numbers {self._differing} "
                f"came out differently this time: {self._way_out}. If the "
                "model is the same and a sample depends on more than its number, start anew with "
                "key= and a name for the weights, which is then compared in place of samples"
            )
        if before_storing and self._certain and len(self._wanted) and not self._remade:
            raise InvalidInput(
                f"{self._where} holds samples of an earlier run, perhaps another model's: first "
                "add those that `missing` asks for again, or give every run the same key="
            )

    def _too_many_differ(self, among: int) -> bool:
        return too_many_differ(len(self._differing), among)


def too_many_differ(count: int, among: int) -> bool:
    return count > _MAY_DIFFER * among


def in_batches(numbers: NDArray, batch_size: int) -> Iterator[NDArray]:
    return (numbers[at : at + batch_size] for at in range(0, len(numbers), batch_size))
