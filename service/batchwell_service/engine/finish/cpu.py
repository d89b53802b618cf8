"""The CPU back end: numba kernels over the memory map."""

from collections.abc import Callable, Sequence

import numpy as np

from batchwell._buffers import BufferPool
from batchwell._protocol.wire import Bytes
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.finish import cpu_kernel
from batchwell_service.engine.finish.arguments import FinishArguments
from batchwell_service.engine.finish.backend import Result, Unfinished

_DTYPE_CODES = {"float32": 0, "float16": 1, "bfloat16": 2}


class CpuBackend:
    """Finishes each batch on the thread that asks for it."""

    name = "cpu"
    fault: str | None = None

    def __init__(self) -> None:
        self.resident = ByteCache(0)  # it reads the memory map
        self._buffers = BufferPool(max_idle_bytes=64 << 20)

    def allocate(self, nbytes: int) -> Bytes:
        return self._buffers.take(nbytes)

    def with_memory(self, work: Callable[[], Result]) -> Result:
        return work()

    def finish(self, arguments: FinishArguments, batches: Sequence[Unfinished]) -> None:
        for levels, indices, images, log_det in batches:
            source = (levels.images.reshape(len(levels.images), -1), levels.rows, indices)
            gather = (*source, arguments.image_shape, arguments.key, arguments.flip_and_shift)
            out = images.reshape(len(indices), -1)
            if log_det is None:
                cpu_kernel.write_pixels(*gather, out)
            elif (tables := arguments.tables) is not None:
                bits = f"u{out.itemsize}"  # a look-up only copies, so the width is all it needs
                lookup = (tables.values.view(bits), tables.log_det_units, tables.log_det_varies)
                cpu_kernel.write_looked_up(*gather, *lookup, out.view(bits), log_det)
            else:
                steps, code = arguments.noisy_steps, _DTYPE_CODES[arguments.recipe.dtype]
                cpu_kernel.write_noisy(*gather, steps, code, out.view(np.uint8), log_det)
