"""A pass without workers: stretches of the sampler's order, each fetched as one stream."""

import os
import time
from collections import deque
from collections.abc import Generator, Iterator
from contextlib import closing, nullcontext, suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

import torch
from torch.utils import data

from batchwell._dataloader.tasks import LOST, OneByOne, Task
from batchwell._http.pace import Pace
from batchwell._http.prefetch import prefetch
from batchwell._samples import Fetched, Samples, is_batched
from batchwell.errors import TooLarge

_FIRST_BATCHES, _MOST_BATCHES, _MOST_SAMPLES = 8, 128, 16_384  # of a stretch
_DEPTH = 4


class Failed(NamedTuple):
    """Takes the place of a batch, since a script may catch the error and ask for the next."""

    error: Exception


class _Stretch(NamedTuple):
    """Batches of one size, but for a shorter last one. Without `samples` they go one by one."""

    tasks: list[Task]
    samples: Samples | None


class Stream:
    """Runs the sampler a stretch ahead on the trainer's thread, while another thread fetches."""

    def __init__(
        self, loader: Any, maker: OneByOne, tasks: Iterator[Task], count: int | None
    ) -> None:
        """`count` is how many batches the sampler says that it has left."""
        self._maker, self._tasks, self._count = maker, tasks, count
        self._torchs_lead = loader.num_workers * (loader.prefetch_factor or 0)
        self._pins = loader.pin_memory and torch.cuda.is_available()
        self._gpu = torch.cuda.current_device() if self._pins else None
        self._taken = self._given = 0
        self._size, self._pace = _FIRST_BATCHES, Pace()
        self._planned: deque[_Stretch] = deque()
        self._failure: Exception | None = None  # the sampler's, which waits for its turn
        self._is_over = False

    def batches(self) -> Iterator[Any]:
        """With workers, torch starts the sampler and copies the dataset now. Else it waits."""
        if self._torchs_lead:
            self._plan_ahead(self._torchs_lead)
        return self._batches()

    def _batches(self) -> Generator[Any, None, None]:
        owner, asked = os.getpid(), time.perf_counter()
        while self._plan_ahead(self._torchs_lead or 1):
            with closing(self._fetching()) as ahead:
                for task, samples, fetched in ahead:
                    try:
                        batch = self._made(task, samples, fetched)
                    except Exception as error:
                        batch = Failed(error)
                    given = time.perf_counter()
                    self._given += 1
                    self._plan_ahead(self._torchs_lead)
                    yield batch
                    waited, asked = given - asked, time.perf_counter()
                    self._pace.note_step(waited, asked - given)
                    if os.getpid() != owner:
                        raise RuntimeError("a DataLoader's pass cannot go on in a forked process")
        if self._failure:
            raise self._failure

    def _plan_ahead(self, lead: int) -> bool:
        """Return whether a batch is waiting. torch's sampler would now be `lead` batches ahead."""
        while not self._is_over and self._taken - self._given <= self._size // 2 + _DEPTH:
            most = self._size
            if self._count is not None and self._taken < self._count + 1:
                # A sampler may draw as it ends, which it must not do earlier than with torch.
                most = min(most, max(self._count - 1, self._given + lead) - self._taken)
            if most <= 0:
                break
            if not self._torchs_lead:  # without workers, torch sees edits in mid-pass
                self._maker.read_again()
            self._plan(self._take(most))
        return self._taken > self._given

    def _take(self, most: int) -> list[Task]:
        tasks, samples = list[Task](), 0
        try:
            while len(tasks) < most and samples < _MOST_SAMPLES:
                tasks.append(next(self._tasks))
                samples += len(tasks[-1].indices)
        except StopIteration:
            self._is_over = True
        except Exception as error:
            self._is_over, self._failure = True, error
        self._taken += len(tasks)
        self._size = min(2 * self._size, _MOST_BATCHES)
        return tasks

    def _plan(self, tasks: list[Task]) -> None:
        while tasks:
            size, count = len(tasks[0].indices), 1
            for before, task in pairwise(tasks):
                fits = 0 < len(task.indices) <= len(before.indices) == size
                if not (fits and task.place == before.place + size):
                    break
                count += 1
            some, tasks = tasks[:count], tasks[count:]
            indices = list(chain.from_iterable(task.indices for task in some))
            self._planned.append(_Stretch(some, self._maker.locate(indices)))

    def _fetching(self) -> Generator[tuple[Task, Samples | None, Fetched | None], None, None]:
        """Yield batches until the thread has caught up with what is planned."""
        connections: dict[int, Any] = {}

        def fetch() -> Generator[tuple[Task, Samples | None, Fetched | None], None, None]:
            if self._pins:
                torch.cuda.set_device(self._gpu)
            while self._planned:
                yield from self._fetch(self._planned.popleft(), connections)

        def interrupt() -> None:
            for each in list(connections.values()):
                each.interrupt()

        try:
            yield from prefetch(fetch(), lambda each: each, _DEPTH, interrupt)
        finally:
            for each in connections.values():
                each.close()

    def _fetch(
        self, stretch: _Stretch, connections: dict[int, Any]
    ) -> Iterator[tuple[Task, Samples | None, Fetched | None]]:
        (tasks, samples), done = stretch, 0
        if samples:
            if (key := id(samples.replicas.endpoints)) not in connections:
                connections[key] = samples.replicas.for_one_pass()
            size, (_, epoch, place) = len(tasks[0].indices), tasks[0]
            steps = samples.stream(connections[key], epoch, place, size, self._pace)
            # Taken one by one, the rest are cut smaller, mended, or fail in their own turn.
            with closing(steps), suppress(TooLarge, *LOST):
                for fetched in steps:
                    if self._pins and is_batched(samples.views):
                        for batch in (each for each in fetched if torch.is_tensor(each.images)):
                            batch.images = batch.images.pin_memory()
                    yield tasks[done], samples[done * size : (done + 1) * size], fetched
                    done += 1
        yield from ((task, None, None) for task in tasks[done:])

    def _made(self, task: Task, samples: Samples | None, fetched: Fetched | None) -> Any:
        collate = self._maker.collate
        if samples is None or fetched is None:
            batch = self._maker[task]
        elif collate is not data.default_collate:
            with self._maker.seeded(task):
                batch = collate(samples.items(fetched))
        else:
            is_plain = is_batched(samples.views) and not samples.target_transform
            with nullcontext() if is_plain else self._maker.seeded(task):
                batch = samples.collated(fetched)
        return data._utils.pin_memory.pin_memory(batch) if self._pins else batch
