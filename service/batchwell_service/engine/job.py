"""A request bound to its data: which samples, and a producer for each of their columns."""

from typing import cast

from batchwell._core.protocol.plan import Plan
from batchwell._core.protocol.wire import LENGTH_BYTES, Header, batch_header
from batchwell._core.schema import IMAGE
from batchwell_service.engine.producers.choice import PRODUCERS
from batchwell_service.engine.producers.image import ImageProducer
from batchwell_service.engine.producers.producer import Context


class Job:
    """One request, checked and resolved. It holds no memory for the batches."""

    def __init__(self, context: Context) -> None:
        self.dataset, self.sampler = context.dataset, context.sampler
        self.selection = self.sampler.selection
        by_column = {
            name: PRODUCERS[column.kind.tag](column, context)
            for name, column in self.sampler.split.columns.items()
        }
        self.producers = list(by_column.values())
        self.image = cast(ImageProducer, by_column[IMAGE])
        self.draw = self.image.draw  # the recipe's ops are drawn for the image's shapes
        self.is_ragged = any(each.is_ragged for each in self.producers)
        self._headers: dict[int, Header] = {}  # by step if it is ragged, and else by count

    def check_unchanged(self) -> None:
        self.dataset.check_unchanged(self.sampler.split.name)

    def header(self, step: int) -> Header:
        count = self.sampler.count(step)
        if (key := step if self.is_ragged else count) not in self._headers:
            specs = [spec for each in self.producers for spec in each.specs(step, count)]
            self._headers[key] = batch_header(count, tuple(specs))
        return self._headers[key]

    def frame_bytes(self, step: int) -> int:
        return LENGTH_BYTES + self.header(step).document_bytes

    def scratch_bytes(self, frames: int = 1) -> int:
        """Return the memory that making this many steps together takes, besides their frames."""
        samples = frames * self.sampler.count(self.selection.step)  # no later step has more
        return sum(each.scratch_bytes(samples) for each in self.producers)

    def narrow(self, steps: range) -> None:
        """Have `scratch_bytes` hold for these steps alone."""
        for producer in self.producers:
            producer.narrow(steps)

    def plan(self) -> Plan:
        return Plan(
            dataset=self.dataset.name,
            fingerprint=self.dataset.manifest.fingerprint,
            selection=self.selection,
            samples=self.sampler.samples,
            steps=None if self.selection.endless else self.sampler.steps,
            selected=self.sampler.member_count,
            **{name: v for each in self.producers for name, v in each.plan_fields().items()},
        )
