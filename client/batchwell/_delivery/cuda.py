"""Batches onto the trainer's GPU: through pinned memory, on a stream that overlaps its compute."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, cached_property

import numpy as np
import torch
from torch import Tensor

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Plan
from batchwell._core.tensors import as_tensor
from batchwell._core.values.arguments import FinishArguments
from batchwell._delivery.columns import take_others
from batchwell._delivery.cpu import finish_pixels
from batchwell._delivery.gpu_stage import GpuStage, passes_probes
from batchwell.batch import Batch

_RELAXED = 2  # CU_STREAM_CAPTURE_MODE_RELAXED


class CudaFinisher:
    """Makes batches on a GPU, beside whatever the trainer is running there."""

    def __init__(self, device: torch.device, plan: Plan, axes: Axes, finishes: bool) -> None:
        """Unless it `finishes` pixels on the GPU, the CPU does that before the copy."""
        # A bare "cuda" is resolved here, because each thread has a current device of its own.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device, self._stream = torch.device("cuda", index), _copy_stream(index)
        self._plan, self._axes, recipe = plan, axes, plan.recipe
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            finishes = finishes and passes_probes(
                self._device, recipe.noisy, recipe.dtype, plan.erases_with_noise
            )
            self._stage = GpuStage(self._arguments, self._device) if finishes else None

    @cached_property
    def _arguments(self) -> FinishArguments:
        return FinishArguments.for_pixels(self._plan)

    def finish(self, arrays: Arrays) -> tuple[Batch, torch.cuda.Event]:
        if "pixels" in arrays and not self._stage:
            finish_pixels(self._arguments, arrays)
        with _beside_captures(), torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            others = take_others(self._plan, arrays, self._convert, self._axes)
            tensors = {name: self._convert(array) for name, array in arrays.items()}
            if "pixels" in tensors and self._stage:
                self._stage.finish_pixels(tensors, arrays.get("counters"))
            if self._axes == "NHWC" and "images" in tensors:
                tensors["images"] = tensors["images"].movedim(1, -1).contiguous()
            batch = Batch.from_dict(tensors | others, tuple(self._plan.columns))
            return batch, self._stream.record_event()

    def _convert(self, array: NDArray, dtype: str | None = None) -> Tensor:
        """A mask is widened only once it is on the device."""
        tensor = _pinned(array, dtype).to(self._device, non_blocking=True)
        return tensor.long() if dtype == "int64" else tensor

    def hand_over(self, finished: tuple[Batch, torch.cuda.Event]) -> Batch:
        batch, copied = finished
        trainers_stream = torch.cuda.current_stream(self._device)
        trainers_stream.wait_event(copied)
        for tensor in batch.as_dict().values():
            # Without this, a dropped tensor's memory is reused while kernels still read it.
            if isinstance(tensor, Tensor):
                tensor.record_stream(trainers_stream)
        return batch


@contextmanager
def _beside_captures() -> Iterator[None]:
    """By default, any thread that allocates breaks another thread's capture of a CUDA graph."""
    if torch.version.hip:
        yield
        return
    mode = ctypes.c_int(_RELAXED)
    _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(ctypes.byref(mode))


@cache
def _driver() -> ctypes.PyDLL:
    """torch does not offer that call. `PyDLL` keeps the GIL, which is dear to take back."""
    return ctypes.PyDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")


def _pinned(array: NDArray, dtype: str | None) -> Tensor:
    """`pin_memory()` would copy with all of torch's threads, which then spin on the cores."""
    like = as_tensor(array, dtype)
    pinned = torch.empty(like.shape, dtype=like.dtype, device="cpu", pin_memory=True)
    np.copyto(pinned.view(torch.uint8).numpy(), array.view(np.uint8))
    return pinned


@cache
def _copy_stream(index: int) -> torch.cuda.Stream:
    """One for each device, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(index)
