"""The CUDA back end: splits in GPU memory, a Triton launch for each batch, and pinned responses."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from batchwell.errors import Busy
from batchwell.wire import Array, Bytes
from batchwell_service.engine.backend import Result, Target
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.cuda_launch import Launch, as_bits
from batchwell_service.engine.job import Job
from batchwell_service.engine.levels import find_levels

log = logging.getLogger("batchwell.cuda")

_UPLOAD_BYTES = 64 << 20
_MAX_PINNED_BYTES = 128 << 20  # torch rounds pinned blocks up to a power of two, and keeps them
_TABLE_BYTES = 16 << 10
_SHORTAGE_SECONDS = 60  # after running out of memory, the host gathers for this long


class CudaBackend:
    """With the device "cpu" it runs under Triton's interpreter, which is how CI tests it."""

    def __init__(self, device: torch.device, resident: ByteCache, host_cache: ByteCache) -> None:
        self.name = str(device)
        self.resident = resident
        self.fault: str | None = None
        self._device, self._on_gpu = device, device.type == "cuda"
        self._host_cache = host_cache
        self._launches = ByteCache(256 * _TABLE_BYTES)
        self._per_thread = threading.local()
        self._short_until = 0.0

    def allocate(self, nbytes: int) -> Bytes:
        pinned = self._on_gpu and nbytes <= _MAX_PINNED_BYTES
        try:
            return torch.empty(nbytes, dtype=torch.uint8, pin_memory=pinned).numpy()
        except RuntimeError:  # no more can be pinned, and pageable memory is only slower
            return np.empty(nbytes, np.uint8)

    def fill(self, job: Job, targets: Sequence[Target]) -> None:
        self.with_memory(lambda: self._fill(job, targets))

    def with_memory(self, work: Callable[[], Result]) -> Result:
        for _ in range(2):
            try:
                result, self.fault = work(), None
                return result
            except RuntimeError as error:
                # The driver's own shortage is not torch's OutOfMemoryError.
                if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):
                    if "CUDA" not in str(error):
                        raise
                    self.fault = f"{self.name} has failed: {error!s:.300}"
                    log.error("%s", self.fault)
                    raise Busy(self.fault) from None
                log.warning("%s is out of memory: dropping the splits that it holds", self.name)
            # Past the handler, whose traceback kept the failed attempt's tensors alive.
            self._short_until = time.monotonic() + _SHORTAGE_SECONDS
            self.resident.clear()
            torch.cuda.empty_cache()
        raise Busy(f"{self.name} is out of memory: ask again, or for a smaller batch")

    def _fill(self, job: Job, targets: Sequence[Target]) -> None:
        key = job.recipe, job.wire, job.image_shape
        launch = self._launches.get(key, _TABLE_BYTES, lambda: Launch(job, self._device))
        split = self._resident_split(job)
        with self._lanes() as lanes:
            for number, target in enumerate(targets):
                with lanes[number % len(lanes)]():
                    rows = indices = self._to_device(target.indices)
                    if (images := split) is None:
                        levels, host_rows = find_levels(job, target.indices, self._host_cache)
                        images = self._to_device(levels[host_rows])
                        rows = torch.arange(len(indices), device=self._device)
                    out, log_det = launch.run(job, images, rows, indices)
                    as_bits(target.images).copy_(out, non_blocking=True)
                    if target.log_det is not None:
                        torch.from_numpy(target.log_det).copy_(log_det, non_blocking=True)

    @contextmanager
    def _lanes(self) -> Iterator[list[Callable[[], Any]]]:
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

    def _to_device(self, array: Array) -> Tensor:
        return torch.from_numpy(array).to(self._device, non_blocking=True, copy=True)

    def _resident_split(self, job: Job) -> Tensor | None:
        """Return the split on the device, or None if the host is to gather its rows."""
        stored = job.split.images
        if job.image_shape != stored.shape[1:] or time.monotonic() < self._short_until:
            return None

        def upload() -> Tensor:
            held = torch.empty(stored.shape, dtype=torch.uint8, device=self._device)
            rows = max(1, _UPLOAD_BYTES // stored[0].nbytes)
            for start in range(0, len(stored), rows):  # a blocking copy, so any stream may read it
                held[start : start + rows].copy_(torch.tensor(stored[start : start + rows]))
            return held

        key = job.dataset.manifest.fingerprint, job.split.name
        return self.resident.get_if_room(key, stored.nbytes, upload)
