"""A pass as tasks, one for each batch, and how to do one alone, as torch's workers do.

A sample's draws follow the pass's epoch and its place in the pass. So the bytes are the same in
workers and in a stream, and wherever the pass was resumed.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils import data

from batchwell._core.private import FILE_CHANGED
from batchwell._dataloader.notices import CannotHelp, say_once_why
from batchwell._dataloader.order import Order
from batchwell._dataloader.readers import Mirror, Reader, original, reader_of
from batchwell._frameworks.items import Item
from batchwell._planning.transforms.generators import Generators, reachable
from batchwell._samples import Samples, is_batched
from batchwell.errors import DatasetUnavailable, FingerprintMismatch, NotFound

_PLACES = 2**31
LOST = DatasetUnavailable, FingerprintMismatch, NotFound


class Task(NamedTuple):
    """One batch of the sampler's, and where it stands."""

    indices: Any
    epoch: int
    place: int


def tasks_of(order: Order, batches: Iterator[Any]) -> Iterator[Task]:
    place = epoch = None
    for batch in batches:
        if place is None or epoch is None:  # the first batch settles them
            place, epoch = order.place, order.epoch
        # A sampler may fill one list again and again.
        indices = batch.tolist() if hasattr(batch, "tolist") else list(batch)
        laps, within = divmod(place, _PLACES)
        yield Task(indices, (epoch + laps) % 2**32, within)
        place += len(indices)


def own_items(dataset: Any, indices: Sequence[Any]) -> list[Any]:
    """Return what torch's loader would get from the user's dataset."""
    dataset = original(dataset)
    if getattr(dataset, "__getitems__", None):
        return list(dataset.__getitems__(indices))
    return [dataset[index] for index in indices]


def read_mending(samples: Samples, epoch: int, place: int) -> list[Item]:
    """A copy that was damaged or deleted is made again. A changed file is the user's to know of."""
    try:
        return samples.read(epoch, place)
    except LOST as error:
        if not samples.mend or FILE_CHANGED in str(error):
            raise
    samples.mend()
    return samples.read(epoch, place)


@contextmanager
def _seeded(generators: Generators, task: Task) -> Iterator[None]:
    with generators.kept():
        words = np.random.SeedSequence([task.epoch, task.place]).generate_state(4)
        generators.seed(*words.tolist())
        yield


class OneByOne(data.Dataset[Any]):
    """Makes the batch of a task, with a request of its own."""

    def __init__(self, dataset: Any, mirror: Mirror, collate: Any) -> None:
        self._dataset, self._mirror, self.collate = dataset, mirror, collate
        self.read: Reader | None = (read := reader_of(dataset, mirror, frozen=True))
        try:
            first = read([0])
        except (LookupError, TypeError) as error:
            raise CannotHelp(f"it cannot find the dataset's first sample ({error})") from None
        self.is_batched = is_batched(first.views) and not first.target_transform
        steps = [step for view in first.views.each if view.local for step in view.local.steps]
        self._generators = Generators([*steps, first.target_transform, collate], [dataset])

    def __getattr__(self, name: str) -> Any:
        """To a worker's code it is `get_worker_info().dataset`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def seeded(self, task: Task) -> AbstractContextManager[None]:
        """The user's code draws apart from the trainer, as it would in a worker."""
        return _seeded(self._generators, task)

    def __reduce__(self) -> tuple[Any, ...]:
        return OneByOne, (self._dataset, self._mirror, self.collate)

    def read_again(self) -> None:
        try:
            self.read = reader_of(self._dataset, self._mirror, frozen=True)
        except CannotHelp as why:
            say_once_why(str(why))
            self.read = None

    def __getitem__(self, task: Task) -> Any:
        samples = self.locate(task.indices)
        with self.seeded(task):
            if samples is None:
                return self.collate(own_items(self._dataset, task.indices))
            return self.collate(read_mending(samples, task.epoch, task.place))

    def locate(self, indices: Sequence[Any]) -> Samples | None:
        try:
            return self.read(indices) if self.read and indices else None
        except CannotHelp as why:
            say_once_why(str(why))
        except (LookupError, TypeError, ValueError):  # which the dataset says in its own words
            pass
        return None


def in_workers(loader: Any, maker: OneByOne, tasks: Iterator[Task], seed: int) -> Iterator[Any]:
    """They are started anew for each pass, even if persistent, so that they see any edits."""
    kept = "num_workers pin_memory timeout worker_init_fn multiprocessing_context prefetch_factor"
    options = {name: getattr(loader, name) for name in kept.split()}
    generator = torch.Generator(torch.get_default_device()).manual_seed(seed)
    return iter(
        data.DataLoader(
            maker, None, sampler=tasks, collate_fn=_as_it_is, generator=generator, **options
        )
    )


def uses_its_dataset(worker_init_fn: Any) -> bool:
    functions = (each for each in reachable([worker_init_fn], ()) if isinstance(each, FunctionType))
    return any("dataset" in each.__code__.co_names for each in functions)


def _as_it_is(batch: Any) -> Any:
    return batch
