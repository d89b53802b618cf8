"""Batches onto the trainer's GPU: through pinned memory, on a stream that overlaps its compute."""

from functools import cache

import torch
from torch import Tensor

from batchwell._finish.tables import LOG_DET_UNIT, LookupTables, as_served
from batchwell._protocol.axes import Axes
from batchwell._protocol.plan import Plan
from batchwell._protocol.wire import Arrays
from batchwell._tensors import as_tensor
from batchwell.batch import Batch


class TorchLookup:
    """A recipe's tables on a device, where they turn pixels into values and log-dets."""

    def __init__(self, plan: Plan, device: torch.device) -> None:
        assert plan.tables, "only a recipe with tables is sent as pixels"
        tables = LookupTables(plan.tables, plan.recipe.dtype)
        self._erased_values = as_tensor(as_served(plan.erased_values, plan.recipe.dtype)).to(device)
        self._values = as_tensor(tables.values).to(device)
        self._units = as_tensor(tables.log_det_units).to(device)
        self._varies = tables.log_det_varies
        self._channel = torch.arange(len(self._values), device=device).view(-1, 1, 1)

    def look_up(self, pixels: Tensor, boxes: Tensor | None = None) -> dict[str, Tensor]:
        levels = pixels.int()
        if self._varies:
            units = self._units[self._channel, levels].sum((1, 2, 3))
        else:
            units = (self._units[:, 0].sum() * pixels[0, 0].numel()).repeat(len(pixels))
        log_det = (units.double() * LOG_DET_UNIT).float()
        images = self._values[self._channel, levels]
        if boxes is not None:
            for some, value in zip(boxes.unbind(1), self._erased_values, strict=True):
                images = torch.where(_inside(some, images), value.view(-1, 1, 1), images)
        return {"images": images, "log_det": log_det}


def _inside(boxes: Tensor, images: Tensor) -> Tensor:
    """Return a (B,1,H,W) mask of each image's box."""
    top, left, height, width = boxes.T[..., None, None, None]
    ys = torch.arange(images.shape[2], device=images.device)[:, None]
    xs = torch.arange(images.shape[3], device=images.device)
    mask: Tensor = ((ys >= top) & (ys < top + height)) & ((xs >= left) & (xs < left + width))
    return mask


class CudaFinisher:
    """Makes batches on a GPU, beside whatever the trainer is running there."""

    def __init__(self, device: torch.device, plan: Plan, axes: Axes = "NCHW") -> None:
        self._axes = axes
        # A bare "cuda" is resolved here, because each thread has a current device of its own.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device, self._stream = torch.device("cuda", index), _copy_stream(index)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            self._lookup = TorchLookup(plan, self._device) if plan.tables else None

    def finish(self, arrays: Arrays) -> tuple[Batch, torch.cuda.Event]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            tensors = {
                name: as_tensor(array).pin_memory().to(self._device, non_blocking=True)
                for name, array in arrays.items()
            }
            if self._lookup and "pixels" in tensors:
                tensors.update(
                    self._lookup.look_up(tensors.pop("pixels"), tensors.pop("erased", None))
                )
            if self._axes == "NHWC":
                tensors["images"] = tensors["images"].movedim(1, -1).contiguous()
            return Batch(**tensors), self._stream.record_event()

    def hand_over(self, finished: tuple[Batch, torch.cuda.Event]) -> Batch:
        batch, copied = finished
        trainers_stream = torch.cuda.current_stream(self._device)
        trainers_stream.wait_event(copied)
        for tensor in batch.as_dict().values():
            # Without this, a dropped tensor's memory is reused while kernels still read it.
            tensor.record_stream(trainers_stream)
        return batch


@cache
def _copy_stream(index: int) -> torch.cuda.Stream:
    """One for each device, since torch keeps freed memory apart for each stream."""
    return torch.cuda.Stream(index)
