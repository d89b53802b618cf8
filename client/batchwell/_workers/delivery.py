"""What a pass does for the views that have local steps."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from batchwell._core.arrays import Arrays
from batchwell._core.schema import RANDOM_WORDS
from batchwell._delivery.destination import Finisher
from batchwell._planning.views import View
from batchwell._workers.collation import Collated, rebuilt
from batchwell._workers.pool import Pool
from batchwell._workers.runner import Runner, Task
from batchwell.batch import Batch

_BATCHES_A_WORKER = 2


class LocalWork:
    """Make it before the pass's threads, since it forks. With no local steps it starts nothing."""

    def __init__(self, views: Sequence[View], seed: int, workers: int) -> None:
        self._views, self._seed = views, seed
        runners = [
            Runner(view.fetcher.plan.with_seed(seed), view.local, view.destination.framework)
            if view.local
            else None
            for view in views
        ]
        count = sum(map(bool, runners))
        self._pool = Pool(runners, workers if count else 0)
        self.least_depth = -(-_BATCHES_A_WORKER * workers // count) if count else 0

    def close(self) -> None:
        self._pool.close()

    def finisher(self, view: View) -> Finisher:
        if not view.local:
            return view.destination.finisher(self._seed)
        return _LocalFinisher(view, self._views.index(view), self._seed, self._pool)


class _LocalFinisher:
    """A batch that has been read ahead is a task, and handing it over waits for that."""

    def __init__(self, view: View, number: int, seed: int, pool: Pool) -> None:
        of_images = map(view.fetcher.tensors_of, view.fetcher.plan.paired)
        self._number, self._pool, self._columns = number, pool, tuple(view.fetcher.plan.columns)
        self._of_task = [*chain.from_iterable(of_images), RANDOM_WORDS]
        self._others = view.destination.without_images().finisher(seed)

    def finish(self, arrays: Arrays) -> Callable[[], Any]:
        taken = {name: arrays.pop(name) for name in self._of_task}

        def with_the_others(collated: Collated) -> Any:
            finished = self._others.finish(arrays | collated.arrays)
            return finished, collated.structure, list(collated.arrays)

        task = Task(self._number, {**taken, "indices": arrays["indices"]})
        return self._pool.submit(task, with_the_others)

    def hand_over(self, finished: Callable[[], Any]) -> Batch:
        others, structure, names = finished()
        values = self._others.hand_over(others).as_dict()
        made = rebuilt(structure, {name: values.pop(name) for name in names})
        return Batch.from_dict(values | made, self._columns)
