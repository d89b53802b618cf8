"""The CUDA back end: splits in GPU memory, a Triton launch for each batch, and pinned responses."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchwell._core.arrays import Bytes, NDArray
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.cuda.launch import Launch, as_bits
from batchwell.errors import Busy
from batchwell_service.engine.backends.backend import Result, Unfinished
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.load.levels import Levels

log = logging.getLogger("batchwell.cuda")

_UPLOAD_BYTES = 64 << 20
_MAX_PINNED_BYTES = 128 << 20  # torch rounds pinned blocks up to a power of two, and keeps them
_TABLE_BYTES = 16 << 10
_SHORTAGE_SECONDS = 60  # after running out of memory, the host gathers for this long


class CudaBackend:
    """Finishes batches on one GPU. With the device "cpu" it runs in Triton's interpreter."""

    def __init__(self, device: torch.device, resident: ByteCache) -> None:
        self.name = str(device)
        self.resident = resident
        self.in_service = False  # until then, a failure only makes the CPU serve
        self._device, self._on_gpu = device, device.type == "cuda"
        self._launches = ByteCache(256 * _TABLE_BYTES)
        self._per_thread = threading.local()
        self._short_until = 0.0

    def allocate(self, nbytes: int) -> Bytes:
        pinned = self._on_gpu and nbytes <= _MAX_PINNED_BYTES
        try:
            return torch.empty(nbytes, dtype=torch.uint8, pin_memory=pinned).numpy()
        except RuntimeError:  # no more can be pinned, and pageable memory is only slower
            return np.empty(nbytes, np.uint8)

    def finish(self, arguments: FinishArguments, batches: Sequence[Unfinished]) -> None:
        self.with_memory(lambda: self._finish(arguments, batches))

    def with_memory(self, work: Callable[[], Result]) -> Result:
        for _ in range(2):
            try:
                return work()
            except RuntimeError as error:
                # The driver's own shortage is not torch's OutOfMemoryError.
                if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):
                    if "CUDA" not in str(error):
                        raise
                    log.error("%s", fault := f"{self.name} has failed: {error!s:.300}")
                    if self.in_service:
                        self._exit_unless_it_works()
                    raise Busy(fault) from None
                log.warning("%s is out of memory: dropping the splits that it holds", self.name)
            # Freed outside the handler, since its traceback keeps the attempt's tensors alive.
            self._short_until = time.monotonic() + _SHORTAGE_SECONDS
            self.resident.clear()
            torch.cuda.empty_cache()
        raise Busy(f"{self.name} is out of memory: ask again, or for a smaller batch")

    def _finish(self, arguments: FinishArguments, batches: Sequence[Unfinished]) -> None:
        key = arguments.recipe, arguments.wire, arguments.image_shape
        launch = self._launches.get(key, _TABLE_BYTES, lambda: Launch(arguments, self._device))
        split = self._resident_split(batches[0].levels)
        with self._streams() as streams:
            for number, (levels, counters, host_out, host_log_det) in enumerate(batches):
                with streams[number % len(streams)]():
                    indices = self._to_device(counters)
                    if (images := split) is None:
                        images = self._to_device(levels.images[levels.rows])
                        rows = torch.arange(len(indices), device=self._device)
                    else:
                        rows = self._to_device(levels.rows)
                    out, log_det = launch.run(arguments, images, rows, indices)
                    as_bits(host_out).copy_(out, non_blocking=True)
                    if host_log_det is not None:
                        torch.from_numpy(host_log_det).copy_(log_det, non_blocking=True)

    @contextmanager
    def _streams(self) -> Iterator[list[Callable[[], Any]]]:
        """Lend this thread's two streams, so that one batch is copied while the next is made."""
        if not self._on_gpu:
            yield [nullcontext]
            return
        if not hasattr(self._per_thread, "streams"):
            self._per_thread.streams = [torch.cuda.Stream(self._device) for _ in range(2)]
        streams = self._per_thread.streams
        with torch.cuda.device(self._device):  # Triton launches on the current one
            try:
                yield [lambda: torch.cuda.stream(streams[0]), lambda: torch.cuda.stream(streams[1])]
            finally:
                for stream in streams:
                    stream.synchronize()

    def _to_device(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True, copy=True)

    def _resident_split(self, levels: Levels) -> Tensor | None:
        """Return the split on the device, or None if the host is to gather its rows."""
        stored = levels.images
        if levels.split_key is None or time.monotonic() < self._short_until:
            return None

        return self.resident.get_later(
            levels.split_key, stored.nbytes, lambda: self._upload(stored)
        )

    def _upload(self, stored: NDArray) -> Tensor:
        try:
            held = torch.empty(stored.shape, dtype=torch.uint8, device=self._device)
            rows = max(1, _UPLOAD_BYTES // stored[0].nbytes)
            for start in range(0, len(stored), rows):  # a blocking copy, so any stream may read it
                held[start : start + rows].copy_(torch.tensor(stored[start : start + rows]))
        except RuntimeError as error:
            log.warning("a split stays on the host for now: %.300s", error)
            self._short_until = time.monotonic() + _SHORTAGE_SECONDS
            raise
        return held

    def _exit_unless_it_works(self) -> None:
        """Most CUDA errors spoil the process for good, and only its supervisor can mend that."""
        try:
            torch.ones(1, device=self._device).item()
        except RuntimeError as error:
            if "out of memory" not in str(error):
                log.critical("%s no longer works, so the service exits", self.name)
                os._exit(1)  # a clean exit would call into CUDA, and may hang
