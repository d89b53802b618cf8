"""Which stored samples each step holds, and what keys the randomness of each."""

from collections.abc import Callable, Hashable, Iterator
from copy import copy
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from batchwell._core import keys
from batchwell._core.arrays import NDArray
from batchwell._core.protocol.buckets import spell_sides
from batchwell._core.protocol.schedule import schedule_of
from batchwell._core.protocol.selection import Selection
from batchwell.errors import InvalidInput, NotFound
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.scheduler import parts_in_turns, take_turns
from batchwell_service.engine.select.buckets import BucketWeights, Membership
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


class Span(NamedTuple):
    """Where some rows of a batch lie in a bucket's order."""

    rows: slice
    later: int  # epochs after the selection's
    bucket: int
    places: NDArray


class Run(NamedTuple):
    """The neighbouring rows of a batch that are of one epoch. Only an endless batch has several."""

    rows: slice
    key: keys.EpochKey  # of their augmentation and noise
    indices: NDArray  # in the stored split
    counters: NDArray  # each one's word of the Philox counter: its stored index, or its place
    bucket: int = 0


class Sampler:
    """One rank's steps through a selection. Any step is computed without the rest."""

    def __init__(
        self,
        dataset: StoredVersion,
        selection: Selection,
        cache: ByteCache,
        posted: Lists | None = None,
        sides_of: str | None = None,
    ) -> None:
        """With buckets, `sides_of` is the column whose proportions choose them."""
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
        self.sides_of, self.membership = sides_of, self._find_buckets(sides_of, cache)
        self._bucket_weights = self._find_bucket_weights(cache)
        self.sizes = self._count_buckets()
        self.schedule = schedule_of(selection, self.sizes)
        self.steps = 1 if selection.positions else self.schedule.steps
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

    def bucket(self, step: int) -> int:
        if self.membership and (positions := self.selection.positions):
            return int(self.membership.buckets[positions[0]])
        return self.schedule.bucket(step)

    @cached_property
    def buckets(self) -> list[int]:
        """Those that have samples."""
        counts = map(len, self.membership.positions) if self.membership else [self.samples]
        return [bucket for bucket, count in enumerate(counts) if count]

    @cached_property
    def most_rows(self) -> dict[int, int]:
        """For each bucket that a step may be of, what none of its steps is larger than."""
        buckets = [self.bucket(0)] if self.selection.positions else self.buckets
        return {bucket: self.schedule.most_rows(bucket) for bucket in buckets}

    def count(self, step: int) -> int:
        """Return how many samples a step holds, fillers included."""
        return self.schedule.rows(step)

    def count_real(self, step: int) -> int:
        """Return how many of a step's samples are not fillers. They come first."""
        return len(self.selection.positions or self.schedule.share(step))

    def indices(self, step: int) -> NDArray:
        indices = np.empty(self.count(step), np.int64)
        for run in self.each_run(step):
            indices[run.rows] = run.indices
        return indices

    def few_enough_to_check(self, steps: range) -> NDArray | None:
        """Return the steps' indices, unless they outnumber the selection's. Checks take no turns"""
        selection = self.selection
        repeats = len(steps) * self.count(steps[0]) > self.member_count or (
            selection.endless
            and len(steps) * selection.global_batch_size > min(filter(None, self.sizes))
        )
        return None if repeats else np.concatenate([self.indices(step) for step in steps])

    def each_run(self, step: int) -> Iterator[Run]:
        return map(self.run, self.each_span(step))

    def each_span(self, step: int) -> Iterator[Span]:
        """An endless batch of a tiny selection has a span for each row, so they come one by one."""
        selection, count, bucket = self.selection, self.count(step), self.bucket(step)
        if selection.positions:
            yield Span(slice(0, count), 0, bucket, np.array(selection.positions))
            return
        share, size = self.schedule.share(step), self.sizes[bucket]
        if not selection.endless:
            places = np.arange(share.start, share.stop, share.step, dtype=np.int64)
            if len(share) < count:  # a filler is the first sample of its order
                places = np.pad(places, (0, count - len(share)))
            yield Span(slice(0, count), 0, bucket, places)
            return
        row = 0
        while row < count:
            take_turns()
            later, first = divmod(share[row], size)
            places = np.arange(first, min(first + (count - row) * share.step, size), share.step)
            yield Span(slice(row, row := row + len(places)), later, bucket, places)

    def run(self, span: Span) -> Run:
        """Return the samples at a span's places."""
        rows, later, bucket, places = span
        selection, key, order_key = self.selection, self.key, self._order_key
        if later:
            epoch = (selection.epoch + later) % 2**32
            key, order_key = (each._replace(epoch=epoch) for each in (key, order_key))
        positions, running = places // selection.repeats, self._running_weights
        membership = None if selection.positions else self.membership
        if membership:
            order_key, places = order_key.for_bucket(bucket), places + sum(self.sizes[:bucket])
            running = self._bucket_weights.running[bucket] if self._bucket_weights else None
        if self._order is not None:
            positions = self._order[np.maximum(places - selection.offset, 0)]
        elif running is not None:
            positions = _in_turns(partial(draw, running, order_key), positions)
        elif selection.shuffle and not selection.positions:
            positions = _in_turns(
                lambda some: permute(some, self.sizes[bucket], order_key, keys.ORDER), positions
            )
        if membership:
            positions = membership.positions[bucket][positions]
        indices = positions if self._members is None else self._members[positions]
        if selection.weighted or selection.repeats > 1 or selection.order_hash:
            return Run(rows, key, indices, places, bucket)  # only its place tells copies apart
        return Run(rows, key, indices, positions if selection.indices_hash else indices, bucket)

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

    def _find_buckets(self, sides_of: str | None, cache: ByteCache) -> Membership | None:
        if not (sides_of and (buckets := self.selection.buckets)):
            return None
        column = self.split.column(sides_of)
        self._buckets_key = "buckets", buckets, column.key, self.members_key
        return cache.get(
            self._buckets_key,
            9 * self.member_count,
            lambda: Membership.of(buckets, column.shapes(self.selected())[:, -2:]),
        )

    def _find_bucket_weights(self, cache: ByteCache) -> BucketWeights | None:
        if not self.membership or (running := self._running_weights) is None:
            return None
        key = self._buckets_key, self.selection.weights_hash or self.split.labels_key
        return cache.get(key, running.nbytes, partial(BucketWeights.of, running, self.membership))

    def _count_buckets(self) -> list[int]:
        if self._bucket_weights:
            return self._bucket_weights.sizes(self.samples)
        return list(map(len, self.membership.positions)) if self.membership else [self.samples]

    def _check_buckets(self) -> None:
        selection, buckets = self.selection, self.selection.buckets or ()
        if self.membership and selection.positions:
            if np.ptp(self.membership.buckets[list(selection.positions)]):
                raise InvalidInput("positions are in several buckets: ask for each one's apart")
        elif selection.drop_last:
            for sides, size in zip(buckets, self.sizes, strict=False):
                if 0 < size < selection.global_batch_size:
                    raise InvalidInput(
                        f"buckets: {spell_sides(sides)} has {size} sample(s), so with drop_last "
                        f"and steps of {selection.global_batch_size} they would never be seen: "
                        "leave that bucket out, or give pad_last or endless in place of drop_last"
                    )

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
        self._check_buckets()
        if selection.step >= self.steps:
            dropped = " and drop_last=true" if selection.drop_last else ""
            if dropped and not (self.steps or selection.offset):
                dropped += ": give a smaller batch_size, or leave drop_last out"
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
