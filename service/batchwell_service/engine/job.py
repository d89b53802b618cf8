"""A request bound to its data: everything that the stages need, checked and resolved."""

from dataclasses import dataclass

from batchwell._protocol.plan import Plan
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import Header, batch_header
from batchwell_service.engine.finish.arguments import FinishArguments
from batchwell_service.engine.select.sampler import Sampler
from batchwell_service.store.dataset import Dataset


@dataclass(frozen=True)
class Job:
    """What each stage does for one request. It holds no memory for the batches."""

    dataset: Dataset
    sampler: Sampler
    finish: FinishArguments

    @property
    def selection(self) -> Selection:
        return self.sampler.selection

    def header(self, step: int) -> Header:
        finish, recipe = self.finish, self.finish.recipe
        label_shape = (len(self.dataset.manifest.class_names),) if recipe.one_hot else ()
        return batch_header(
            self.sampler.count(step), finish.image_shape, recipe.dtype, label_shape, finish.wire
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
        )
