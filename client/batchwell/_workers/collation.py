"""Makes one batch of the samples' results, with the structure that `default_collate` gives.

Each tensor is held as its bytes, so that it gets to the trainer's device as a frame's arrays do.
"""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import Arrays, Bytes, NDArray
from batchwell._core.buffers import buffers
from batchwell._core.dtypes import DTYPES, numpy_lacks
from batchwell._core.nested import Unlike, map_leaves, zip_leaves
from batchwell._core.tensors import is_tensor
from batchwell.errors import StepFailed

_NUMBERS = int, float, np.number, np.bool_
_NUMBER, _TEXT = ("a number",), ("text",)


@dataclass(frozen=True)
class _Stacked:
    """Stands for a tensor."""

    name: str  # of its bytes
    dtype: str
    shape: tuple[int, ...]


class Collated(NamedTuple):
    """A batch's nested lists and dicts, and the bytes of their tensors."""

    structure: Any
    arrays: Arrays


def collate(results: Sequence[Any], indices: Sequence[int], framework: str) -> Collated:
    arrays: Arrays = {}

    def stack(values: Sequence[Any]) -> Any:
        kinds = list(map(_kind, values))
        for place in (place for place, kind in enumerate(kinds) if kind != kinds[0]):
            raise Unlike(place, _spelled(kinds[0]), _spelled(kinds[place]))
        if kinds[0] == _TEXT:
            return list(values)
        if kinds[0] == _NUMBER:  # ints may be among floats
            arrays[name := f"local.{len(arrays)}"] = (joined := _numbers(values)).view(np.uint8)
            return _Stacked(name, joined.dtype.name, joined.shape)
        dtype = _spelled(kinds[0][:1]) if kinds[0][-1] != "object" else _spelled(kinds[0])
        if dtype not in DTYPES or (framework == "numpy" and numpy_lacks(dtype)):
            raise StepFailed(
                f"the transform gave {dtype} for sample {indices[0]}, which a batch of {framework} "
                "cannot hold: end it in tensors, arrays, numbers or text, as ToTensor() does"
            )
        arrays[name := f"local.{len(arrays)}"] = _bytes_of(values, dtype)
        return _Stacked(name, dtype, (len(values), *values[0].shape))

    try:
        return Collated(zip_leaves(stack, results), arrays)
    except Unlike as unlike:
        place, first, other = unlike.args
        raise StepFailed(
            f"the transform gave {first} for sample {indices[0]}, and {other} for sample "
            f"{indices[place]}, which make no batch: bring them to one shape and type"
        ) from None


def rebuilt(structure: Any, arrays: Mapping[str, Any]) -> Any:
    """Put the tensors in their places. Their bytes may by now be torch's, on any device."""

    def tensor(leaf: Any) -> Any:
        if not isinstance(leaf, _Stacked):
            return leaf
        if not is_tensor(data := arrays[leaf.name]):
            return data.view(leaf.dtype).reshape(leaf.shape)
        dtype = getattr(sys.modules["torch"], leaf.dtype)
        return (data.view(dtype) if len(data) else data.to(dtype)).reshape(leaf.shape)

    return map_leaves(tensor, structure)


def _kind(value: Any) -> tuple[Any, ...]:
    if isinstance(value, _NUMBERS):
        return _NUMBER
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, "array"
    if is_tensor(value):
        return value.dtype, tuple(value.shape), "tensor"
    return _TEXT if isinstance(value, str | bytes) else (type(value).__qualname__, "object")


def _spelled(kind: tuple[Any, ...]) -> str:
    return " ".join(map(str, kind)).removeprefix("torch.")


def _numbers(values: Sequence[Any]) -> NDArray:
    """Left to itself, numpy would round an int past 63 bits, or keep it as an object."""
    return np.array(values, np.int64 if all(type(each) is int for each in values) else None)


def _bytes_of(values: Sequence[Any], dtype: str) -> Bytes:
    shape, held_as = (len(values), *values[0].shape), DTYPES[dtype][1]
    data = buffers.take(math.prod(shape) * held_as.itemsize)
    if not is_tensor(values[0]):
        np.stack(values, out=data.view(held_as).reshape(shape))
    elif len(data):
        torch = sys.modules["torch"]
        out = torch.from_numpy(data).view(values[0].dtype).view(shape)
        with torch.no_grad():
            torch.stack([each.cpu() for each in values], out=out)
    return data
