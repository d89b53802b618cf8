"""The way in: a service's address, and what can be asked of it."""

from __future__ import annotations

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from batchwell._finish.destination import Destination
from batchwell._net.connection import ConnectionSettings, checked_url
from batchwell._net.fetcher import BatchFetcher, dataset_path
from batchwell._net.replicas import Endpoints, Replicas
from batchwell._net.response import Response
from batchwell._protocol.descriptions import DatasetInfo, OperationInfo, Stats
from batchwell._protocol.parameters import refuse_unknown
from batchwell._protocol.plan import Plan
from batchwell._protocol.selection import Selection
from batchwell._select.sharding import Sharding
from batchwell._tensors import require_torch
from batchwell._transforms.division import Division
from batchwell.dataset import Dataset
from batchwell.errors import InvalidInput, NotFound, ProtocolError, TooLarge, explain
from batchwell.loader import Loader
from batchwell.options import DatasetOptions, LoaderOptions, SampleOptions
from batchwell.recipe import Recipe

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from batchwell.processor import Processor

Model = TypeVar("Model")

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """A batchwell service, at one URL or at a list of replicas.

    `url` defaults to $BATCHWELL_URL, where commas separate replicas, and `token` to
    $BATCHWELL_TOKEN. Faults are retried for `retry_for` seconds. A replica that is silent for
    `timeout` seconds counts as a fault. `verify` may name a file of trusted certificates.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        retry_for: float = 300,
        *,
        timeout: float = 30,
        verify: bool | str | os.PathLike[str] = True,
    ) -> None:
        url = url or os.environ.get("BATCHWELL_URL") or DEFAULT_URL
        urls = map(checked_url, url.split(",") if isinstance(url, str) else url)
        token = (token or os.environ.get("BATCHWELL_TOKEN", "")).strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInput("the token must be printable ASCII")
        if not (retry_for >= 0 and 0 < timeout < math.inf):
            raise InvalidInput(f"retry_for={retry_for} and timeout={timeout} must be seconds")
        settings = ConnectionSettings(
            token, timeout, verify if isinstance(verify, bool) else os.fspath(verify)
        )
        self._replicas = Replicas(Endpoints(tuple(dict.fromkeys(urls)), settings, retry_for))

    def __repr__(self) -> str:
        return f"Client({list(self._replicas.endpoints.urls)})"

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the idle connections. A pass under way has its own, which ends with it."""
        self._replicas.close()

    def datasets(self) -> list[dict[str, Any]]:
        """Describe every dataset that the service holds or can fetch."""
        return [info.model_dump() for info in self._get(list[DatasetInfo], "/datasets", {})]

    def stats(self, name: str, split: str = "train") -> dict[str, list[float]]:
        """Return each channel's `mean`, `std` and `image_std`, over pixels in [0,1]."""
        return self._get(Stats, dataset_path(name, "stats"), {"split": split}).model_dump()

    def loader(self, name: str, **options: Unpack[LoaderOptions]) -> Loader:
        """Return an iterable of batches, in place of a `DataLoader`."""
        _check_options(options, LoaderOptions)
        depth = options.get("prefetch", 4)
        if not isinstance(depth, int) or not 0 <= depth <= 1024:
            raise InvalidInput(f"prefetch={depth!r}: give a number of batches from 0 to 1024")
        distributed = options.get("distributed")
        if distributed is None:
            distributed = (options.get("split") or "train") == "train"
        sharding = Sharding(options.get("rank"), options.get("world_size"), distributed)
        selection = Selection.pick({**options, "rank": None, "world_size": None})
        fetcher = self._whole_fetcher(name, options, sharding.apply(selection))
        _warn_of_borrowed_ops(options, fetcher.plan)
        destination = Destination(
            fetcher.plan, options.get("framework", "torch"), options.get("device")
        )
        return Loader(self._replicas, fetcher, destination, sharding, depth)

    def dataset(self, name: str, **options: Unpack[DatasetOptions]) -> Dataset:
        """Return a map-style dataset, in place of torchvision's. It never shards or shuffles."""
        _check_options(options, DatasetOptions)
        selection, local = Selection.pick({**options, "batch_size": 1}), None
        if options.get("transform") is None:
            fetcher = self._fetcher(name, options, selection)
        else:
            plan = partial(self._fetcher, name, selection=selection)
            fetcher, local = self._divide(name, options).longest(plan)
        _warn_of_borrowed_ops(options, fetcher.plan)
        destination = Destination(fetcher.plan, options.get("framework", "torch"))
        if local and local.image != "PIL" and destination.framework != "torch":
            raise InvalidInput("steps of the transform run here on tensors: give framework='torch'")
        return Dataset(self._replicas, fetcher, destination, options.get("log_det", False), local)

    def processor(self, name: str, **options: Unpack[SampleOptions]) -> Processor:
        """Return a recipe, resolved for a dataset, as a torch module that needs no service."""
        _check_options(options, SampleOptions)
        selection = Selection.pick({**options, "batch_size": 1})
        try:
            recipe = self._whole_fetcher(name, options, selection).plan.recipe
        except InvalidInput:
            if any(options.get(each) for each in ("ops", "size", "transform")):
                raise
            # Images of mixed sizes have no plan without ops, but their values have a recipe.
            cropped = self._fetcher(name, {**options, "ops": "CenterCrop(1)"}, selection)
            recipe = cropped.plan.recipe.override(ops=None)
        require_torch("a processor")
        from batchwell.processor import Processor

        return Processor(recipe)

    def _divide(self, name: str, options: Mapping[str, Any]) -> Division:
        # Unlike the dataset's description, its statistics wait for a download and take a version.
        query = {
            "split": options.get("split") or "train",
            "fingerprint": options.get("fingerprint"),
        }
        if query["split"] == "holdout" and options.get("holdout"):
            query["split"] = "train"
        query = {key: value for key, value in query.items() if value}
        channels = len(self._get(Stats, dataset_path(name, "stats"), query).mean)
        try:
            operations = self._get(dict[str, OperationInfo], "/ops", {})
        except NotFound:
            raise InvalidInput("transform needs a service of version 0.2 or later") from None
        return Division(options, operations, channels)

    def _whole_fetcher(
        self, name: str, options: Mapping[str, Any], selection: Selection
    ) -> BatchFetcher:
        if options.get("transform") is None:
            return self._fetcher(name, options, selection)
        return self._divide(name, options).whole(partial(self._fetcher, name, selection=selection))

    def _fetcher(self, name: str, options: Mapping[str, Any], selection: Selection) -> BatchFetcher:
        wire = options.get("wire") or "auto"
        query = {**_recipe_query(options), **selection.changed()}
        if options.get("fingerprint"):
            query["fingerprint"] = options["fingerprint"]
        path, as_pixels = dataset_path(name, "plan"), {**query, "wire": "pixels"}
        if wire == "ragged":
            return BatchFetcher(self._get(Plan, path, {**query, "wire": wire}), "ragged")
        try:
            plan = self._get(Plan, path, as_pixels if wire == "pixels" else query)
        except TooLarge:
            if wire != "auto":
                raise
            with suppress(InvalidInput):  # it may fit as pixels
                if not (plan := self._get(Plan, path, as_pixels)).recipe.has_unknown_fields:
                    return BatchFetcher(plan, "pixels")
            raise
        if plan.recipe.has_unknown_fields:  # only the service can finish what those fields ask for
            return BatchFetcher(plan, "values")
        compact = wire == "auto" and plan.tables is not None and plan.recipe.dtype != "uint8"
        return BatchFetcher(plan, "pixels" if wire == "pixels" or compact else "values")

    def _get(self, model: type[Model], path: str, query: Mapping[str, Any]) -> Model:
        def read(response: Response) -> Model:
            try:
                return TypeAdapter(model).validate_json(response.read())
            except ValidationError as error:
                raise ProtocolError(f"the answer is not batchwell's: {explain(error)}") from None

        return self._replicas.fetch(path, query, read)


def _check_options(options: Mapping[str, Any], known: type) -> None:
    refuse_unknown(options, known.__annotations__)
    if (wire := options.get("wire") or "auto") not in ("auto", "values", "pixels"):
        raise InvalidInput(f"wire={wire!r}: use 'auto', 'values' or 'pixels'")


def _recipe_query(options: Mapping[str, Any]) -> dict[str, Any]:
    base, fields = options.get("recipe") or "plain", Recipe.among(options)
    if isinstance(base, Recipe):
        return base.override(**fields).changed()
    if not isinstance(base, str):
        raise InvalidInput(f"recipe={base!r}: give a preset's name, or a batchwell.Recipe")
    return {"recipe": base, **fields}  # only the service knows what a preset's fields are


def _warn_of_borrowed_ops(options: Mapping[str, Any], plan: Plan) -> None:
    """`recipe=train_loader.recipe` is a habit for test sets, and `augment` does not stop `ops`."""
    borrowed = isinstance(options.get("recipe"), Recipe) and "ops" not in options
    if borrowed and plan.random_ops and not plan.selection.augment:
        warnings.warn(
            f"the recipe's ops are random, and run although augment is false: {plan.recipe.ops}. "
            "Give other ops, or ops=None, beside the recipe; or augment=True to keep them",
            stacklevel=3,
        )
