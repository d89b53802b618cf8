"""The finish stage for a trainer without numba. It serves recipes without noise."""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.tables import LOG_DET_UNIT, LookupTables, as_served

_BLOCK_ELEMENTS = 1 << 15  # `take` widens its indices to 8 bytes, which must stay in the cache


def look_up(tables: LookupTables, pixels: NDArray, images: NDArray, log_det: NDArray) -> None:
    units, rows = np.zeros(len(pixels), np.int64), max(1, _BLOCK_ELEMENTS // pixels[0, 0].size)
    for start in range(0, len(pixels), rows):
        block = slice(start, start + rows)
        for channel, levels in enumerate(pixels[block].swapaxes(0, 1)):
            images[block, channel] = tables.values[channel].take(levels)
            if tables.log_det_varies:
                units[block] += tables.log_det_units[channel].take(levels).sum((1, 2))
    if not tables.log_det_varies:
        units += tables.constant_units(pixels[0, 0].size)
    log_det[:] = units * LOG_DET_UNIT


def erase(arguments: FinishArguments, boxes: NDArray, images: NDArray) -> None:
    """A slice for each box is several times faster than a mask over the whole batch."""
    constants = [each for each in arguments.erased_values if not isinstance(each, str)]
    values = as_served(constants, arguments.recipe.dtype)
    for some, value in zip(boxes.swapaxes(0, 1), values, strict=True):
        fill = value[0] if len(set(value.tolist())) == 1 else value.reshape(-1, 1, 1)
        (rows,) = some[:, 2].nonzero()
        for row, (top, left, height, width) in zip(rows.tolist(), some[rows].tolist(), strict=True):
            images[row, :, top : top + height, left : left + width] = fill
