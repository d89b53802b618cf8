"""The views of a selection: the same samples, each time with other augmentation and noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from batchwell._core.dtypes import DTYPES
from batchwell._core.protocol.specs import tensor_name
from batchwell._delivery.destination import Destination
from batchwell._frameworks.pytrees import register_with_imported
from batchwell._http.fetcher import BatchFetcher
from batchwell._http.views import ViewsFetcher
from batchwell._planning.transforms.edits import TransformWatch
from batchwell._planning.transforms.local import LocalSteps
from batchwell.batch import Batch

if TYPE_CHECKING:
    from batchwell._core.processor import Processor

_HEAVY_WORK, _NOISE_WORK = 4 << 20, 48  # the second is for each value


class View(NamedTuple):
    """Where one view's batches come from, and where they go."""

    fetcher: BatchFetcher
    destination: Destination
    local: LocalSteps | None = None
    watch: TransformWatch | None = None  # None without a transform

    @property
    def for_a_loader(self) -> BatchFetcher:
        """A loader seeds its local steps, where a dataset leaves that to its `DataLoader`."""
        return (self.fetcher.with_random_words() if self.local else self.fetcher).leaving_rows()


@dataclass(frozen=True)
class Views:
    """A loader's or a dataset's views. Most have just one, which is not put in a list."""

    each: Sequence[View]
    listed: bool

    @cached_property
    def fetcher(self) -> ViewsFetcher:
        return ViewsFetcher([view.fetcher for view in self.each])

    @cached_property
    def for_a_loader(self) -> ViewsFetcher:
        return ViewsFetcher([view.for_a_loader for view in self.each])

    @cached_property
    def processor(self) -> "Processor":
        from batchwell._core.processor import Processor

        return Processor(self.each[0].fetcher.plan.recipe)

    @cached_property
    def invertible(self) -> bool:
        """Whether the first view's recipe says how every view's values are made."""
        values = {view.fetcher.plan.recipe.model_copy(update={"ops": None}) for view in self.each}
        return len(values) == 1 and not any(view.local and view.local.steps for view in self.each)

    @cached_property
    def threads(self) -> int:
        """How many should fetch and finish. With light batches, two only fight for the GIL."""
        # A GPU's stream and the workers' queue each take their batches in order.
        if any(view.local or view.destination.is_on_a_gpu for view in self.each):
            return 1
        return 2 if sum(map(_finishing_work, self.each)) >= _HEAVY_WORK else 1

    @property
    def local_steps(self) -> list[str]:
        """What a loader's state says of them."""
        return [
            f"{step} of view {number}" if self.listed else step
            for number, view in enumerate(self.each)
            for step in (view.local.described if view.local else ())
        ]

    def identity(self) -> dict[str, Any]:
        """Return what a loader's state compares about them."""
        return (
            {"views": [view.fetcher.plan.recipe.changed() for view in self.each]}
            if self.listed
            else {}
        )

    def join(self, batches: Sequence[Batch]) -> Batch:
        register_with_imported(Batch)  # JAX may have been imported since they were prefetched
        first = batches[0]
        if not self.listed:
            return first
        values = first.as_dict()
        for name in self.names_by_view:
            values[name] = [each[name] for each in batches]
        return Batch.from_dict(values, first.columns)

    @cached_property
    def names_by_view(self) -> list[str]:
        """What a batch has a list of. Its other columns are the first view's."""
        images = list(map(tensor_name, self.each[0].fetcher.plan.of_each_view))
        return [*images, *["log_det"] * ("images" in images)] if self.listed else []


def _finishing_work(view: View) -> int:
    """Return about how many bytes could be copied while a batch's rows and noise are made."""
    plan = view.fetcher.plan
    kinds = [plan.columns[name] for name in plan.local_files]
    rows = sum(math.prod(kind.shape or ()) * DTYPES[kind.dtype][1].itemsize for kind in kinds)
    is_noisy = view.fetcher.wire == "pixels" and not plan.tables
    values = _NOISE_WORK * math.prod(plan.image_shape or ()) if is_noisy else 0
    return plan.selection.batch_size * (rows + values)
