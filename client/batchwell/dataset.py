"""A map-style dataset, for scripts and frameworks that build their own `DataLoader`."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np

from batchwell._core.arrays import Arrays
from batchwell._core.schema import IMAGE, LABEL
from batchwell._core.tensors import as_tensor, require_torch
from batchwell._frameworks.attributes import (
    REFUSED_BY_DATASET,
    REFUSED_BY_LOADERS_DATASET,
    ReadOnlyList,
    check_assignment,
    not_forwarded,
)
from batchwell._frameworks.items import Item, position_of
from batchwell._frameworks.single_fetches import SingleFetchWatch
from batchwell._planning.planner import Planner
from batchwell._planning.transforms.steps import flatten, no_steps
from batchwell._planning.views import Views
from batchwell._position.agreement import compare_dataset
from batchwell._position.group import Group
from batchwell._samples import Samples, per_request
from batchwell._served import Served
from batchwell.errors import InvalidInput

if TYPE_CHECKING:
    from batchwell.dataloader import DataLoader

_NO_LABEL = "it is for label alone, which is not served. Change other columns in a collate_fn"


class _TheRecipe:
    """Stands for a recipe as `dataset.transform`, so that a script can put it back."""

    ADVICE = "this dataset has a recipe, which only the service runs: give transform= in its place"

    def __init__(self, planner: Planner) -> None:
        self.planner = planner

    def __call__(self, image: Any) -> Any:
        raise InvalidInput(self.ADVICE)


class Dataset(Served):
    """Samples by position: tuples of their columns, by default `(image, label)`.

    Make one with `Client.dataset`. As in torchvision, `transform`, `target_transform` and `targets`
    may be assigned or edited. A loader's dataset refuses that, since the loader would not follow.
    """

    target_transform: Callable[[Any], Any] | None = None

    def __init__(
        self, planner: Planner, views: Views, log_det: bool = False, of_loader: bool = False
    ) -> None:
        self._of_loader = of_loader
        super().__init__(planner, views)
        if log_det and IMAGE not in self.columns:
            raise InvalidInput("log_det is that of the column image: add it to columns")
        self._log_det, self._samples_count = bool(log_det), views.each[0].fetcher.plan.samples
        self._targets: Any = None  # once a script holds them, they are the labels
        self._single_fetches = SingleFetchWatch()
        self._compares = not (of_loader or planner.options.get("fingerprint"))
        self._compare_ranks()
        self.classes = list(self.class_names)
        self.class_to_idx = {name: label for label, name in enumerate(self.classes)}

    def __setattr__(self, name: str, value: Any) -> None:
        of_loader = vars(self).get("_of_loader")
        refused = REFUSED_BY_LOADERS_DATASET if of_loader else REFUSED_BY_DATASET
        check_assignment(name, refused)
        if name in ("targets", "target_transform") and value is not None:
            check_assignment(name, {} if LABEL in self.columns else {name: _NO_LABEL})
        super().__setattr__(name, value)

    def __getattr__(self, name: str) -> NoReturn:
        advice = f": {REFUSED_BY_DATASET[name]}" if name in REFUSED_BY_DATASET else ""
        raise AttributeError(f"a batchwell dataset has no .{name}{advice}")

    def __len__(self) -> int:
        self._compare_ranks()  # a sampler asks for this once the group exists
        return self._samples_count

    def __add__(self, other: Any) -> Any:
        """Join two datasets, so that a batch takes one request of each."""
        require_torch("adding datasets")
        from batchwell._concat import ConcatDataset

        return ConcatDataset([self, other])  # type: ignore[list-item]

    def __getitem__(self, index: int) -> Item:
        self._single_fetches.note_single()
        return self._fetch(self._views, (position_of(index, len(self)),))[0]

    def __iter__(self) -> Iterator[Item]:
        step = per_request(self._views)
        for start in range(0, len(self), step):
            yield from self.__getitems__(range(len(self))[start : start + step])

    @not_forwarded
    def __getitems__(self, indices: Sequence[int]) -> list[Item]:
        """Fetch many items at once. A `DataLoader` calls this for each batch."""
        self._single_fetches.note_batch()
        views, count = self._views, len(self)
        positions, most = tuple(map(operator.index, indices)), per_request(views)
        if positions and not 0 <= min(positions) <= max(positions) < count:
            positions = tuple(position_of(index, count) for index in positions)
        if 0 < len(set(positions)) == len(positions) <= most:
            return self._fetch(views, positions)
        waiting = list(enumerate(positions))
        items: dict[int, Item] = {}
        while waiting:
            # A position that is asked for twice needs two requests, to be augmented twice.
            slots: dict[int, int] = {}
            later = []
            for slot, position in waiting:
                if position in slots or len(slots) == most:
                    later.append((slot, position))
                else:
                    slots[position] = slot
            items.update(zip(slots.values(), self._fetch(views, tuple(slots)), strict=True))
            waiting = later
        return [items[slot] for slot in range(len(positions))]

    def dataloader(self, **options: Any) -> "DataLoader[Any]":
        """Return `batchwell.DataLoader(self, **options)`."""
        require_torch("a DataLoader")
        from batchwell.dataloader import DataLoader

        return DataLoader(self, **options)

    @property
    def transform(self) -> Any:
        """The transform that was given, or a stand-in for the recipe. Assigning replaces either."""
        given = self._planner.options.get("transform") is not None
        return self._planner.transform if given else _TheRecipe(self._planner)

    @transform.setter
    def transform(self, transform: Any) -> None:
        one_hot = self._planned.each[0].fetcher.plan.recipe.one_hot
        if isinstance(transform, _TheRecipe):
            planner = self._planner.with_recipe(transform.planner.options)
        elif any(isinstance(step, _TheRecipe) for step in flatten(transform)):
            raise InvalidInput(_TheRecipe.ADVICE)
        else:
            steps = no_steps if transform is None else transform
            planner = self._planner.with_recipe({"transform": steps, "one_hot": one_hot})
        self._planner, self._planned = planner, planner.dataset_views()

    @property
    def targets(self) -> Any:
        """Each sample's class, before `one_hot` and `target_transform`."""
        if (kind := self._plan.columns.get(LABEL)) and kind.kind != "class":
            raise InvalidInput(f"targets are classes, and this dataset's label is {kind.kind}")
        if self._targets is None:
            labels = self._members["labels"].tolist()
            self._targets = ReadOnlyList(labels) if self._of_loader else labels
        return self._targets

    @targets.setter
    def targets(self, targets: Any) -> None:
        self._check_length(targets)
        self._targets = targets

    @cached_property
    def indices(self) -> list[int]:
        """Each sample's index in the stored split."""
        return ReadOnlyList(self._members["indices"].tolist())

    @cached_property
    def _members(self) -> Arrays:
        return self._planned.each[0].fetcher.members(self._replicas)

    @property
    def _views(self) -> Views:
        if not self._of_loader and self._planner.is_outdated(self._planned):
            self._planned = self._planner.dataset_views()
        return self._planned

    def _compare_ranks(self) -> None:
        if self._compares and (group := Group.current()):
            compare_dataset(group, self._planned.each[0].fetcher.plan)
            self._compares = False

    def _fetch(self, views: Views, positions: tuple[int, ...]) -> list[Item]:
        return self._reader(views)(positions).read(_random_epoch(views))

    def _reader(
        self, views: Views | None = None, keep: Callable[[Any], Any] = lambda listed: listed
    ) -> Callable[[Sequence[int]], Samples]:
        """Return what gives the samples at some positions, with the attributes as they are now."""
        self._holdout.note_reading()
        views, targets, target_transform = (
            views or self._views,
            self._targets,
            self.target_transform,
        )
        if targets is not None:
            self._check_length(targets := keep(targets))

        def samples_at(indices: Sequence[int]) -> Samples:
            positions, count = np.array(indices, np.int64), self._samples_count
            if not 0 <= positions.min() <= positions.max() < count:
                positions = np.array([position_of(index, count) for index in indices])
            labels: Any = None
            if targets is not None:
                labels = [_as_label(targets[position]) for position in positions.tolist()]
                if views.each[0].fetcher.plan.recipe.one_hot:
                    labels = _one_hot(labels, len(self.class_names))
                    if views.each[0].destination.framework == "torch":
                        labels = as_tensor(labels)
            return Samples(
                self._replicas, views, positions, labels, target_transform, self._log_det
            )

        return samples_at

    def _check_length(self, targets: Any) -> None:
        if not hasattr(targets, "__len__") or len(targets) != len(self):
            raise InvalidInput(
                f"targets must have a label for each of the {len(self)} samples. To keep only some "
                "samples, give indices= or classes="
            )


def _random_epoch(views: Views) -> int:
    """Draw from the global generator as torchvision does, and only if something is random."""
    plans = [view.fetcher.plan for view in views.each]
    if not any(plan.is_random or plan.draws_variants for plan in plans):
        return 0
    if views.each[0].destination.framework == "numpy":
        return int(np.random.randint(2**32, dtype=np.int64))
    import torch

    return int(torch.randint(2**32, (), device="cpu"))


def _as_label(target: Any) -> Any:
    """A class becomes an int, as in torchvision. A float stays as it is, and so keeps its dtype."""
    is_scalar = getattr(target, "ndim", 1) == 0
    return target.item() if is_scalar and isinstance(target.item(), int) else target


def _one_hot(labels: list[Any], classes: int) -> Any:
    if not all(isinstance(label, int) and -1 <= label < classes for label in labels):
        raise InvalidInput(
            f"with one_hot, each of targets must be a class from -1 to {classes - 1}"
        )
    return np.equal.outer(labels, np.arange(classes)).astype(np.int64)
