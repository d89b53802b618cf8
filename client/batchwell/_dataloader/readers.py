"""Finds the served samples behind a dataset's indices, through any `Subset`s."""

import operator
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

from torch.utils.data import Subset

from batchwell._core.private import cache_folder
from batchwell._core.protocol.selection import Selection
from batchwell._core.tensors import is_tensor
from batchwell._dataloader.copies import Copy
from batchwell._dataloader.known import Known, kind_of_dataset, known_as
from batchwell._dataloader.notices import CannotHelp, waiting_for
from batchwell._dataloader.service import PrivateService, require_service
from batchwell._delivery.cpu import load_kernels
from batchwell._planning.planner import Planner
from batchwell._planning.transforms.description import name_of
from batchwell._planning.transforms.steps import UnknownStep, flatten, kind_of
from batchwell._planning.views import Views
from batchwell._samples import Samples

Reader = Callable[[Sequence[int]], Samples]


class Mirror:
    """Keeps the copy and the plan of one torchvision dataset in step with that object."""

    def __init__(self) -> None:
        self._cache = Path()
        self._copy: Copy | None = None
        self._planned: tuple[Planner, Views] | None = None
        self._copies, self._refusal = 0, ""

    def reader(
        self, dataset: Any, keep: Callable[[Any], Any], used: Callable[[], Sequence[int] | None]
    ) -> Reader:
        known = known_as(dataset, keep)
        _check_first_step(known.transform)
        require_service()
        return partial(self._samples_at, known, used)

    def _samples_at(
        self, known: Known, used: Callable[[], Sequence[int] | None], indices: Sequence[int]
    ) -> Samples:
        if self._refusal:
            raise CannotHelp(self._refusal)
        keys, targets = known.keys(indices), known.targets(indices)
        try:
            if (rows := self._copy.rows(keys) if self._copy else None) is None:
                rows = self._store(known, None if self._copy else used()).rows(keys)
            planner, views = self._plan(known.transform)
        except Exception as error:  # whatever it is, torch's loader may do without
            self._refusal = str(error) or repr(error)  # to try again would take as long
            raise CannotHelp(self._refusal) from error
        local, recipe = views.each[0].local, views.each[0].fetcher.plan.recipe
        if local and local.steps and not recipe.ops and recipe.dtype == "uint8":
            raise CannotHelp("the service would do none of the transform's work on these images")
        assert self._copy and rows is not None
        self._copy.note_use()
        mend = partial(self._mend, known, used)
        return Samples(planner.replicas, views, rows, targets, known.target_transform, mend=mend)

    def _store(self, known: Known, used: Sequence[int] | None) -> Copy:
        if not self._copy:
            self._cache = cache_folder()
            PrivateService(self._cache)()  # it starts meanwhile
        self._copy, self._planned = Copy(self._cache, known, used), None
        self._copies += 1
        return self._copy

    def _mend(self, known: Known, used: Callable[[], Sequence[int] | None]) -> None:
        assert self._copy
        self._copy.store(
            known, known.to_store(used() if self._copies == 1 else None)[0], self._copy.stamp()
        )

    def _plan(self, transform: Any) -> tuple[Planner, Views]:
        if self._planned:
            planner, views = self._planned
            if planner.transform is transform and not planner.is_outdated(views):
                return planner, views
        assert self._copy
        replicas, options = (
            PrivateService(self._cache).replicas(),
            {"transform": transform, "exact": True},
        )
        planner = Planner(replicas, self._copy.name, options, Selection(batch_size=1))
        with waiting_for("its service to start. The first time, that compiles its kernels"):
            load_kernels()  # while it starts
            self._planned = planner, planner.dataset_views()
        return self._planned


def reader_of(dataset: Any, mirror: Mirror, frozen: bool = False) -> Reader:
    """Return one for the dataset's attributes as they are now. If `frozen`, it copies its lists."""
    dataset, subsets = _unwrapped(dataset)
    keep: Callable[[Any], Any] = _copied if frozen else lambda listed: listed
    subsets = list(map(keep, subsets))

    def in_base(indices: Sequence[Any]) -> list[int]:
        for listed in subsets:
            indices = [listed[index] for index in indices]
        return list(map(operator.index, indices))

    if _is_ours(dataset):
        read: Reader = dataset._reader(keep=keep)
    else:
        read = mirror.reader(
            dataset, keep, lambda: in_base(range(len(subsets[0]))) if subsets else None
        )
    return lambda indices: read(in_base(indices))


def _copied(listed: Any) -> Any:
    return listed.clone() if is_tensor(listed) else copy(listed)


def original(dataset: Any) -> Any:
    """Return the user's own, if this is a loader's stand-in for it."""
    return dataset._original() if hasattr(type(dataset), "_its_mirror") else dataset


def has_torchvisions_items(dataset: Any) -> bool:
    return bool(kind_of_dataset(_unwrapped(dataset)[0]))


def fetches_batches_itself(dataset: Any) -> bool:
    """Whether torch's own loader gets its batches from a service."""
    return type(_unwrapped(dataset)[0]).__module__ == "batchwell._concat"


def _unwrapped(dataset: Any) -> tuple[Any, list[Any]]:
    """Return the dataset under any subsets, and their indices from the outermost in."""
    subsets = []
    while _is_subset(dataset := original(dataset)):
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    return dataset, subsets


def _is_ours(dataset: Any) -> bool:
    getter = getattr(type(dataset), "__getitem__", None)
    return getattr(getter, "__module__", "") == "batchwell.dataset"


def _is_subset(dataset: Any) -> bool:
    names = "__getitem__", "__getitems__"
    return all(getattr(type(dataset), name, None) is getattr(Subset, name) for name in names)


def _check_first_step(transform: Any) -> None:
    """Nothing is stored for a transform that the service would not begin."""
    if transform is None or (first := next(flatten(transform), None)) is None:
        raise CannotHelp("the dataset has no transform for the service to run")
    try:
        kind_of(first)
    except UnknownStep as unknown:
        raise CannotHelp(
            f"the service cannot run the transform's first step, {name_of(first)} ({unknown})"
        ) from None
