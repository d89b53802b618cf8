"""Batches onto the trainer's GPU: through pinned memory, on a stream that overlaps its compute."""

from functools import cache

import torch
from torch import Tensor

from batchwell._finish.tables import LOG_DET_UNIT, LookupTables
from batchwell._protocol.wire import Arrays
from batchwell._tensors import as_tensor
from batchwell.batch import Batch


class TorchLookup:
    """A recipe's tables on a device, where they turn pixels into values and log-dets."""

    def __init__(self, tables: LookupTables, device: torch.device) -> None:
        self._values = as_tensor(tables.values).to(device)
        self._units = as_tensor(tables.log_det_units).to(device)
        self._varies = tables.log_det_varies
        self._channel = torch.arange(len(self._values), device=device).view(-1, 1, 1)

    def look_up(self, pixels: Tensor) -> dict[str, Tensor]:
        levels = pixels.int()
        if self._varies:
            units = self._units[self._channel, levels].sum((1, 2, 3))
        else:
            units = (self._units[:, 0].sum() * pixels[0, 0].numel()).repeat(len(pixels))
        log_det = (units.double() * LOG_DET_UNIT).float()
        return {"images": self._values[self._channel, levels], "log_det": log_det}


class CudaFinisher:
    """Makes batches on a GPU, beside whatever the trainer is running there."""

    def __init__(self, device: torch.device, tables: LookupTables | None) -> None:
        # A bare "cuda" is resolved here, because each thread has a current device of its own.
        index = torch.cuda.current_device() if device.index is None else device.index
        self._device, self._stream = torch.device("cuda", index), _copy_stream(index)
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            self._lookup = TorchLookup(tables, self._device) if tables else None

    def finish(self, arrays: Arrays) -> tuple[Batch, torch.cuda.Event]:
        with torch.cuda.device(self._device), torch.cuda.stream(self._stream):
            tensors = {
                name: as_tensor(array).pin_memory().to(self._device, non_blocking=True)
                for name, array in arrays.items()
            }
            if self._lookup and "pixels" in tensors:
                tensors.update(self._lookup.look_up(tensors.pop("pixels")))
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
