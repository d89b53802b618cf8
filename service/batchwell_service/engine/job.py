"""A request bound to its data: which samples, and a producer for each of their columns."""

from collections.abc import Sequence

from batchwell._core.protocol.plan import Plan, spell_hashes
from batchwell._core.protocol.wire import LENGTH_BYTES, Header, batch_header
from batchwell._core.schema import LABEL
from batchwell_service.engine import served_columns
from batchwell_service.engine.ops.draws import Draws
from batchwell_service.engine.producers.choice import producers_for
from batchwell_service.engine.producers.image import ImageProducer
from batchwell_service.engine.producers.producer import Context
from batchwell_service.engine.select.sampler import Run
from batchwell_service.store.columns.column import Column


class Job:
    """One request, checked and resolved. It holds no memory for the batches."""

    def __init__(self, context: Context, columns: Sequence[str]) -> None:
        self.dataset, self.sampler, self.wire = context.dataset, context.sampler, context.wire
        self.selection, self._recipe = self.sampler.selection, context.recipe
        served_columns.check_stored(self.dataset, self.sampler.split, columns)
        served_columns.check_together(columns, context)
        self.producers = producers_for(columns, context)
        self.columns: list[Column] = [each.column for each in self.producers if each.column]
        # The recipe's ops are drawn for its shapes, which any other images share.
        self.image = next((p for p in self.producers if isinstance(p, ImageProducer)), None)
        self.is_ragged = any(each.is_ragged for each in self.producers)
        self._headers: dict[int, Header] = {}  # by step if it is ragged, and else by count

    def draw(self, run: Run) -> Draws | None:
        return self.image.draw(run) if self.image else None

    @property
    def draw_bytes(self) -> int:
        """The most memory that one sample's draws take."""
        return self.image.draw_bytes if self.image else ImageProducer.draw_bytes

    def check_unchanged(self) -> None:
        self.sampler.split.check_unchanged()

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

    def hashes(self) -> dict[str, str]:
        """Return what names the data that it serves, or selects by, beside the fingerprint."""
        names = [each.name for each in self.producers] + [LABEL] * bool(self.selection.classes)
        manifest, split = self.dataset.manifest, self.sampler.split.name
        return {name: each for name in sorted(names) if (each := manifest.hash_of(split, name))}

    def pins(self) -> dict[str, str]:
        """Return the parameters that keep later steps to the same data, in the same tensors."""
        pins = {
            "fingerprint": self.dataset.manifest.fingerprint,
            "hashes": spell_hashes(self.hashes()),
        }
        return {name: value for name, value in pins.items() if value}

    def plan(self) -> Plan:
        return Plan(
            dataset=self.dataset.name,
            fingerprint=self.dataset.manifest.fingerprint,
            columns={each.name: each.served for each in self.producers},
            hashes=self.hashes(),
            class_names=self.dataset.manifest.class_names,
            recipe=self._recipe,
            selection=self.selection,
            samples=self.sampler.samples,
            steps=None if self.selection.endless else self.sampler.steps,
            selected=self.sampler.member_count,
            **{name: v for each in self.producers for name, v in each.plan_fields().items()},
        )
