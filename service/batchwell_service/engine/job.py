"""A request bound to its data: everything that the stages need, checked and resolved."""

import math
from dataclasses import dataclass

import numpy as np

from batchwell._protocol.plan import Plan
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import Array, Header, batch_header
from batchwell_service.engine.finish.arguments import FinishArguments
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.ops.pipeline import Pipeline
from batchwell_service.engine.ops.scratch import scratch_bytes
from batchwell_service.engine.select.sampler import Sampler
from batchwell_service.store.dataset import Dataset


@dataclass(frozen=True)
class Job:
    """What each stage does for one request. It holds no memory for the batches."""

    dataset: Dataset
    sampler: Sampler
    pipeline: Pipeline | None  # None without `ops`
    finish: FinishArguments

    @property
    def selection(self) -> Selection:
        return self.sampler.selection

    def header(self, step: int) -> Header:
        finish, recipe = self.finish, self.finish.recipe
        label_shape = (len(self.dataset.manifest.class_names),) if recipe.one_hot else ()
        return batch_header(
            self.sampler.count(step),
            finish.image_shape,
            recipe.dtype,
            label_shape,
            finish.wire,
            len(finish.erased_values),
        )

    def draw(self, indices: Array) -> Draws:
        """Return what `ops` do to these stored samples."""
        assert self.pipeline
        shapes = np.broadcast_to(self.dataset.manifest.image_shape, (len(indices), 3))
        return self.pipeline.draw(self.sampler.key, indices, shapes)

    def scratch_bytes(self, samples: int) -> int:
        """Return the memory that making this many samples takes, besides their response."""
        if not self.pipeline:
            return 0
        outputs = samples * math.prod(self.finish.image_shape)
        return (
            outputs
            + samples * self.pipeline.draw_bytes
            + scratch_bytes(samples, self.pipeline.largest_bytes)
        )

    def plan(self) -> Plan:
        finish = self.finish
        return Plan(
            dataset=self.dataset.name,
            fingerprint=self.dataset.manifest.fingerprint,
            recipe=finish.recipe,
            selection=self.selection,
            samples=self.sampler.samples,
            steps=self.sampler.steps,
            image_shape=finish.image_shape,
            class_names=self.dataset.manifest.class_names,
            tables=finish.tables.as_lists if finish.tables else None,
            random_ops=bool(self.pipeline and self.pipeline.random),
            erased_values=finish.erased_values,
        )
