"""Runs the CPU's kernel that a recipe calls for."""

import numpy as np

from batchwell._finish.arguments import FinishArguments
from batchwell._finish.cpu import kernel
from batchwell._finish.tables import as_served
from batchwell._protocol.wire import Array

_DTYPE_CODES = {"float32": 0, "float16": 1, "bfloat16": 2}


def finish(
    arguments: FinishArguments,
    levels: Array,
    rows: Array,
    counters: Array,
    images: Array,
    log_det: Array | None,
) -> None:
    """Fill `images` and `log_det` from `levels[rows]`. Without a `log_det`, write levels."""
    source = levels.reshape(len(levels), -1)
    source.flags.writeable = False  # or numba would compile each kernel twice
    gather = source, rows, counters, arguments.image_shape, arguments.key, arguments.flip_and_shift
    out = images.reshape(len(counters), -1)
    if log_det is None:
        kernel.write_pixels(*gather, out)
    elif (tables := arguments.tables) is not None:
        bits = f"u{out.itemsize}"  # a look-up only copies, so the width is all it needs
        lookup = (tables.values.view(bits), tables.log_det_units, tables.log_det_varies)
        kernel.write_looked_up(*gather, *lookup, out.view(bits), log_det)
    else:
        steps, code = arguments.noisy_steps, _DTYPE_CODES[arguments.recipe.dtype]
        kernel.write_noisy(*gather, steps, code, out.view(np.uint8), log_det)


def erase(arguments: FinishArguments, boxes: Array, images: Array) -> None:
    values = as_served(arguments.erased_values, arguments.recipe.dtype)
    kernel.erase(images.view(np.uint8), boxes, values.view(np.uint8).reshape(*values.shape, -1))
