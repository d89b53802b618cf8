"""What the engine asks of a column's producer, and what it gives one."""

import math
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
from batchwell_service.engine.ops.cover import CoverBucket
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.pipeline import Pipeline, pipeline_of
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

    @property
    def pipeline(self) -> Pipeline:
        """All that is done to its images before they are finished."""
        selection = self.sampler.selection
        at_random = bool(selection.augment) and not selection.center_crop
        cover = selection.buckets and CoverBucket(buckets=selection.buckets, at_random=at_random)
        return pipeline_of(self.recipe, cover or None)


class Producer(ABC):
    """Its constructor refuses what it cannot serve. Many threads may fill frames at once."""

    is_ragged = False  # whether its tensors' shapes depend on which samples a step holds
    bucket_shapes: Sequence[tuple[int, ...] | None] = ()  # a value's in each, if it follows them

    def __init__(self, name: str, context: Context) -> None:
        split = context.sampler.split
        self.name, self._context = name, context
        self.column, self.kind = split.column(name), split.entries[name].holds

    @abstractmethod
    def specs(self, step: int, count: int) -> TensorSpecs:
        """Return its tensors in the frame of a step that has `count` rows."""

    def _shape_in(self, step: int) -> tuple[int, ...] | None:
        """Return the shape of a step's values, if it follows the bucket."""
        return (
            self.bucket_shapes[self._context.sampler.bucket(step)] if self.bucket_shapes else None
        )

    def _follow_buckets(self, *leading: int) -> Any:
        """Take on the buckets' sides, and return the largest shape that has samples."""
        sampler = self._context.sampler
        shapes = {at: (*leading, *(sampler.selection.buckets or ())[at]) for at in sampler.buckets}
        self.bucket_shapes = list(map(shapes.get, range(len(sampler.sizes))))
        return max(shapes.values(), key=math.prod)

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
