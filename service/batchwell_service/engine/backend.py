"""What the engine asks of a device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from batchwell.wire import Array, Bytes
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.job import Job

Result = TypeVar("Result")


class Target(NamedTuple):
    """The parts of one batch that a back end fills. They are views of the response."""

    indices: Array  # already filled
    images: Array  # values, or levels with wire=pixels
    log_det: Array | None  # None with wire=pixels


class Backend(Protocol):
    name: str  # a torch device
    resident: ByteCache  # the splits that the device holds
    fault: str | None  # why the device failed, until it next works

    def allocate(self, nbytes: int) -> Bytes:
        """Return host memory that this device writes to quickly."""

    def fill(self, job: Job, targets: Sequence[Target]) -> None:
        """Fill the batches. Many threads may call this at once."""

    def with_memory(self, work: Callable[[], Result]) -> Result:
        """Run work on the device. If memory runs out, free some and try again, or raise `Busy`."""
