"""Lists that are too long for a URL, and go in a request's body."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from batchwell._core.arrays import NDArray
from batchwell._core.tensors import is_tensor
from batchwell.errors import InvalidInput, TooLarge

MAX_ENTRIES = 10_000_000
LIST_DTYPES = {"indices": np.dtype("<i8"), "weights": np.dtype("<f8"), "order": np.dtype("<i8")}


def check_length(name: str, length: int) -> None:
    if length > MAX_ENTRIES:
        raise TooLarge(f"{name} has {length:,} entries, past the limit of {MAX_ENTRIES:,}")


def pack_lists(options: Mapping[str, Any]) -> bytes | None:
    """Return the body for any lists among a loader's options. The service checks their values."""
    given = {name: options.get(name) for name in LIST_DTYPES}
    if isinstance(given["weights"], str):
        del given["weights"]
    lists = {name: _as_array(name, each) for name, each in given.items() if each is not None}
    return safetensors.numpy.save(lists) if lists else None


def _as_array(name: str, entries: Any) -> NDArray:
    if hasattr(entries, "__len__") and getattr(entries, "ndim", None) != 0:
        check_length(name, len(entries))
    if is_tensor(entries):
        entries = (entries.double() if entries.is_floating_point() else entries).numpy(force=True)
    try:
        array = np.asarray(entries)
    except (ValueError, TypeError, RuntimeError):
        array = np.empty((0, 0))
    if array.ndim > 1 and array.size:
        raise InvalidInput(f"{name} has the shape {array.shape}: give a flat list, array or tensor")
    if array.ndim != 1 or not len(array):
        raise InvalidInput(f"{name}={entries!r:.80}: give a flat list, array or tensor, not empty")
    if name == "indices" and array.dtype.kind == "b":
        raise InvalidInput("indices is a mask: give np.flatnonzero(mask)")
    if array.dtype.kind not in ("biuf" if name == "weights" else "iu"):
        raise InvalidInput(f"{name} holds {array.dtype}: give whole indices, and real weights")
    return np.ascontiguousarray(array, LIST_DTYPES[name])
