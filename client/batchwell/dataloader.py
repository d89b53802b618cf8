"""torch's `DataLoader`, with the work done by a service wherever that gives the same batches."""

import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import update_wrapper
from itertools import islice
from typing import Any, TypeVar

import torch
from torch.utils import data

from batchwell._dataloader.notices import CannotHelp, say_once_why
from batchwell._dataloader.order import Order, Progress
from batchwell._dataloader.readers import fetches_batches_itself, original
from batchwell._dataloader.stand_in import StandIn, stand_in_for
from batchwell._dataloader.stream import Failed, Stream
from batchwell._dataloader.tasks import OneByOne, in_workers, tasks_of, uses_its_dataset
from batchwell._frameworks.callers import frame_of, lightning_progress, load_what_lightning_forgot
from batchwell._planning.transforms.generators import Generators
from batchwell.errors import StateMismatch

Item = TypeVar("Item")

_END = object()


class DataLoader(data.DataLoader[Item]):
    """Takes torch's arguments, and yields what torch's would with workers.

    It is faster on torchvision's ImageFolder, CIFAR, MNIST and SVHN, on a Subset of those, and on
    batchwell's own datasets. On any other it is torch's loader, and logs once why.
    """

    _order: Order | None = None  # of the pass that torch's own iterator is starting
    _saved: Progress | None = None  # which the next pass goes on with
    _begun: Progress | None = None  # of the last pass that was begun
    _latest: Progress | None = None  # of the one that a state is of
    _loaded_by_lightning = False

    def __init__(self, dataset: Any, *args: Any, **kwargs: Any) -> None:
        dataset, self._mirror = stand_in_for(dataset)
        super().__init__(dataset, *args, **kwargs)
        # Now, since a framework may never iterate this loader, but fork workers over its dataset.
        if type(dataset) is StandIn:
            with suppress(CannotHelp):  # the script may yet give it a transform
                self._maker()

    update_wrapper(__init__, data.DataLoader.__init__)  # Lightning reads the signature

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        return _Pass(self)

    def state_dict(self) -> dict[str, Any]:
        """Return the place after the last batch that was given. Each rank has its own."""
        if self._saved:
            return self._saved.as_state()
        progress, (epoch_is_over, read_ahead) = self._latest, lightning_progress()
        if progress and not (epoch_is_over or progress.finished):
            return replace(progress, given=progress.given - read_ahead).as_state()
        return self._new_order().between_passes(self._begun or Progress()).as_state()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next pass go on from a state."""
        saved = Progress.from_state(state)
        self._loaded_by_lightning = bool(frame_of(".loops.fit_loop"))
        if saved.finished:
            unasked = suppress(StateMismatch) if self._loaded_by_lightning else nullcontext()
            with Generators(()).kept(), unasked:
                self._new_order().restore(saved)
        self._saved, self._begun, self._latest = None if saved.finished else saved, saved, None

    def _new_order(self, saved: Progress | None = None) -> Order:
        return Order(self, self._sampler_of_batches, saved, must_fit=not self._loaded_by_lightning)

    @property
    def _sampler_of_batches(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    @property
    def _index_sampler(self) -> Any:
        return self._sampler_of_batches if self._order is None else self._order

    def _maker(self) -> OneByOne:
        if not self._auto_collation:
            raise CannotHelp("batch_size=None asks for single items")
        if self.num_workers and uses_its_dataset(self.worker_init_fn):
            raise CannotHelp("worker_init_fn uses the worker's dataset")
        return OneByOne(self.dataset, self._mirror, self.collate_fn)

    def _torchs_pass(self, order: Order) -> Iterator[Any]:
        if isinstance(self.dataset, data.IterableDataset):  # which has no indices to skip
            batches = super().__iter__()
            deque(islice(batches, order.progress.given), 0)
            return batches
        stand_in = self.dataset
        vars(self).update(_order=order, dataset=original(stand_in))
        try:
            if self._iterator:  # persistent workers
                self._iterator._index_sampler = order
            return super().__iter__()
        finally:
            vars(self).update(_order=None, dataset=stand_in)


class _Pass(Iterator[Any]):
    """What `iter(loader)` gives."""

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._loader, self._is_asked, self._lock = loader, False, threading.Lock()
        self._before: Progress | None = None
        self._order = loader._new_order(saved := loader._saved)
        # Lightning asks for an iterator before it calls `set_epoch`.
        self._batches = None if saved else self._begin()

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        with self._lock:
            return self._next()

    def _shutdown_workers(self) -> None:
        """Scripts call this private method of torch's to end a pass."""
        self._batches = iter(())

    def _next(self) -> Any:
        loader = self._loader
        if not self._is_asked:
            self._is_asked, before = True, loader._saved
            load_what_lightning_forgot()
            if loader._saved is not before:
                self._order, self._batches = loader._new_order(loader._saved), None
        progress = self._order.progress
        if self._batches is None:
            with Generators(()).kept():
                self._batches = self._begin(resumed=True)
        if loader._latest is not progress and not progress.finished:
            self._before, loader._latest = loader._latest, progress
            progress.is_open = True
        try:
            batch = next(self._batches, _END)
        except StateMismatch:  # which leaves the state to be resumed, so that no retry skips it
            self._order, self._batches = loader._new_order(loader._saved), None
            raise
        except Exception as error:
            batch = Failed(error)
        if loader._saved is self._order.saved:
            loader._saved = None
        if batch is _END:
            progress.finished = True
            raise StopIteration
        progress.given += 1
        if isinstance(batch, Failed):
            raise batch.error
        return batch

    def __del__(self) -> None:
        """One look at the loader from inside a loop leaves the state with that loop."""
        progress, before = self._order.progress, self._before
        progress.is_open = False
        if before and before.is_open and progress.given == 1 and self._loader._latest is progress:
            self._loader._latest = before

    def _begin(self, resumed: bool = False) -> Iterator[Any]:
        loader, order, progress = self._loader, self._order, self._order.progress
        try:
            maker = loader._maker()
        except CannotHelp as why:
            if not fetches_batches_itself(loader.dataset):
                say_once_why(str(why))
            return loader._torchs_pass(order)
        batches = iter(order) if resumed else self._start_sampler()
        loader._begun, tasks = progress, tasks_of(order, batches)
        has_work = not maker.is_batched or loader.collate_fn is not data.default_collate
        if loader.num_workers and has_work:
            return in_workers(loader, maker, tasks, progress.seed)
        try:
            count: int | None = len(loader) - progress.given
        except (TypeError, NotImplementedError):
            count = None
        return Stream(loader, maker, tasks, count).batches()

    def _start_sampler(self) -> Iterator[Any]:
        """Draw from the generator, and call `iter`, as torch's own iterators do."""
        loader, progress, last = self._loader, self._order.progress, self._loader._begun
        if loader.persistent_workers and last and last.passes:
            progress.seed, progress.passes = last.seed, last.passes + 1
            return iter(self._order)
        batches, seed = iter(self._order), torch.empty((), dtype=torch.int64)
        progress.seed, progress.passes = int(seed.random_(generator=loader.generator)), 1
        return iter(self._order) if loader.num_workers else batches
