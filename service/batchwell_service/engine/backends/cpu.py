"""The CPU back end: numba kernels over the memory map."""

from collections.abc import Callable, Sequence

from batchwell._core.arrays import Bytes
from batchwell._core.values.arguments import FinishArguments
from batchwell._core.values.cpu import launch
from batchwell_service.engine.backends.backend import Result, Unfinished
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.ops.scratch import buffers
from batchwell_service.engine.scheduler import parts_in_turns

_TURN_VALUES = 2 << 20  # a few milliseconds' worth


class CpuBackend:
    """Finishes each batch on the thread that asks for it."""

    name = "cpu"
    in_service = True

    def __init__(self) -> None:
        self.resident = ByteCache(0)  # it reads the memory map

    def allocate(self, nbytes: int) -> Bytes:
        return buffers.take(nbytes)

    def with_memory(self, work: Callable[[], Result]) -> Result:
        return work()

    def finish(self, arguments: FinishArguments, batches: Sequence[Unfinished]) -> None:
        for levels, counters, images, log_det in batches:
            for part in parts_in_turns(len(images), _TURN_VALUES * len(images) // images.size):
                outputs = images[part], None if log_det is None else log_det[part]
                launch.finish(arguments, levels.images, levels.rows[part], counters[part], *outputs)
