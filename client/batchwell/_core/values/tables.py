"""A noiseless recipe's tables as arrays. The kernels and the client read the same ones."""

from typing import TYPE_CHECKING

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.dtypes import DTYPES
from batchwell._core.protocol.plan import Tables

if TYPE_CHECKING:
    from batchwell._core.processor import Processor

# Log-dets are summed as integers of this unit, so that the order of the sum cannot matter.
LOG_DET_UNIT = 2.0**-32


class LookupTables:
    """The value and the log-det of each level, both (C,256)."""

    def __init__(self, tables: Tables, dtype: str) -> None:
        self.as_lists = tables
        self.values: NDArray = as_served(tables.values, dtype)
        self.log_det_units: NDArray = np.rint(np.divide(tables.log_det, LOG_DET_UNIT)).astype("i8")
        self.log_det_varies = bool((self.log_det_units != self.log_det_units[:, :1]).any())
        self._pixel_units = int(self.log_det_units[:, 0].sum())

    def constant_units(self, area: int) -> int:
        """Return the log-det of any image with this many pixels, where it does not vary."""
        return self._pixel_units * area

    @classmethod
    def of(cls, processor: "Processor", channels: int) -> "LookupTables":
        values, log_det = processor.tables(channels)
        tables = Tables(values=values.float().tolist(), log_det=log_det.tolist())
        return cls(tables, processor.recipe.dtype)


def as_served(values: list[list[float]], dtype: str) -> NDArray:
    """Return a plan's values, which are already rounded to the dtype, as the wire holds them."""
    exact = np.array(values, np.float32)
    held = exact.view(np.uint32) >> 16 if dtype == "bfloat16" else exact
    return held.astype(DTYPES[dtype][1])
