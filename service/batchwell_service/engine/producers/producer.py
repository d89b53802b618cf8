"""What the engine asks of a column's producer, and what it gives one."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Wire
from batchwell._core.protocol.wire import TensorSpecs
from batchwell._core.recipe import Recipe
from batchwell._core.schema import Kind
from batchwell_service.engine.backends.backend import Backend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.select.sampler import Run, Sampler
from batchwell_service.store.version import StoredVersion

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
    mapped: Sequence[str] = ()  # the stamps of the files that the client reads for itself
    channels: int = 1  # the most that any of the served images has


class Producer(ABC):
    """Its constructor refuses what it cannot serve. Many threads may fill frames at once."""

    is_ragged = False  # whether its tensors' shapes depend on which samples a step holds

    def __init__(self, name: str, context: Context) -> None:
        split = context.sampler.split
        self.name, self._context = name, context
        self.column, self.kind = split.column(name), split.entries[name].holds

    @abstractmethod
    def specs(self, step: int, count: int) -> TensorSpecs:
        """Return its tensors in the frame of a step that has `count` rows."""

    @abstractmethod
    def fill(self, run: Run, draws: Draws | None, parts: Parts) -> None:
        """Write its tensors. The run's samples have been checked, and all get the same draws."""

    def complete(self, tensors: Arrays) -> None:  # noqa: B027
        """Write what needs a whole frame, once all its runs have been filled in."""

    @property
    def served(self) -> Kind:
        """What a plan says that the column is."""
        return self.kind

    def plan_fields(self) -> dict[str, Any]:
        """Return what else a plan says of its column."""
        return {}

    def scratch_bytes(self, samples: int) -> int:
        """Return the most memory that filling so many rows together takes."""
        return 0

    def narrow(self, steps: range) -> None:  # noqa: B027
        """Learn that it will fill only these steps, which may lower `scratch_bytes`."""
