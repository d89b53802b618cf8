"""Batches onto the trainer's GPU: through pinned memory, on a stream that overlaps its compute."""

from functools import cache

import torch
from torch import Tensor

from batchwell.batch import Batch
from batchwell.feed import Arrays
from batchwell.lookup import LOG_DET_UNIT, Lookup
from batchwell.tensors import as_tensor


class DeviceTables:
    """A recipe's tables on a device, where they turn pixels into values and log-dets."""

    def __init__(self, lookup: Lookup, device: torch.device) -> None:
        self._values = as_tensor(lookup.values).to(device)
        self._units = as_tensor(lookup.log_det_units).to(device)
        self._varies = lookup.log_det_varies
        self._channel = torch.arange(len(self._values), device=device).view(-1, 1, 1)

    def expand(self, pixels: Tensor) -> dict[str, Tensor]:
        levels = pixels.int()
        if self._varies:
            units = self._units[self._channel, levels].sum((1, 2, 3))
        else:
            units = (self._units[:, 0].sum() * pixels[0, 0].numel()).repeat(len(pixels))
        log_det = (units.double() * LOG_DET_UNIT).float()
        return {"images": self._values[self._channel, levels], "log_det": log_det}


class CudaCourier:
    def __init__(self, device: torch.device, lookup: Lookup | None) -> None:
        # A bare "cuda" is resolved here, because each thread has a current device of its own.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device, self._stream = torch.device("cuda", index), _copy_stream(index)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            self._tables = DeviceTables(lookup, self._device) if lookup else None

    def prepare(self, arrays: Arrays) -> tuple[Batch, torch.cuda.Event]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            tensors = {
                name: as_tensor(array).pin_memory().to(self._device, non_blocking=True)
                for name, array in arrays.items()
            }
            if self._tables and "pixels" in tensors:
                tensors.update(self._tables.expand(tensors.pop("pixels")))
            return Batch(**tensors), self._stream.record_event()

    def hand_over(self, prepared: tuple[Batch, torch.cuda.Event]) -> Batch:
        batch, copied = prepared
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
