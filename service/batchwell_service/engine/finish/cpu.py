"""The CPU back end: numba kernels over the memory map."""

from collections.abc import Callable, Sequence

from batchwell._buffers import BufferPool
from batchwell._finish.arguments import FinishArguments
from batchwell._finish.cpu import launch
from batchwell._protocol.wire import Bytes
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.finish.backend import Result, Unfinished


class CpuBackend:
    """Finishes each batch on the thread that asks for it."""

    name = "cpu"
    in_service = True

    def __init__(self) -> None:
        self.resident = ByteCache(0)  # it reads the memory map
        self._buffers = BufferPool(max_idle_bytes=64 << 20)

    def allocate(self, nbytes: int) -> Bytes:
        return self._buffers.take(nbytes)

    def with_memory(self, work: Callable[[], Result]) -> Result:
        return work()

    def finish(self, arguments: FinishArguments, batches: Sequence[Unfinished]) -> None:
        for levels, counters, images, log_det in batches:
            launch.finish(arguments, levels.images, levels.rows, counters, images, log_det)
