"""Finishes batches on the trainer's CPU, in numpy."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from batchwell._buffers import buffers
from batchwell._finish.tables import LOG_DET_UNIT, LookupTables, as_served
from batchwell._protocol.axes import Axes, channels_last
from batchwell._protocol.plan import Plan
from batchwell._protocol.wire import Array, Arrays
from batchwell._tensors import as_tensor
from batchwell.batch import Batch
from batchwell.recipe import Recipe

Step = tuple[Callable[..., Array], Array]  # a ufunc, and its operand: one number, or (C,1,1)

_BLOCK_ELEMENTS = 3 << 16  # stays in the CPU's cache from one step to the next
_LARGE_PLANE_ELEMENTS = 1 << 14  # from here on, numbers as operands repay a call for each plane


class CpuFinisher:
    """Makes batches of numpy arrays or of CPU tensors."""

    def __init__(self, plan: Plan, framework: str, device: Any = None, axes: Axes = "NCHW") -> None:
        self._plan, self._framework, self._device, self._axes = plan, framework, device, axes
        self._erased_values = as_served(plan.erased_values, plan.recipe.dtype)

    def finish(self, arrays: Arrays) -> Batch:
        if (shapes := arrays.pop("shapes", None)) is not None:
            return self._finish_ragged(arrays, shapes)
        if (pixels := arrays.pop("pixels", None)) is not None:
            arrays["images"] = self._lookup.images(pixels)
            arrays["log_det"] = self._lookup.log_det(pixels)
        if (boxes := arrays.pop("erased", None)) is not None:
            _erase(arrays["images"], boxes, self._erased_values)
        if self._axes == "NHWC":
            arrays["images"] = channels_last(arrays["images"])
        if self._framework == "numpy":
            return Batch(**arrays)
        return Batch(**{name: as_tensor(array) for name, array in arrays.items()})

    def hand_over(self, finished: Batch) -> Batch:
        return finished if self._device is None else finished.to(self._device)

    def _finish_ragged(self, arrays: Arrays, shapes: Array) -> Batch:
        """Return a batch whose images are a list."""
        flat = np.split(arrays.pop("pixels"), np.cumsum(shapes.prod(1))[:-1])
        convert = as_tensor if self._framework == "torch" else np.asarray
        levels = [each.reshape(shape) for each, shape in zip(flat, shapes, strict=True)]
        images = [convert(channels_last(each) if self._axes == "NHWC" else each) for each in levels]
        arrays["log_det"] = np.zeros(len(images), np.float32)
        return Batch(images, **{name: convert(array) for name, array in arrays.items()})

    @cached_property
    def _lookup(self) -> "NumpyLookup":
        plan = self._plan
        assert plan.tables and plan.image_shape, "only a recipe with tables is sent as pixels"
        tables = LookupTables(plan.tables, plan.recipe.dtype)
        return NumpyLookup(tables, plan.recipe, plan.image_shape)


class NumpyLookup:
    """Turns levels into the values and log-dets that `wire=values` would have sent.

    `np.take` costs 2.4 us for a CIFAR image, and the recipe's own arithmetic 1.3 us or less. So the
    arithmetic is used if it gives every entry of the table to the bit.
    """

    def __init__(
        self, tables: LookupTables, recipe: Recipe, image_shape: tuple[int, int, int]
    ) -> None:
        self._tables = tables
        self._rows = max(1, _BLOCK_ELEMENTS // math.prod(image_shape))
        self._steps: list[Step] | None = None
        steps = _arithmetic(recipe)
        levels = np.tile(np.arange(256, dtype=np.uint8), (1, image_shape[0], 1, 1))
        _compute(steps, levels, trial := np.empty(levels.shape, np.float32))
        self._by_plane = math.prod(image_shape[1:]) >= _LARGE_PLANE_ELEMENTS
        if trial.tobytes() == tables.values.tobytes() and self._by_plane:
            self._steps = steps
        elif trial.tobytes() == tables.values.tobytes():
            # numpy takes half as long again to broadcast a row as to read a whole block.
            block = (self._rows, *image_shape)
            self._steps = [
                (ufunc, np.broadcast_to(operand, block).copy() if operand.ndim else operand)
                for ufunc, operand in steps
            ]

    def images(self, pixels: Array) -> Array:
        values = self._tables.values
        out = buffers.take(pixels.size * values.itemsize).view(values.dtype).reshape(pixels.shape)
        for start in range(0, len(pixels), self._rows):
            levels, target = pixels[start : start + self._rows], out[start : start + self._rows]
            if self._steps is not None and self._by_plane:
                for row, channel in np.ndindex(levels.shape[:2]):
                    steps = [
                        (ufunc, each[channel, 0, 0] if each.ndim else each)
                        for ufunc, each in self._steps
                    ]
                    _compute(steps, levels[row, channel], target[row, channel])
            elif self._steps is not None:
                _compute(self._steps, levels, target)
            else:
                for channel, table in enumerate(values):
                    target[:, channel] = table.take(levels[:, channel])
        return out

    def log_det(self, pixels: Array) -> Array:
        tables = self._tables.log_det_units
        units = np.zeros(len(pixels), np.int64)
        if self._tables.log_det_varies:
            for channel, table in enumerate(tables):
                units += table.take(pixels[:, channel]).sum((1, 2))
        else:
            units += tables[:, 0].sum() * pixels[0, 0].size
        return (units * LOG_DET_UNIT).astype(np.float32)


def _erase(images: Array, boxes: Array, values: Array) -> None:
    """A slice for each box is several times faster than a mask over the whole batch."""
    for some, value in zip(boxes.swapaxes(0, 1), values, strict=True):
        fill = value[0] if len(set(value.tolist())) == 1 else value.reshape(-1, 1, 1)
        (rows,) = some[:, 2].nonzero()
        for row, (top, left, height, width) in zip(rows.tolist(), some[rows].tolist(), strict=True):
            images[row, :, top : top + height, left : left + width] = fill


def _arithmetic(recipe: Recipe) -> list[Step]:
    """The steps that change anything, for a recipe with 8 bits and no logit."""
    divisor, width = 256 if recipe.dequantize == "edge" else 255, recipe.high - recipe.low
    steps: list[Step] = []
    for ufunc, numbers, neutral in (
        (np.divide, (1 if width == divisor else divisor,), 1),
        (np.multiply, (1 if width == divisor else width,), 1),
        (np.add, (recipe.low,), 0),
        (np.subtract, recipe.mean or (0,), 0),
        (np.divide, recipe.std or (1,), 1),
    ):
        if set(numbers) != {neutral}:
            operand = np.array(numbers, np.float32).reshape(-1, 1, 1)
            steps.append((ufunc, operand if len(set(numbers)) > 1 else operand[0, 0, 0, ...]))
    return steps


def _compute(steps: list[Step], levels: Array, out: Array) -> None:
    np.copyto(out, levels)
    for ufunc, operand in steps:
        ufunc(out, operand[: len(out)] if operand.ndim == 4 else operand, out=out)
