"""Asks the system to read ahead. One call for each range would wait for the GIL each time."""

import os

from numba import types

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import kernel

_fadvise = types.ExternalFunction(
    "posix_fadvise", types.intc(types.intc, types.int64, types.int64, types.intc)
)


def advise_reading(descriptor: int, starts: NDArray, lengths: NDArray) -> None:
    """Have the system start to read these ranges, all at once, without waiting for them."""
    if hasattr(os, "posix_fadvise"):  # macOS lacks it
        _advise(descriptor, starts, lengths, os.POSIX_FADV_WILLNEED)


@kernel
def _advise(descriptor: int, starts: NDArray, lengths: NDArray, advice: int) -> None:
    for i in range(len(starts)):
        _fadvise(descriptor, starts[i], lengths[i], advice)
