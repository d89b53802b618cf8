"""Puts a batch's images through one view's local steps, each with its own seeds."""

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.plan import Plan
from batchwell._core.protocol.specs import tensor_name
from batchwell._core.schema import IMAGE, RANDOM_WORDS
from batchwell._delivery.cpu import CpuFinisher
from batchwell._planning.transforms.generators import Generators
from batchwell._planning.transforms.local import LocalSteps
from batchwell._workers.collation import Collated, collate
from batchwell.errors import StepFailed

_UNKNOWN_LOG_DET = np.float32("nan")

_one_at_a_time = threading.RLock()  # the generators are the whole process's


class Task(NamedTuple):
    """A frame's tensors of images and masks, with its `indices` and its random words."""

    view: int
    arrays: Arrays


class Runner:
    """Does the same in a worker and in the trainer's process."""

    def __init__(self, plan: Plan, local: LocalSteps, framework: str) -> None:
        images = {name: plan.columns[name] for name in plan.paired}
        self._finisher = CpuFinisher(plan.model_copy(update={"columns": images}), "numpy")
        self._names = list(map(tensor_name, images))
        self._log_det = {"log_det": _UNKNOWN_LOG_DET} if IMAGE in images else {}
        self._local, self._framework, self._has_run = local, framework, False

    def __call__(self, task: Task, note: Callable[[int], object] = int) -> Collated:
        """`note` is told each sample's index, before its turn."""
        indices, words = task.arrays["indices"].tolist(), task.arrays.pop(RANDOM_WORDS).tolist()
        served, results = self._finisher.finish(task.arrays), []
        columns = map(self._local.apart, map(served.__getitem__, self._names), self._local.kinds)
        for index, of_sample, *images in zip(indices, words, *columns, strict=True):
            note(index)
            again = None if self._has_run else deepcopy(images)  # a step may work in place
            made = self._made(index, of_sample, images)
            if again and self._generators.found_more():
                made = self._made(index, of_sample, again)
            self._has_run = True
            results.append(made | self._log_det)
        return collate(results, indices, self._framework)

    def _made(self, index: int, words: list[int], images: list[Any]) -> dict[str, Any]:
        self._generators.seed(*words)
        try:
            return dict(zip(self._names, self._local(*images), strict=True))
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise StepFailed(f"the transform failed on sample {index}: {cause}") from error

    def beside_the_trainer(self, task: Task) -> Collated:
        """Leave the generators as they were. A sum's bits depend on torch's number of threads."""
        with _one_at_a_time, self._generators.kept(), ExitStack() as stack:
            if (torch := sys.modules.get("torch")) and (threads := torch.get_num_threads()) > 1:
                stack.callback(torch.set_num_threads, threads)
                torch.set_num_threads(1)
            return self(task)

    @cached_property
    def _generators(self) -> Generators:
        return Generators(self._local.steps)
