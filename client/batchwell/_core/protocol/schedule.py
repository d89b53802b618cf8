"""Cuts an epoch into steps. The service and the client both work this out, and must agree.

Each bucket has an order of its own, and a step takes the next places of one of them. A step that
begins at the place p of a bucket's n, and spans s places, has the time (p + u s) / n, where u in
[0,1) is a hash of p. Steps come in the order of their times. So what follows a position depends
only on how far each bucket has come, and not on the batch size that brought it there.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

import xxhash

from batchwell._core.protocol.buckets import spell_sides
from batchwell._core.protocol.selection import Selection
from batchwell.errors import InvalidInput

_PAGE = 256  # steps that are worked out together
_KEPT_SHARES = 4096
_TIME_BITS = 64


class Position(NamedTuple):
    """A place in training, which means the same at any batch size and world size."""

    epoch: int
    offset: int  # samples that all ranks together have consumed
    bucket_offsets: tuple[int, ...] | None = None  # the same for each bucket. None is all 0


class Schedule:
    """The steps from a selection's offset on. Without buckets, all samples are in the bucket 0."""

    def __init__(self, selection: Selection, sizes: Sequence[int]) -> None:
        self.selection, self.sizes, self.samples = selection, sizes, sum(sizes)
        self._span, self._offsets = selection.global_batch_size, self._first_offsets()
        self._shares: dict[int, range] = {}
        if selection.endless:  # as far as a step and an epoch can be named
            places = (2**32 - selection.epoch) * self.samples - selection.offset
            self.steps = max(0, min(2**32, places // self._span))
        else:
            self.steps = sum(map(self._steps_in, range(len(sizes))))

    def bucket(self, step: int) -> int:
        return 0

    def share(self, step: int) -> range:
        """Return the places in its bucket's order that this rank takes in a step."""
        if (share := self._shares.get(step)) is None:  # making a frame asks seven times
            share = self._share(step)
            self._shares = self._shares if len(self._shares) < _KEPT_SHARES else {}
            self._shares[step] = share
        return share

    def _share(self, step: int) -> range:
        selection, bucket = self.selection, self.bucket(step)
        stop = (start := self._offsets_at(step)[bucket]) + self._span
        stop = stop if selection.endless else min(stop, self.sizes[bucket])
        return range(start + selection.rank, stop, selection.world_size)

    def rows(self, step: int) -> int:
        """Return the size of a step's batch, fillers included. It is never 0."""
        if self.selection.positions:
            return len(self.selection.positions)
        return self.selection.batch_size if self.selection.pad_last else len(self.share(step)) or 1

    def most_rows(self, bucket: int) -> int:
        """Return what no step of a bucket is larger than."""
        selection = self.selection
        if selection.positions or selection.endless or selection.pad_last:
            return len(selection.positions or ()) or selection.batch_size
        left = self.sizes[bucket] - self._offsets[bucket] - selection.rank
        return max(1, min(selection.batch_size, -(-left // selection.world_size)))

    def position(self, steps: int) -> Position:
        """Return the position after so many steps. An endless one lies within its own epoch."""
        selection = self.selection
        has_ended = steps and steps >= self.steps and not selection.endless
        offsets = self.sizes if has_ended else self._offsets_at(steps)
        if not (selection.endless or selection.buckets):
            return Position(selection.epoch, offsets[0])
        later = sum(offsets) // self.samples if selection.endless else 0
        offsets = tuple(at - later * size for at, size in zip(offsets, self.sizes, strict=True))
        by_bucket = offsets if selection.buckets and any(offsets) else None
        return Position(selection.epoch + later, sum(offsets), by_bucket)

    def _first_offsets(self) -> tuple[int, ...]:
        return (self.selection.offset,)

    def _offsets_at(self, step: int) -> Sequence[int]:
        return (self.selection.offset + step * self._span,)

    def _steps_in(self, bucket: int) -> int:
        full, tail = divmod(max(0, self.sizes[bucket] - self._offsets[bucket]), self._span)
        return full + (tail > 0 and not self.selection.drop_last)


class _BucketSchedule(Schedule):
    """In an endless stream, each bucket goes round at its own pace, so an offset may be below 0."""

    def __init__(self, selection: Selection, sizes: Sequence[int]) -> None:
        super().__init__(selection, sizes)
        self._pages: dict[int, list[tuple[int, tuple[int, ...]]]] = {}
        self._counts = {
            bucket: 2**64 if selection.endless else self._steps_in(bucket)
            for bucket, size in enumerate(sizes)
            if size
        }

    def bucket(self, step: int) -> int:
        return self._page(step // _PAGE)[step % _PAGE][0]

    def _offsets_at(self, step: int) -> Sequence[int]:
        return self._page(step // _PAGE)[step % _PAGE][1] if step else self._offsets

    def _first_offsets(self) -> tuple[int, ...]:
        selection, sizes = self.selection, self.sizes
        offsets = selection.bucket_offsets or (0,) * len(sizes)
        for sides, at, size in zip(selection.buckets or (), offsets, sizes, strict=False):
            wraps = selection.endless and size
            if not (at >= -selection.epoch * size if wraps else 0 <= at <= size):
                raise InvalidInput(
                    f"bucket_offsets has {at} for {spell_sides(sides)}, which has {size} samples: "
                    "give those of a state of the same samples"
                )
        if len(offsets) != len(sizes) or sum(offsets) != selection.offset:
            raise InvalidInput(
                f"offset={selection.offset}: with buckets it is the sum of bucket_offsets, which "
                "has a number for each. Load a state, or give step"
            )
        return offsets

    def _page(self, number: int) -> list[tuple[int, tuple[int, ...]]]:
        """Return the bucket of each step of a page, and all the offsets before it."""
        if (page := self._pages.get(number)) is None:
            page, taken = [], self._taken_by_about(number * _PAGE)
            offsets, step = list(self._offsets), sum(taken.values())
            for bucket, count in taken.items():
                offsets[bucket] = self._place(bucket, count)
            due = [(self._time(b, n), b) for b, n in taken.items() if n < self._counts[b]]
            heapq.heapify(due)
            while due and len(page) < _PAGE:
                _, bucket = heapq.heappop(due)
                if (step := step + 1) > number * _PAGE:
                    page.append((bucket, tuple(offsets)))
                taken[bucket] = count = taken[bucket] + 1
                offsets[bucket] = self._place(bucket, count)
                if count < self._counts[bucket]:
                    heapq.heappush(due, (self._time(bucket, count), bucket))
            self._pages = {**(self._pages if len(self._pages) < 32 else {}), number: page}
        return page

    def _taken_by_about(self, step: int) -> dict[int, int]:
        """Return how many steps each bucket has had, at a time shortly before this step's."""

        def begun(time: int) -> dict[int, int]:
            """Those whose span has begun by then, which takes no hash to count."""
            places = ((b, (time * self.sizes[b] >> _TIME_BITS) - self._offsets[b]) for b in counts)
            return {b: max(0, min(counts[b], at // self._span + 1)) for b, at in places}

        counts = self._counts
        if step < _PAGE:
            return dict.fromkeys(counts, 0)
        early = min((self._offsets[b] - 1 << _TIME_BITS) // self.sizes[b] for b in counts)
        late = max(self._offsets[b] + (step + 1) * self._span for b in counts) << _TIME_BITS
        while late - early > 1 << _TIME_BITS - 33:  # no bucket has 2^32 places in an epoch
            taken = sum(begun(middle := (early + late) // 2).values())
            early, late = (middle, late) if taken <= step else (early, middle)
        return {b: n - bool(n and self._time(b, n - 1) > early) for b, n in begun(early).items()}

    def _place(self, bucket: int, steps: int) -> int:
        place = self._offsets[bucket] + steps * self._span
        return place if self.selection.endless else min(place, self.sizes[bucket])

    def _time(self, bucket: int, steps: int) -> int:
        """Return that of a bucket's next step after so many, in 2^-64 of an epoch."""
        selection, size, place = self.selection, self.sizes[bucket], self._place(bucket, steps)
        named = f"{selection.stored_split} {bucket} {selection.epoch * size + place}".encode()
        chance = xxhash.xxh3_64_intdigest(named, selection.seed) >> 32 if selection.shuffle else 0
        span = self._place(bucket, steps + 1) - place
        return ((place << 32) + chance * span << _TIME_BITS - 32) // size


def schedule_of(selection: Selection, sizes: Sequence[int]) -> Schedule:
    in_buckets = selection.buckets and not selection.positions
    return (_BucketSchedule if in_buckets else Schedule)(
        selection, sizes if in_buckets else [sum(sizes)]
    )
