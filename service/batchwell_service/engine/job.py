"""A request bound to its data: everything that a back end needs, checked and resolved."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from batchwell.errors import InvalidInput, NotFound
from batchwell.lookup import Lookup
from batchwell.plan import Plan, Selection, Wire
from batchwell.recipe import Recipe
from batchwell.wire import Array, Layout, batch_layout
from batchwell_service.engine import random
from batchwell_service.engine.constants import NO_AUGMENTATION, Augmentation, NoisyMap
from batchwell_service.engine.order import permute
from batchwell_service.store.dataset import Dataset, Split


@dataclass(frozen=True)
class Job:
    dataset: Dataset
    split: Split
    recipe: Recipe
    selection: Selection
    wire: Wire
    members: Array | None  # the selection's stored indices; None for 0, 1, 2, ...
    samples: int
    image_shape: tuple[int, int, int]
    lookup: Lookup | None  # None for a recipe with noise

    def __post_init__(self) -> None:
        selection = self.selection
        if self.wire == "pixels" and self.recipe.noisy:
            raise InvalidInput("wire=pixels cannot carry a recipe with noise: use wire=values")
        if selection.positions and max(selection.positions) >= self.samples:
            raise InvalidInput(
                f"positions has {max(selection.positions)}: use 0..{self.samples - 1}"
            )
        if selection.step >= self.steps:
            dropped = " and drop_last=true" if selection.drop_last else ""
            raise NotFound(
                f"step={selection.step} is past the end: {self.samples} samples from "
                f"offset={selection.offset} make {self.steps} step(s) with "
                f"batch_size={selection.batch_size}, world_size={selection.world_size}{dropped}"
            )

    @property
    def steps(self) -> int:
        return 1 if self.selection.positions else self.selection.count_steps(self.samples)

    @cached_property
    def stream(self) -> random.Stream:
        return random.Stream.of(self.selection.seed, self.selection.epoch, self.split.name)

    @cached_property
    def augmentation(self) -> Augmentation:
        if not self.selection.augment:
            return NO_AUGMENTATION
        return Augmentation.of(self.recipe, *self.image_shape[1:])

    @cached_property
    def noisy_map(self) -> NoisyMap:
        return NoisyMap.of(self.recipe, self.image_shape)

    def count(self, step: int) -> int:
        return len(self.selection.positions or self.selection.share(step, self.samples)) or 1

    def layout(self, step: int) -> Layout:
        label_shape = (len(self.dataset.manifest.class_names),) if self.recipe.one_hot else ()
        return batch_layout(
            self.count(step), self.image_shape, self.recipe.dtype, label_shape, self.wire
        )

    def indices(self, step: int) -> tuple[Array, bool]:
        """Return a step's stored indices, and False if they are only the filler."""
        selection, real = self.selection, True
        if selection.positions:
            positions = np.array(selection.positions)
        else:
            share = selection.share(step, self.samples)
            real = bool(share)
            positions = np.arange(share.start, share.stop, share.step) if real else np.arange(1)
            if selection.shuffle:
                positions = permute(positions, self.samples, self.stream, random.ORDER)
        return (positions if self.members is None else self.members[positions]), real

    def plan(self) -> Plan:
        return Plan(
            dataset=self.dataset.name,
            fingerprint=self.dataset.manifest.fingerprint,
            recipe=self.recipe,
            selection=self.selection,
            samples=self.samples,
            steps=self.steps,
            image_shape=self.image_shape,
            class_names=self.dataset.manifest.class_names,
            tables=self.lookup.tables if self.lookup else None,
        )
