"""Makes batches on the trainer's CPU."""

from functools import cache, cached_property
from typing import Any

import numpy as np

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.buffers import buffers
from batchwell._core.dtypes import DTYPES
from batchwell._core.keys import EpochKey
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Plan, Tables
from batchwell._core.protocol.specs import erased_shape
from batchwell._core.recipe import Recipe
from batchwell._core.schema import IMAGE
from batchwell._core.tensors import as_tensor
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.cpu import has_kernels
from batchwell._core.values.tables import LookupTables
from batchwell._delivery import lookup
from batchwell._delivery.columns import take_images, take_others
from batchwell.batch import Batch


@cache
def load_kernels() -> None:
    """numba takes most of a second over its first kernel."""
    if has_kernels():
        ramp = Tables(values=[[level / 255 for level in range(256)]], log_det=[[0] * 256])
        tables, key = LookupTables(ramp, "float32"), EpochKey(0, 0, 0, 0)
        arguments = FinishArguments(Recipe(), (1, 1, 1), "values", False, key, tables, [])
        finish_pixels(arguments, {"pixels": np.zeros((1, 1, 1, 1), np.uint8)})


def can_finish(plan: Plan) -> bool:
    """Whether this process can make the values from the plan's pixels."""
    without_noise = bool(plan.tables) and not plan.erases_with_noise
    return plan.of_kind("image") == [IMAGE] and (without_noise or has_kernels())


def finish_pixels(arguments: FinishArguments, arrays: Arrays) -> None:
    """Replace `pixels`, and what came with them, by `images` and `log_det`."""
    pixels, dtype = arrays.pop("pixels"), DTYPES[arguments.recipe.dtype][1]
    arguments = arguments.at(pixels.shape[1:])
    images = buffers.take(pixels.size * dtype.itemsize).view(dtype).reshape(pixels.shape)
    rows, log_det = np.arange(len(pixels)), np.empty(len(pixels), np.float32)
    if arguments.tables and not has_kernels():
        lookup.look_up(arguments.tables, pixels, images, log_det)
        erase = lookup.erase
    else:
        from batchwell._core.values.cpu.launch import erase, finish

        if arguments.tables:
            finish(arguments, pixels, rows, rows, images, log_det)
        else:
            counters = arrays.pop("counters")
            for run, part in arguments.runs(counters):
                indices = counters[part, 0].copy()
                finish(run, pixels, rows[part], indices, images[part], log_det[part])
    if (boxes := arrays.pop("erased", None)) is not None:
        erase(arguments, boxes, images)
    arrays.update(images=images, log_det=log_det)


class CpuFinisher:
    """Makes batches of numpy arrays or of CPU tensors."""

    def __init__(self, plan: Plan, framework: str, device: Any = None, axes: Axes = "NCHW") -> None:
        self._plan, self._framework, self._device, self._axes = plan, framework, device, axes

    @cached_property
    def arguments(self) -> FinishArguments:
        return FinishArguments.for_pixels(self._plan)

    def with_seed(self, seed: int) -> "CpuFinisher":
        if not self._plan.noise_key:  # without noise, nothing here is random
            return self
        return CpuFinisher(self._plan.with_seed(seed), self._framework, self._device, self._axes)

    def compile(self) -> None:
        """Finish one blank image now, so that no stream waits and no forked worker compiles."""
        blank: Arrays = {"pixels": np.zeros((1, *self.arguments.image_shape), np.uint8)}
        blank["counters"] = np.zeros((1, 2), np.int64)
        if erasures := self._plan.erased_values:
            blank["erased"] = np.zeros(erased_shape(1, erasures), np.int64)
        finish_pixels(self.arguments, blank)

    def finish(self, arrays: Arrays) -> Batch:
        plan, convert = self._plan, self._convert
        values = take_others(plan, arrays, convert, self._axes)
        if IMAGE in plan.columns and plan.image_shape is None:
            arrays["log_det"] = np.zeros(len(arrays["indices"]), np.float32)
        elif "pixels" in arrays:
            finish_pixels(self.arguments, arrays)
        if IMAGE in plan.columns:
            values["images"] = take_images(plan, IMAGE, arrays, convert, self._axes)
        for name, array in arrays.items():
            values[name] = array if self._framework == "numpy" else as_tensor(array)
        return Batch.from_dict(values, tuple(plan.columns))

    def hand_over(self, finished: Batch) -> Batch:
        return finished if self._device is None else finished.to(self._device)

    def _convert(self, array: NDArray, dtype: str) -> Any:
        if array.dtype != (wide := DTYPES[dtype][1]):  # a mask
            narrow, array = (
                array,
                buffers.take(array.size * wide.itemsize).view(wide).reshape(array.shape),
            )
            np.copyto(array, narrow)
        return array if self._framework == "numpy" else as_tensor(array, dtype)
