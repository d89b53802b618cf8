"""Which stored samples each step of an epoch holds."""

from collections.abc import Hashable

import numpy as np

from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput, NotFound
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.kernels import philox
from batchwell_service.engine.select.members import find_members, source_split
from batchwell_service.engine.select.permutation import permute
from batchwell_service.store.dataset import Dataset


class Sampler:
    """One rank's steps through one epoch of a selection. Any step is computed without the rest."""

    def __init__(self, dataset: Dataset, selection: Selection, cache: ByteCache) -> None:
        self.selection = selection = selection.resolved()
        self.split = source_split(dataset, selection)
        # The members are stored indices, or None for 0, 1, 2, ...
        self.members, self.samples = find_members(dataset, self.split, selection, cache)
        self.steps = 1 if selection.positions else selection.count_steps(self.samples)
        self.key = philox.EpochKey.of(selection.seed, selection.epoch, self.split.name)
        self._check_within_epoch()

    @property
    def members_key(self) -> Hashable:
        """Equal for two samplers of a split if they select the same samples."""
        selection = self.selection
        return selection.split, selection.holdout, selection.classes, self.samples

    def selected(self) -> Array:
        """Return the stored indices of all the selection's samples."""
        return np.arange(self.samples) if self.members is None else self.members[: self.samples]

    def count(self, step: int) -> int:
        """Return how many samples a step holds. An empty share holds one filler."""
        return len(self.selection.positions or self.selection.share(step, self.samples)) or 1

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
                positions = permute(positions, self.samples, self.key, philox.ORDER)
        return (positions if self.members is None else self.members[positions]), real

    def _check_within_epoch(self) -> None:
        selection = self.selection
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
