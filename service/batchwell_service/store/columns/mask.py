"""A column of masks, which are run-length encoded row by row.

A run in `values` is its id times 2^16, plus its length less one. No run crosses the end of a row.
`ends` says after which run each mask stops, and `shapes` has its height and width.
"""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.schema import Mask
from batchwell.errors import InvalidInput
from batchwell_service.store.columns.column import Column, ColumnWriter
from batchwell_service.store.columns.text import spans
from batchwell_service.store.manifest import ColumnEntry
from batchwell_service.store.stored_array import StoredArray

_RUN = np.dtype("<u4")
_BITS = 16
_MOST = (1 << _BITS) - 1


class MaskColumn(Column):
    """Its masks may each have their own shape."""

    def __init__(self, files: Mapping[str, StoredArray]) -> None:
        super().__init__(files, files["values"])
        self._ends, self._shapes = files["ends"].checked(), files["shapes"].checked()

    def ranges(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        starts, stops = spans(self._ends, indices)
        return starts * _RUN.itemsize, stops * _RUN.itemsize

    def shapes(self, indices: NDArray) -> NDArray:
        """Return the (N,2) shapes of these samples."""
        shapes: NDArray = self._shapes[indices]
        return shapes

    def runs(self, indices: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        """Return all the runs, and where those of these samples start and stop."""
        return self._data.values, *spans(self._ends, indices)


class MaskWriter(ColumnWriter):
    """Takes one (H,W) array of ids at a time."""

    kind = "mask"

    def __init__(self, *place: Any) -> None:
        super().__init__(*place)
        self._runs, self._ends = self._open("values", _RUN), self._open("ends", "<i8")
        self._shapes = self._open("shapes", "<i8", (2,))
        self._largest, self._shape = 0, (0, 0)
        self._is_uniform = True

    def add(self, mask: NDArray) -> None:
        is_ids = mask.ndim == 2 and mask.size and mask.dtype.kind in "biu"
        if not (is_ids and mask.min() >= 0 and (largest := int(mask.max())) <= _MOST):
            raise InvalidInput(
                f"{self.where} is {mask.dtype} {mask.shape} in sample {self.count}: a mask has a "
                f"height and a width, and whole numbers from 0 to {_MOST:,}"
            )
        begins = np.ones(mask.shape, bool)
        np.not_equal(mask[:, 1:], mask[:, :-1], out=begins[:, 1:])
        begins[:, :: _MOST + 1] = True
        starts = np.flatnonzero(begins)
        lengths = np.diff(starts, append=mask.size)
        self._runs.append(mask.reshape(-1)[starts].astype(np.int64) << _BITS | lengths - 1)
        self._ends.append([self._runs.count])
        self._shapes.append([mask.shape])
        self._is_uniform &= not self.count or mask.shape == self._shape
        self._largest, self._shape = max(self._largest, largest), mask.shape
        self.count += 1

    def finish(self) -> ColumnEntry:
        dtype: Literal["uint8", "uint16"] = "uint8" if self._largest < 256 else "uint16"
        return self._entry(Mask(dtype=dtype, shape=self._shape if self._is_uniform else None))
