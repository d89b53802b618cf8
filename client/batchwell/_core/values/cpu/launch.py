"""Runs the CPU's kernel that a recipe calls for."""

from functools import lru_cache

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey
from batchwell._core.recipe import Recipe
from batchwell._core.values.arguments import FinishArguments, FlipAndShift, NoisySteps
from batchwell._core.values.cpu import erasing, kernel
from batchwell._core.values.cpu.vectors import CACHE_LINE_BYTES
from batchwell._core.values.normals import normals
from batchwell._core.values.tables import LOG_DET_UNIT, LookupTables, as_served

_DTYPE_CODES = {"float32": 0, "float16": 1, "bfloat16": 2}
_STREAMED_BYTES = 16 << 20  # so large a batch would not stay in the cache anyway


def finish(
    arguments: FinishArguments,
    levels: NDArray,
    rows: NDArray,
    counters: NDArray,
    images: NDArray,
    log_det: NDArray | None,
) -> None:
    """Fill `images` and `log_det` from `levels[rows]`. Without a `log_det`, write levels."""
    source = levels.reshape(len(levels), -1)
    source.flags.writeable = False  # or numba would compile each kernel twice
    gather = source, rows, counters, arguments.image_shape, arguments.key, arguments.flip_and_shift
    out = images.reshape(len(counters), -1)
    if log_det is None:
        kernel.write_pixels(*gather, out)
    elif (tables := arguments.tables) is not None and _computes(arguments.recipe, tables):
        is_large = out.nbytes >= _STREAMED_BYTES
        streams = is_large and not (out.ctypes.data | images[0, 0].nbytes) % CACHE_LINE_BYTES
        kernel.write_computed(*gather, arguments.noisy_steps, streams, out)
        log_det[:] = tables.constant_units(images[0, 0].size) * LOG_DET_UNIT
    elif tables is not None:
        bits = f"u{out.itemsize}"  # a look-up only copies, so the width is all it needs
        lookup = (tables.values.view(bits), tables.log_det_units, tables.log_det_varies)
        kernel.write_looked_up(*gather, *lookup, out.view(bits), log_det)
    else:
        steps, code = arguments.noisy_steps, _DTYPE_CODES[arguments.recipe.dtype]
        kernel.write_noisy(*gather, steps, code, out.view(np.uint8), log_det)


@lru_cache(maxsize=128)
def _computes(recipe: Recipe, tables: LookupTables) -> bool:
    """Whether `write_computed` gives every entry of the tables, to the bit."""
    if recipe.dtype != "float32" or tables.log_det_varies:
        return False
    channels, first = len(tables.values), np.zeros(1, np.int64)
    levels = np.tile(np.arange(256, dtype=np.uint8), (1, channels))
    values = np.empty_like(tables.values)
    levels.flags.writeable = False
    shape, key, still = (channels, 1, 256), EpochKey(0, 0, 0, 0), FlipAndShift(False, 0, 0)
    steps = NoisySteps.of(recipe, shape)
    kernel.write_computed(
        levels, first, first, shape, key, still, steps, False, values.reshape(1, -1)
    )
    return values.tobytes() == tables.values.tobytes()


def erase(arguments: FinishArguments, boxes: NDArray, images: NDArray) -> None:
    dtype = arguments.recipe.dtype
    for k, value in enumerate(arguments.erased_values):
        some = boxes[:, k].copy()  # one layout, so that each kernel is compiled once
        if isinstance(value, str):
            table = normals(dtype)
            erasing.write_noise(images.view(table.dtype), some, table, value == "pixel")
        else:
            fill = as_served([value], dtype).view(np.uint8).reshape(len(value), -1)
            erasing.write_constant(images.view(np.uint8), some, fill)
