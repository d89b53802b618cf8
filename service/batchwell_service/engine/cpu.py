"""The CPU back end: numba kernels over the memory map."""

from collections.abc import Callable, Sequence

import numpy as np

from batchwell.buffers import BufferPool
from batchwell.wire import Bytes
from batchwell_service.engine import cpu_kernel
from batchwell_service.engine.backend import Result, Target
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.job import Job
from batchwell_service.engine.levels import find_levels

_DTYPE_CODES = {"float32": 0, "float16": 1, "bfloat16": 2}


class CpuBackend:
    name = "cpu"
    fault: str | None = None

    def __init__(self, cache: ByteCache) -> None:
        self.resident = ByteCache(0)  # it reads the memory map
        self._cache = cache
        self._buffers = BufferPool(max_idle_bytes=64 << 20)

    def allocate(self, nbytes: int) -> Bytes:
        return self._buffers.take(nbytes)

    def with_memory(self, work: Callable[[], Result]) -> Result:
        return work()

    def fill(self, job: Job, targets: Sequence[Target]) -> None:
        for indices, images, log_det in targets:
            levels, rows = find_levels(job, indices, self._cache)
            source = levels.reshape(len(levels), -1)
            gather = (source, rows, indices, job.image_shape, job.stream, job.augmentation)
            out = images.reshape(len(indices), -1)
            if log_det is None:
                cpu_kernel.write_pixels(*gather, out)
            elif (lookup := job.lookup) is not None:
                bits = f"u{out.itemsize}"  # a look-up only copies, so the width is all it needs
                tables = (lookup.values.view(bits), lookup.log_det_units, lookup.log_det_varies)
                cpu_kernel.write_looked_up(*gather, *tables, out.view(bits), log_det)
            else:
                code = _DTYPE_CODES[job.recipe.dtype]
                cpu_kernel.write_noisy(*gather, job.noisy_map, code, out.view(np.uint8), log_det)
