"""Asks the service what a loader's or a dataset's options come to."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from batchwell._core.messages import explain
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.descriptions import OperationInfo, Stats
from batchwell._core.protocol.lists import pack_lists
from batchwell._core.protocol.plan import Plan, spell_hashes
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.views import MAX_VIEWS
from batchwell._core.recipe import Recipe
from batchwell._core.values.cpu import has_kernels
from batchwell._delivery.cpu import can_finish
from batchwell._delivery.destination import Destination
from batchwell._http.fetcher import BatchFetcher, dataset_path
from batchwell._http.replicas import Replicas
from batchwell._http.response import Response
from batchwell._planning.columns import (
    checked_columns,
    refuse_overruled_crop,
    refuse_unpaired_steps,
)
from batchwell._planning.randomness import refuse_equal_views, refuse_unwanted_randomness
from batchwell._planning.transforms.division import Division
from batchwell._planning.transforms.edits import TransformWatch
from batchwell._planning.transforms.local import LocalSteps
from batchwell._planning.transforms.own_values import with_own_values
from batchwell._planning.transforms.steps import flatten, no_steps
from batchwell._planning.views import View, Views
from batchwell.errors import InvalidInput, ProtocolError, TooLarge

Model = TypeVar("Model")
Options = Mapping[str, Any]

_LIST_NOT_YET_HASHED = "0" * 64
_NOT_KEPT = ("indices", "weights", "target_transform")


def get_json(
    replicas: Replicas, model: type[Model], path: str, query: Options, body: bytes | None = None
) -> Model:
    def read(response: Response) -> Model:
        try:
            return TypeAdapter(model).validate_json(response.read())
        except ValidationError as error:
            raise ProtocolError(f"the answer is not batchwell's: {explain(error)}") from None

    return replicas.fetch(path, query, read, body)


def selection_of(options: Options) -> Selection:
    """Check the options that select. Only the service hashes a list, so a stand-in marks each."""
    listed = [name for name in ("indices", "weights") if options.get(name) is not None]
    listed = [name for name in listed if name != "weights" or not isinstance(options[name], str)]
    others = {name: value for name, value in options.items() if name not in listed}
    return Selection.pick({**others, **{f"{name}_hash": _LIST_NOT_YET_HASHED for name in listed}})


def has_views(options: Options) -> bool:
    return options.get("views") is not None or isinstance(options.get("transform"), list | tuple)


class Planner:
    """Plans each view of one selection of one dataset."""

    _first: Plan | None = None

    def __init__(
        self, replicas: Replicas, name: str, options: Options, selection: Selection
    ) -> None:
        self.replicas, self._name = replicas, name
        self._lists, self._columns = pack_lists(options), checked_columns(options.get("columns"))
        self._pins = _pins_in(options)
        self._split = selection.stored_split
        # A dataset keeps its planner, and is pickled for workers.
        self.options = {key: value for key, value in options.items() if key not in _NOT_KEPT}
        fields = selection.changed().items()
        self._selection = {key: value for key, value in fields if value != _LIST_NOT_YET_HASHED}

    @property
    def transform(self) -> Any:
        given = self.options.get("transform")
        return None if given is no_steps else given

    @property
    def axes(self) -> Axes:
        return self.options.get("axes") or "NCHW"

    def with_recipe(self, options: Options) -> "Planner":
        """Return one for the same samples, with the recipe or transform among these options."""
        planner, replaced = copy(self), {"recipe", "transform", *Recipe.model_fields}
        planner.options = {
            **{name: value for name, value in self.options.items() if name not in replaced},
            **{name: value for name, value in options.items() if name in replaced},
        }
        return planner

    def loader_views(self) -> Views:
        """Plan each view, with any steps of its transform that are left to the workers."""
        return self._checked(list(map(self._loader_view, self._views())))

    def is_outdated(self, views: Views) -> bool:
        """Whether the transform, or the list of them, was edited since it gave these views."""
        if isinstance(transforms := self.transform, list):
            planned = [view.watch and view.watch.transform for view in views.each]
            if transforms != planned:
                return True
        return any(view.watch and view.watch.is_edited() for view in views.each)

    def dataset_views(self) -> Views:
        """Plan each view, with any steps of its transform that the service leaves over."""
        return self._checked(list(map(self._dataset_view, self._views())))

    def plan(self, options: Options) -> BatchFetcher:
        wire: Any = options.get("wire") or "auto"
        query = {**_recipe_query(options), **self._selection}
        if options.get("view"):
            query["view"] = options["view"]
        if self._columns:
            query["columns"] = self._columns
        fetcher = partial(BatchFetcher, lists=self._lists)
        if wire in ("ragged", "files"):
            return fetcher(self._ask(query, wire), wire)
        try:
            plan = self._ask(query, "pixels" if wire == "pixels" else None)
        except TooLarge:
            if wire != "auto":
                raise
            with suppress(InvalidInput):  # it may fit as pixels
                if can_finish(plan := self._ask(query, "pixels")):
                    return fetcher(plan, "pixels")
            raise
        if not plan.of_kind("image"):
            if options.get("transform") is not None or (
                has_views(self.options) and not plan.paired
            ):
                raise InvalidInput(
                    f"a transform and views act on images, and columns={list(plan.columns)} has "
                    "none: leave them out"
                )
            return fetcher(plan, "values")
        if wire == "pixels" and (plan.recipe.noisy or plan.erases_with_noise) and not has_kernels():
            raise InvalidInput(
                "wire='pixels' with noise needs numba: run `pip install '.[fast]'` in batchwell's "
                "folder, or use wire='values'"
            )
        wants_pixels = wire == "pixels" or (wire == "auto" and plan.recipe.dtype != "uint8")
        return fetcher(plan, "pixels" if wants_pixels and can_finish(plan) else "values")

    def whole(self, options: Options) -> BatchFetcher:
        if options.get("transform") is None:
            return self.plan(options)
        return self._divide(options).whole(self.plan)

    def _checked(self, views: list[View]) -> Views:
        for view in views:
            refuse_unpaired_steps(view)
            refuse_overruled_crop(self.options, view)
            refuse_unwanted_randomness(self.options, view, self.replicas)
        refuse_equal_views(self.options, views, self.replicas)
        return Views(views, has_views(self.options))

    def _loader_view(self, options: Options) -> View:
        try:
            return self._view(options, batched=True)
        except InvalidInput as error:
            if not isinstance(self.options.get("transform"), list | tuple):
                raise
            raise InvalidInput(
                f"view {options['view']}: {error}. A list of transforms gives a view for each; "
                "Compose joins steps"
            ) from None

    def _dataset_view(self, options: Options) -> View:
        view = self._view(options, batched=False)
        has_masks = view.local and view.local.steps and "mask" in view.local.kinds
        if (
            view.local
            and (view.local.image != "PIL" or has_masks)
            and view.destination.framework != "torch"
        ):
            raise InvalidInput("steps of the transform run here on tensors: give framework='torch'")
        return view

    def _view(self, options: Options, batched: bool) -> View:
        if options.get("transform") is None:
            fetcher, local = self.plan(options), None
        else:
            fetcher, local = self._divide(options).longest(self.plan, batched)
            if options.get("exact") and fetcher.wire == "pixels":
                steps = list(flatten(options["transform"]))
                served = steps[: len(steps) - len(local.steps if local else ())]
                fetcher.plan = with_own_values(fetcher.plan, served)
        if local:  # its steps expect the channels first
            kinds = tuple(fetcher.plan.columns[name].kind for name in fetcher.plan.paired)
            local = replace(local, channels_last=self.axes == "NHWC", kinds=kinds)
        destination = self._destination(fetcher, "NCHW" if local else self.axes)
        return View(fetcher, destination, local, _watch(options, local))

    def _destination(self, fetcher: BatchFetcher, axes: Axes) -> Destination:
        framework, device = self.options.get("framework", "torch"), self.options.get("device")
        # A GPU's noise differs from the CPU's in its last bits, so it has to be asked for.
        gpu_may_finish = bool(fetcher.plan.tables) or self.options.get("wire") == "pixels"
        return Destination(fetcher.plan, fetcher.wire, framework, device, axes, gpu_may_finish)

    def _ask(self, query: Options, wire: str | None) -> Plan:
        query = {**query, **_given({"wire": wire}), **self._pins}
        if first := self._first:  # a fingerprint alone means its oldest version's class names
            query |= _given({"classes": first.selection.classes})
            query["class_count"] = len(first.class_names)
        plan = get_json(self.replicas, Plan, dataset_path(self._name, "plan"), query, self._lists)
        if first:
            return plan.model_copy(update={"class_names": first.class_names})
        self._first, self._pins = plan, plan.pins()  # all views are of one version
        return plan

    def _views(self) -> list[Options]:
        options = self.options
        if not has_views(options):
            return [options]
        transforms, count = options.get("transform"), options.get("views")
        if options.get("view"):
            raise InvalidInput("view excludes views, and a list of transforms: give only one")
        if isinstance(transforms, list | tuple):
            if count not in (None, len(transforms)):
                raise InvalidInput(
                    f"views={count!r}, and transform has {len(transforms)}: give one"
                )
            count = len(transforms)
        if isinstance(count, bool) or not (
            isinstance(count, Integral) and 1 <= int(count) <= MAX_VIEWS
        ):
            raise InvalidInput(f"views={count!r}: give from 1 to {MAX_VIEWS}")
        if not isinstance(transforms, list | tuple):
            transforms = [transforms] * int(count)
        return [
            {**options, "transform": each, "view": view} for view, each in enumerate(transforms)
        ]

    def _divide(self, options: Options) -> Division:
        # Unlike the dataset's description, its statistics wait for a download and take a version.
        query = {**_given({"split": self._split, "columns": self._columns}), **self._pins}
        stats = get_json(self.replicas, Stats, dataset_path(self._name, "stats"), query)
        operations = get_json(self.replicas, dict[str, OperationInfo], "/ops", {})
        return Division(options, operations, channels=len(stats.mean))


def _pins_in(options: Options) -> Options:
    if not isinstance(hashes := options.get("hashes") or {}, Mapping):
        raise InvalidInput(f"hashes={hashes!r:.80}: give a loader's or a saved state's hashes")
    return _given({"fingerprint": options.get("fingerprint"), "hashes": spell_hashes(hashes)})


def _watch(options: Options, local: LocalSteps | None) -> TransformWatch | None:
    transform = options.get("transform")
    return None if transform is None else TransformWatch(transform, local)


def _given(query: Options) -> Options:
    return {name: value for name, value in query.items() if value}


def _recipe_query(options: Mapping[str, Any]) -> dict[str, Any]:
    base, fields = options.get("recipe") or "plain", Recipe.among(options)
    if isinstance(base, Recipe):
        return base.override(**fields).changed()
    if not isinstance(base, str):
        raise InvalidInput(f"recipe={base!r}: give a preset's name, or a batchwell.Recipe")
    return {"recipe": base, **fields}  # only the service knows what a preset's fields are
