"""What the engine asks of a column's producer, and what it gives one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Wire
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.recipe import Recipe
from batchwell_service.engine.backends.backend import Backend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.select.sampler import Run, Sampler
from batchwell_service.store.version import Column, StoredVersion

# For each frame that a run's samples go into: which of them, and their rows of its tensors.
Parts = Sequence[tuple[slice, Arrays]]


class Context(NamedTuple):
    """What a request asks for, and what the engine has to make it with."""

    dataset: StoredVersion
    sampler: Sampler
    recipe: Recipe
    wire: Wire
    axes: Axes
    class_count: int | None
    backend: Backend
    cache: ByteCache
    max_side: int
    threads: int


class Producer(ABC):
    """Its constructor refuses what it cannot serve. Many threads may fill frames at once."""

    column: Column
    is_ragged = False  # whether its tensors' shapes depend on which samples a step holds

    @abstractmethod
    def specs(self, step: int, count: int) -> TensorSpecs:
        """Return its tensors in the frame of a step that has `count` rows."""

    @abstractmethod
    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        """Write its tensors. All of a job's producers get the same draws."""

    @abstractmethod
    def plan_fields(self) -> dict[str, Any]:
        """Return what a plan says of its column."""

    def pins(self) -> dict[str, str]:
        """Return the parameters, beside the fingerprint, that keep later steps' tensors alike."""
        return {}

    def scratch_bytes(self, samples: int) -> int:
        """Return the most memory that filling so many rows together takes."""
        return 0

    def narrow(self, steps: range) -> None:  # noqa: B027
        """Learn that it will fill only these steps, which may lower `scratch_bytes`."""
