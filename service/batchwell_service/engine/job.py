"""A request bound to its data: everything that the stages need, checked and resolved."""

import math
from dataclasses import dataclass
from functools import cached_property

from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Plan
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.wire import LENGTH_BYTES, Header, batch_header, ragged_header
from batchwell._core.values.arguments import FinishArguments
from batchwell_service.engine.load.levels import resizing_bytes
from batchwell_service.engine.ops.shapes import image_bytes
from batchwell_service.engine.select.sampler import Sampler
from batchwell_service.engine.transformer import Transformer
from batchwell_service.store.version import Split, StoredVersion


@dataclass(frozen=True)
class Job:
    """What each stage does for one request. It holds no memory for the batches."""

    dataset: StoredVersion
    sampler: Sampler
    transformer: Transformer | None  # None if an array is served without `ops`
    finish: FinishArguments
    axes: Axes = "NCHW"
    label_shape: tuple[int, ...] = ()  # of one sample's label

    @property
    def selection(self) -> Selection:
        return self.sampler.selection

    @property
    def needs_no_finishing(self) -> bool:
        """Whether what the ops stage makes is already what the wire carries."""
        finish = self.finish
        return bool(self.transformer) and finish.wire == "pixels" and not any(finish.flip_and_shift)

    @cached_property
    def frame_bytes(self) -> int:
        """The size of the first frame. No later one is larger."""
        return LENGTH_BYTES + self.header(self.selection.step).document_bytes

    def check_unchanged(self) -> None:
        self.dataset.check_unchanged(self.sampler.split.name)

    def header(self, step: int) -> Header:
        finish, recipe, label_shape = self.finish, self.finish.recipe, self.label_shape
        if finish.wire == "ragged" and self.transformer:
            shapes = self.transformer.draw(self.sampler.runs(step)[0]).shapes
            return ragged_header(len(shapes), int(image_bytes(shapes).sum()), label_shape)
        channels, height, width = finish.image_shape
        return batch_header(
            self.sampler.count(step),
            (height, width, channels) if self.axes == "NHWC" else finish.image_shape,
            recipe.dtype,
            label_shape,
            finish.wire,
            len(finish.erased_values),
            recipe.noisy,
        )

    def scratch_bytes(self, frames: int = 1, sample_bytes: int | None = None) -> int:
        """Return the memory that making this many steps together takes, besides their frames.

        `sample_bytes` is the most that one of their samples needs, if not the selection's most.
        """
        samples = frames * self.sampler.count(self.selection.step)
        if not self.transformer:
            split = self.sampler.split
            assert isinstance(split, Split)
            return resizing_bytes(samples, split.images.shape[1:], self.finish.image_shape)
        outputs = (
            0 if self.finish.wire == "ragged" else samples * math.prod(self.finish.image_shape)
        )
        each_bytes = sample_bytes or self.transformer.bounds.sample_bytes
        return outputs + self.transformer.scratch_bytes(samples, each_bytes)

    def sample_bytes(self, steps: range) -> int | None:
        return self.transformer.sample_bytes(steps) if self.transformer else None

    def plan(self) -> Plan:
        finish, key = self.finish, self.finish.key
        return Plan(
            dataset=self.dataset.name,
            fingerprint=self.dataset.manifest.fingerprint,
            recipe=finish.recipe,
            selection=self.selection,
            samples=self.sampler.samples,
            steps=None if self.selection.endless else self.sampler.steps,
            selected=self.sampler.member_count,
            image_shape=None if finish.wire == "ragged" else finish.image_shape,
            class_names=self.dataset.manifest.class_names,
            class_count=self.label_shape[0] if self.label_shape else None,
            tables=finish.tables.as_lists if finish.tables else None,
            random_ops=bool(self.transformer and self.transformer.pipeline.random),
            erased_values=finish.erased_values,
            noise_key=None if finish.tables else (key.seed_low, key.seed_high, key.split_id),
        )
