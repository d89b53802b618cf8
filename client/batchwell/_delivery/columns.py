"""Takes each column's values out of a frame's arrays."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.protocol.axes import Axes, channels_last
from batchwell._core.protocol.plan import Plan
from batchwell._core.protocol.specs import file_tensors, tensor_name
from batchwell._core.schema import IMAGE, Image, Mask, Text
from batchwell._delivery.files import KeptFile

# Gives what a batch holds for an array. It has the dtype's bits, or is a narrower whole number.
Convert = Callable[[NDArray, str], Any]


def take_others(plan: Plan, arrays: Arrays, convert: Convert, axes: Axes) -> dict[str, Any]:
    """Remove and return every column but `image`, by its tensor's name."""
    others: dict[str, Any] = {}
    for column, kind in plan.columns.items():
        if column == IMAGE:
            continue
        name = tensor_name(column)
        if isinstance(kind, Text):
            data, ends = arrays.pop(name).tobytes(), arrays.pop(tensor_name(name, "ends"))
            others[name] = [data[a:b].decode() for a, b in pairwise([0, *ends.tolist()])]
        elif isinstance(kind, Image):
            arrays.pop(tensor_name(name, "log_det"), None)
            others[name] = take_images(plan, column, arrays, convert, axes)
        elif isinstance(kind, Mask) and not kind.shape:
            masks = _apart(arrays.pop(name), arrays.pop(tensor_name(name, "shapes")))
            others[name] = [convert(each, "int64") for each in masks]
        else:
            others[name] = convert(arrays.pop(name), "int64" if kind.kind == "mask" else kind.dtype)
    return others


def take_images(plan: Plan, column: str, arrays: Arrays, convert: Convert, axes: Axes) -> Any:
    """Remove and return a column's finished images: a list, if they are files or ragged."""
    kind, dtype = plan.columns[column], plan.recipe.dtype
    if isinstance(kind, Image) and file_tensors(column)[0] in arrays:
        ends, crcs, files = map(arrays.pop, file_tensors(column))
        pairs = zip(np.split(files, ends[:-1]), crcs.tolist(), strict=True)
        return [KeptFile(data, kind.channels, crc) for data, crc in pairs]

    def arranged(images: NDArray) -> Any:
        return convert(channels_last(images) if axes == "NHWC" else images, dtype)

    if (shapes := arrays.pop(tensor_name(column, "shapes"), None)) is None:
        return arranged(arrays.pop(tensor_name(column)))
    return list(map(arranged, _apart(arrays.pop(tensor_name(column, "pixels")), shapes)))


def _apart(flat: NDArray, shapes: NDArray) -> list[NDArray]:
    parts = np.split(flat, np.cumsum(shapes.prod(1))[:-1])
    return [each.reshape(shape) for each, shape in zip(parts, shapes, strict=True)]
