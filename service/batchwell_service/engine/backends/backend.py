"""What the engine asks of a device."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol, TypeVar

from batchwell._core.arrays import Bytes, NDArray
from batchwell._core.values.arguments import FinishArguments
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.load.levels import Levels

Result = TypeVar("Result")


class Unfinished(NamedTuple):
    """One batch's levels, and the views of the response that a back end fills from them."""

    levels: Levels
    counters: NDArray  # what keys each sample's randomness
    images: NDArray  # values, or levels with wire=pixels
    log_det: NDArray | None  # None with wire=pixels


class Backend(Protocol):
    """A device that finishes batches."""

    name: str  # a torch device
    resident: ByteCache  # the splits that the device holds
    in_service: bool  # set once it has passed its probes

    def allocate(self, nbytes: int) -> Bytes:
        """Return host memory that this device writes to quickly."""

    def finish(self, arguments: FinishArguments, batches: Sequence[Unfinished]) -> None:
        """Fill the batches. Many threads may call this at once."""

    def with_memory(self, work: Callable[[], Result]) -> Result:
        """Run work on the device. If memory runs out, free some and try again, or raise `Busy`."""
