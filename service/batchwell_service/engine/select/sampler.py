"""Which stored samples each step holds, and what keys the randomness of each."""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from typing import NamedTuple

import numpy as np

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.protocol.selection import Selection
from batchwell.errors import InvalidInput, NotFound
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.scheduler import parts_in_turns, take_turns
from batchwell_service.engine.select.lists import Lists, find_list
from batchwell_service.engine.select.members import (
    class_ids,
    filter_key,
    find_members,
    source_split,
)
from batchwell_service.engine.select.permutation import permute
from batchwell_service.engine.select.weights import draw, running_sum
from batchwell_service.store.version import StoredVersion

# Places that are ordered in one turn. Each takes up to 10 us, in a selection of one sample.
_TURN_PLACES = 2048


class Run(NamedTuple):
    """The neighbouring rows of a batch that are of one epoch. Only an endless batch has several."""

    rows: slice
    key: keys.EpochKey  # of their augmentation and noise
    indices: NDArray  # in the stored split
    counters: NDArray  # each one's word of the Philox counter: its stored index, or its place


class Sampler:
    """One rank's steps through a selection. Any step is computed without the rest."""

    def __init__(
        self,
        dataset: StoredVersion,
        selection: Selection,
        cache: ByteCache,
        posted: Lists | None = None,
    ) -> None:
        self.asked_for_no_augment = selection.augment is False  # as against a split's default
        selection = selection.resolved()
        if selection.classes:
            selection = selection.model_copy(
                update={"classes": class_ids(dataset, selection.classes)}
            )
        self.selection, self.split = selection, source_split(dataset, selection)
        # The members are stored indices, or None for 0, 1, 2, ...
        self._members, self.member_count = self._find_members(posted or {}, cache)
        self._running_weights = self._find_weights(posted or {}, cache)
        self.samples = selection.epoch_size or self.member_count
        self._order = self._find_order(posted or {}, cache)
        if self._order is not None:
            self.samples = selection.offset + len(self._order)
        self.steps = 1 if selection.positions else selection.count_steps(self.samples)
        self._order_key = keys.EpochKey.of(selection.seed, selection.epoch, self.split.name)
        self.key = self._order_key.for_view(selection.view)
        self._check_within_epoch()

    @property
    def members_key(self) -> Hashable:
        """Equal for two samplers of a split if they select the same samples."""
        selection = self.selection
        return filter_key(self.split, selection), selection.indices_hash, self.member_count

    def for_view(self, view: int) -> "Sampler":
        """Return one of the same samples, with another view's key."""
        other = copy(self)
        other.selection = self.selection.model_copy(update={"view": view})
        other.key = self._order_key.for_view(view)
        return other

    def selected(self) -> NDArray:
        """Return the stored indices of all the selection's samples."""
        return (
            np.arange(self.member_count)
            if self._members is None
            else self._members[: self.member_count]
        )

    def count(self, step: int) -> int:
        """Return how many samples a step holds, fillers included."""
        return self.selection.rows(step, self.samples)

    def count_real(self, step: int) -> int:
        """Return how many of a step's samples are not fillers. They come first."""
        return len(self.selection.positions or self.selection.share(step, self.samples))

    def indices(self, step: int) -> NDArray:
        indices = np.empty(self.count(step), np.int64)
        for run in self.each_run(step):
            indices[run.rows] = run.indices
        return indices

    def few_enough_to_check(self, steps: range) -> NDArray | None:
        """Return the steps' indices, unless they outnumber the selection's. Checks take no turns"""
        selection = self.selection
        repeats = len(steps) * self.count(steps[0]) > self.member_count or (
            selection.endless and len(steps) * selection.global_batch_size > self.samples
        )
        return None if repeats else np.concatenate([self.indices(step) for step in steps])

    def each_run(self, step: int) -> Iterator[Run]:
        """An endless batch of a tiny selection has a run for each row, so they come one by one."""
        selection, count = self.selection, self.count(step)
        if selection.positions:
            yield self._run(slice(0, count), 0, np.array(selection.positions))
            return
        share = selection.share(step, self.samples)
        if not selection.endless:
            places = np.zeros(count, np.int64)  # a filler is the epoch's first sample
            places[: len(share)] = np.arange(share.start, share.stop, share.step)
            yield self._run(slice(0, count), 0, places)
            return
        row = 0
        while row < count:
            take_turns()
            later, first = divmod(share[row], self.samples)
            places = np.arange(
                first, min(first + (count - row) * share.step, self.samples), share.step
            )
            yield self._run(slice(row, row := row + len(places)), later, places)

    def _run(self, rows: slice, later: int, places: NDArray) -> Run:
        """Return the samples at these places of the order, `later` epochs after the selection's."""
        selection, key, order_key = self.selection, self.key, self._order_key
        if later:
            key, order_key = (
                each._replace(epoch=selection.epoch + later) for each in (key, order_key)
            )
        positions = places // selection.repeats
        if self._order is not None:
            positions = self._order[np.maximum(places - selection.offset, 0)]
        elif (running := self._running_weights) is not None:
            positions = _in_turns(lambda some: draw(running, order_key, some), positions)
        elif selection.shuffle and not selection.positions:
            positions = _in_turns(
                lambda some: permute(some, self.samples, order_key, keys.ORDER), positions
            )
        indices = positions if self._members is None else self._members[positions]
        if selection.weighted or selection.repeats > 1 or selection.order_hash:
            return Run(rows, key, indices, places)  # only its place tells a copy from another
        return Run(rows, key, indices, positions if selection.indices_hash else indices)

    def _find_members(self, posted: Lists, cache: ByteCache) -> tuple[NDArray | None, int]:
        if not (digest := self.selection.indices_hash):
            return find_members(self.split, self.selection, cache)
        listed, stored = find_list("indices", digest, posted, cache), self.split.count
        if listed.largest >= stored:
            raise InvalidInput(
                f"indices[{listed.entries.argmax()}] is {listed.largest}, and {self.split.name} "
                f"has {stored} samples: use 0..{stored - 1}"
            )
        return listed.entries, len(listed.entries)

    def _find_order(self, posted: Lists, cache: ByteCache) -> NDArray | None:
        if not (digest := self.selection.order_hash):
            return None
        order = find_list("order", digest, posted, cache)
        if order.largest >= self.member_count:
            raise InvalidInput(f"order has {order.largest}: use 0..{self.member_count - 1}")
        if self.selection.offset + len(order.entries) > 2**32:
            raise InvalidInput("offset and order end past the place 2^32: give a smaller offset")
        return order.entries

    def _find_weights(self, posted: Lists, cache: ByteCache) -> NDArray | None:
        if self.selection.weights:
            key = "balanced", self.split.labels_key, self.members_key
            return cache.get(key, 8 * self.member_count, self._balance)
        if not (digest := self.selection.weights_hash):
            return None
        running = find_list("weights", digest, posted, cache).entries
        if len(running) != self.member_count:
            raise InvalidInput(
                f"weights has {len(running)} entries, and the selection has {self.member_count} "
                "samples: give one for each"
            )
        return running

    def _balance(self) -> NDArray:
        labels = self.split.labels[self.selected()]
        if labels.min() < 0:
            raise InvalidInput(
                "weights=balanced: the selection has unlabelled samples; give a list"
            )
        return running_sum(1 / np.bincount(labels)[labels])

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


def _in_turns(order: Callable[[NDArray], NDArray], places: NDArray) -> NDArray:
    if len(places) <= _TURN_PLACES:
        return order(places)
    ordered = np.empty_like(places)
    for part in parts_in_turns(len(places), _TURN_PLACES):
        ordered[part] = order(places[part])
    return ordered
