"""The iterable that a training loop runs over."""

from collections.abc import Iterator
from contextlib import closing

from batchwell.batch import Batch
from batchwell.delivery import Delivery
from batchwell.feed import Feed
from batchwell.prefetch import prefetch
from batchwell.replicas import Replicas
from batchwell.served import Served


class Loader(Served):
    """Streams an epoch's batches. Make one with `Client.loader`."""

    def __init__(self, replicas: Replicas, feed: Feed, delivery: Delivery, depth: int) -> None:
        super().__init__(replicas, feed)
        self._delivery, self._depth = delivery, depth
        self._selection = feed.plan.selection
        self.batch_size = self._selection.batch_size

    def __len__(self) -> int:
        return self._selection.count_steps(self._plan.samples)

    def __iter__(self) -> Iterator[Batch]:
        selection = self._selection
        if selection.split == "train":
            self._selection = selection.model_copy(update={"epoch": selection.epoch + 1})
        replicas = Replicas(self._replicas.endpoints)
        prepared = (self._delivery.prepare(each) for each in self._feed.stream(replicas, selection))
        with closing(prefetch(prepared, self._depth, replicas.interrupt)) as batches:
            yield from map(self._delivery.hand_over, batches)
