"""Asks the service what a loader's or a dataset's options come to."""

import warnings
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from numbers import Integral
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from batchwell._net.fetcher import BatchFetcher, dataset_path
from batchwell._net.replicas import Replicas
from batchwell._net.response import Response
from batchwell._protocol.descriptions import OperationInfo, Stats
from batchwell._protocol.lists import pack_lists
from batchwell._protocol.plan import Plan
from batchwell._protocol.selection import Selection
from batchwell._transforms.division import Division
from batchwell._transforms.local import LocalSteps
from batchwell.errors import InvalidInput, NotFound, ProtocolError, TooLarge, explain
from batchwell.recipe import Recipe

Model = TypeVar("Model")
Options = Mapping[str, Any]

_MAX_VIEWS = 32  # each is a stream of its own
_LIST_NOT_YET_HASHED = "0" * 64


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

    def __init__(
        self, replicas: Replicas, name: str, options: Options, selection: Selection
    ) -> None:
        self._replicas, self._name, self._options = replicas, name, options
        self._lists, self._fingerprint = pack_lists(options), options.get("fingerprint")
        fields = selection.changed().items()
        self._selection = {key: value for key, value in fields if value != _LIST_NOT_YET_HASHED}

    def whole(self) -> list[BatchFetcher]:
        """Return a fetcher for each view, whose transform the service must run in full."""
        fetchers = [self._whole(view) for view in self._views()]
        fixed = [each.plan.recipe for each in fetchers if not each.plan.is_random]
        if len(set(fixed)) < len(fixed):
            warnings.warn(
                "these views are equal, since nothing in them is random. Give augmentation or "
                "noise, and outside train also augment=True",
                stacklevel=3,
            )
        return fetchers

    def divided(self) -> list[tuple[BatchFetcher, LocalSteps | None]]:
        """Return a fetcher for each view, and the steps of its transform that are left over."""
        return [
            (self.plan(view), None)
            if view.get("transform") is None
            else self._divide(view).longest(self.plan)
            for view in self._views()
        ]

    def plan(self, options: Options) -> BatchFetcher:
        wire = options.get("wire") or "auto"
        query = {**_recipe_query(options), **self._selection}
        if options.get("view"):
            query["view"] = options["view"]
        fetcher = partial(BatchFetcher, lists=self._lists)
        if wire == "ragged":
            return fetcher(self._ask(query, "ragged"), "ragged")
        try:
            plan = self._ask(query, "pixels" if wire == "pixels" else None)
        except TooLarge:
            if wire != "auto":
                raise
            with suppress(InvalidInput):  # it may fit as pixels
                if not (plan := self._ask(query, "pixels")).recipe.has_unknown_fields:
                    return fetcher(plan, "pixels")
            raise
        if plan.recipe.has_unknown_fields:  # only the service can finish what those fields ask for
            return fetcher(plan, "values")
        compact = wire == "auto" and plan.tables is not None and plan.recipe.dtype != "uint8"
        return fetcher(plan, "pixels" if wire == "pixels" or compact else "values")

    def _whole(self, view: Options) -> BatchFetcher:
        if view.get("transform") is None:
            return self.plan(view)
        try:
            return self._divide(view).whole(self.plan)
        except InvalidInput as error:
            if not isinstance(self._options["transform"], list | tuple):
                raise
            raise InvalidInput(
                f"view {view['view']}: {error}. A list of transforms gives a view for each; "
                "Compose joins steps"
            ) from None

    def _ask(self, query: Options, wire: str | None) -> Plan:
        query = {**query, **_given({"wire": wire, "fingerprint": self._fingerprint})}
        plan = get_json(self._replicas, Plan, dataset_path(self._name, "plan"), query, self._lists)
        self._fingerprint = plan.fingerprint  # so that all views are of one version
        return plan

    def _views(self) -> list[Options]:
        options = self._options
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
            isinstance(count, Integral) and 1 <= int(count) <= _MAX_VIEWS
        ):
            raise InvalidInput(f"views={count!r}: give from 1 to {_MAX_VIEWS}")
        if not isinstance(transforms, list | tuple):
            transforms = [transforms] * int(count)
        return [
            {**options, "transform": each, "view": view} for view, each in enumerate(transforms)
        ]

    def _divide(self, options: Options) -> Division:
        # Unlike the dataset's description, its statistics wait for a download and take a version.
        split = options.get("split") or "train"
        split = "train" if split == "holdout" and options.get("holdout") else split
        query = _given({"split": split, "fingerprint": self._fingerprint})
        stats = get_json(self._replicas, Stats, dataset_path(self._name, "stats"), query)
        try:
            operations = get_json(self._replicas, dict[str, OperationInfo], "/ops", {})
        except NotFound:
            raise InvalidInput("transform needs a service of version 0.2 or later") from None
        return Division(options, operations, channels=len(stats.mean))


def _given(query: Options) -> Options:
    return {name: value for name, value in query.items() if value}


def _recipe_query(options: Mapping[str, Any]) -> dict[str, Any]:
    base, fields = options.get("recipe") or "plain", Recipe.among(options)
    if isinstance(base, Recipe):
        return base.override(**fields).changed()
    if not isinstance(base, str):
        raise InvalidInput(f"recipe={base!r}: give a preset's name, or a batchwell.Recipe")
    return {"recipe": base, **fields}  # only the service knows what a preset's fields are
