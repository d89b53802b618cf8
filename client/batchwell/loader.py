"""The iterable that a training loop runs over."""

import os
import sys
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import cycle
from typing import Any

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.schedule import Position
from batchwell._core.protocol.selection import Selection
from batchwell._datasets import new_dataset
from batchwell._frameworks.attributes import REFUSED_BY_LOADER, REFUSED_BY_SAMPLER, check_assignment
from batchwell._frameworks.callers import (
    load_what_lightning_forgot,
    refuse_accelerate,
    refuse_lightning,
    refuse_worker,
)
from batchwell._http.mapped import FileChanged
from batchwell._http.pace import Pace
from batchwell._http.prefetch import prefetch
from batchwell._http.replicas import Replicas
from batchwell._planning.planner import Planner
from batchwell._planning.views import View, Views
from batchwell._position.agreement import compare_pass, group_of, refuse_a_new_version
from batchwell._position.cursor import Cursor, Pass
from batchwell._position.seed import Seed
from batchwell._position.sharding import Sharding
from batchwell._position.state import State
from batchwell._served import Served
from batchwell._workers.delivery import LocalWork
from batchwell._workers.pool import default_workers
from batchwell.batch import Batch
from batchwell.dataset import Dataset
from batchwell.errors import InvalidInput


@dataclass
class LoaderStats:
    """What a loader gave over all its passes, and how long that took."""

    batches: int = 0
    samples: int = 0
    waited_seconds: float = 0.0  # inside `next`
    worked_seconds: float = 0.0  # from getting a batch to asking for the next of its pass

    @property
    def wait_share(self) -> float:
        """The share of its time that the trainer waited for data, from 0 to 1."""
        return self.waited_seconds / (self.waited_seconds + self.worked_seconds or 1)


class _AsSampler:
    """A loader that refuses what scripts assign on torch's samplers."""

    _loader: "Loader"

    def __init__(self, loader: "Loader") -> None:
        vars(self)["_loader"] = loader

    def __reduce__(self) -> tuple[Any, ...]:
        return _AsSampler, (self._loader,)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __setattr__(self, name: str, value: Any) -> None:
        check_assignment(name, REFUSED_BY_SAMPLER)
        setattr(self._loader, name, value)

    def __len__(self) -> int:
        return len(self._loader)

    def __bool__(self) -> bool:
        return bool(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self._loader)


class Loader(Served):
    """Streams an epoch's batches on each pass. Make one with `Client.loader`."""

    batch_sampler = None  # Lightning reads it on any evaluation loader that has a `sampler`

    def __init__(
        self, planner: Planner, views: Views, sharding: Sharding, depth: int, advance: bool
    ) -> None:
        super().__init__(planner, views)
        self._sharding, self._depth, self._advance = sharding, depth, advance
        selection = self._plan.selection
        plans = [view.fetcher.plan for view in views.each]
        self._cursor = Cursor(plans, advance, has_local_steps=bool(views.local_steps))
        given = None if planner.options.get("seed") is None else selection.seed
        described = f"{self.name} {self.recipe.changed()} {selection.identity()} {sharding.shares}"
        self._seed = Seed(given, selection.is_training, described)
        self.stats, self._pace = LoaderStats(), Pace()
        self._expected()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """`isinstance` reads this, which is all that Accelerate does with a loader."""
        refuse_accelerate(sys._getframe(1))
        return type(self)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in ("batch_size", "drop_last") or value != getattr(self, name):
            check_assignment(name, REFUSED_BY_LOADER)
            super().__setattr__(name, value)

    @property
    def batch_size(self) -> int:
        return self._plan.selection.batch_size

    @property
    def drop_last(self) -> bool:
        return self._plan.selection.drop_last

    def __len__(self) -> int:
        """The steps of a whole epoch, also when the next pass resumes partway through one."""
        if self._plan.selection.endless:
            raise TypeError(
                "an endless loader has no len(): count steps, or use len(loader.dataset)"
            )
        return self._plan.schedule(self._expected()).steps

    def __bool__(self) -> bool:
        return self._plan.selection.endless or len(self) > 0

    def __iter__(self) -> Iterator[Batch]:
        return self._pass(self._cursor.passes_begun)

    @cached_property
    def dataset(self) -> Dataset:
        """The same samples, unsharded and in stored order."""
        views = [
            View(each.fetcher.without_order(), each.destination.on_cpu(), each.local)
            for each in self._views.each
        ]
        return new_dataset(self._planner, Views(views, self._views.listed), of_loader=True)

    @cached_property
    def sampler(self) -> "_AsSampler":
        """For code that calls `loader.sampler.set_epoch`."""
        return _AsSampler(self)

    def set_epoch(self, epoch: int) -> None:
        """Name the epoch of the next pass. Naming a resumed epoch keeps the position in it."""
        self._expected()
        self._cursor.name_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last consumed batch. It is the same on every rank."""
        sharded = self._expected()
        seed = self._seed.for_a_state(group_of(sharded))
        position = self._cursor.position(sharded.model_copy(update={"seed": seed}))
        return State.of(self._views, position, seed).as_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a state, at any batch size and world size."""
        saved = State.read(state)
        seed = self._plan.selection.seed if self._seed.is_given else saved.seed
        saved.check_resumes_in(State.of(self._views, saved.position, seed))
        self._seed.load(seed)
        self._cursor.load(saved.position)

    @property
    def _whole_epoch(self) -> Selection:
        return self._plan.selection.model_copy(update={"offset": 0, "step": 0})

    def _expected(self) -> Selection:
        """Return the selection as sharded now. In a group, each use forecasts the seed."""
        sharded = self._sharding.expected(self._whole_epoch)
        self._seed.forecast(group_of(sharded))
        return sharded

    def _for_a_pass(self) -> Selection:
        """Return the selection with its rank and seed, unless a pass would go wrong."""
        refuse_worker()
        load_what_lightning_forgot()
        sharded = self._sharding.certain(self._whole_epoch)
        refuse_lightning(None if sharded.endless else len(self), self._advance)
        self._refuse_edited_transform()
        self._holdout.note_reading()
        if (group := group_of(sharded)) or sharded.world_size == 1:
            return sharded.model_copy(update={"seed": self._seed.read(group)})
        if not self._planner.options.get("fingerprint"):
            refuse_a_new_version(self._plan)
        return sharded.model_copy(update={"seed": self._seed.read_without_group()})

    def _refuse_edited_transform(self) -> None:
        if self._planner.is_outdated(self._views):
            raise InvalidInput(
                "the transform has been edited since this loader was made: make another loader, "
                "or use client.dataset, which follows such edits"
            )

    def _pass(self, begun_before: int) -> Iterator[Batch]:
        # A generator: nothing here runs until the first `next`.
        asked, sharded = time.perf_counter(), self._for_a_pass()
        with (
            self._cursor.a_pass(sharded, begun_before) as ours,
            closing(self._run(sharded, ours.start)) as steps,
        ):
            for batch, position in steps:
                if position.epoch != ours.position.epoch:  # an endless loader has only one pass
                    self._refuse_edited_transform()
                self._cursor.give(ours, position)
                given = time.perf_counter()
                self.stats.waited_seconds += (waited := given - asked)
                self.stats.batches += 1
                self.stats.samples += len(batch.indices)
                yield batch
                asked = time.perf_counter()
                self.stats.worked_seconds += asked - given
                self._pace.note_step(waited, asked - given)
                self._go_on(ours, sharded)

    def _go_on(self, ours: Pass, sharded: Selection) -> None:
        if not ours.counts:
            if group := group_of(sharded):
                state = State.of(self._views, ours.start, sharded.seed)
                compare_pass(group, self._plan, sharded, state.flat())
            self._seed.keep(sharded.seed)
        self._cursor.go_on(ours)

    def _run(
        self, sharded: Selection, start: Position
    ) -> Generator[tuple[Batch, Position], None, None]:
        """Yield each batch to the epoch's end, or for ever, with the position after it."""
        rest = sharded.model_copy(update=start._asdict())
        pid, schedule, done = os.getpid(), self._plan.schedule(rest), 0
        stream = partial(self._views.for_a_loader.stream, selection=rest, pace=self._pace)
        steps = self._delivered(stream, rest.seed, schedule.steps)
        with suppress(FileChanged), closing(steps):
            while done < schedule.steps and os.getpid() == pid:
                yield self._views.join(next(steps)), schedule.position(done := done + 1)
        # A forked child has no prefetch thread, and must not read the socket. And once a mapped
        # file has changed, the service must send its rows.
        if done < schedule.steps:
            yield from self._run(sharded, schedule.position(done))

    def _views_at(
        self, batches: Iterable[Any], variants: Sequence[int]
    ) -> Generator[list[Batch], None, None]:
        """Yield the batch of each array of positions in each variant and view, in no pass."""
        selection, fetcher = self._plan.selection, self._views.for_a_loader

        def fetch(replicas: Replicas) -> Generator[list[Arrays], None, None]:
            for positions in batches:
                updates = ({"positions": tuple(positions.tolist()), "variant": k} for k in variants)
                asked = (selection.model_copy(update=each) for each in updates)
                yield [arrays for each in asked for arrays in fetcher.fetch(replicas, each)]

        return self._delivered(fetch, selection.seed, self._plan.samples)

    def _delivered(
        self,
        fetch: Callable[[Replicas], Generator[list[Arrays], None, None]],
        seed: int,
        most_steps: int,
    ) -> Generator[list[Batch], None, None]:
        """Yield the batches of all views, which threads fetch and finish ahead."""
        views, replicas = self._views.each, self._replicas.for_one_pass()
        workers = self._planner.options.get("workers") if self._views.local_steps else 0
        workers = default_workers() if workers is None else workers

        def fetched() -> Generator[list[Arrays], None, None]:
            with closing(replicas), closing(fetch(replicas)) as steps:
                yield from steps
                replicas.hand_back()

        def finish(step: list[Arrays]) -> list[Any]:
            parts = zip(cycle(finishers), cycle(views), step)
            return [each.finish(view.fetcher.gathered(arrays)) for each, view, arrays in parts]

        with closing(LocalWork(views, seed, min(workers, most_steps * len(views)))) as work:
            finishers, depth = list(map(work.finisher, views)), max(self._depth, work.least_depth)
            threads = self._views.threads
            with closing(prefetch(fetched(), finish, depth, replicas.interrupt, threads)) as ahead:
                for step in ahead:
                    yield [each.hand_over(made) for each, made in zip(cycle(finishers), step)]
