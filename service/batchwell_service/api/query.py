"""Query strings, read and documented from the same models that the client uses."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any, Literal, TypeVar

from fastapi import APIRouter, Request
from pydantic import Field

from batchwell._core.parameters import CommaList, Parameters, refuse_unknown
from batchwell._core.protocol.axes import Axes
from batchwell._core.protocol.plan import Wire
from batchwell._core.protocol.selection import Selection
from batchwell._core.protocol.views import read_views
from batchwell._core.recipe import Recipe
from batchwell._core.schema import DEFAULT_COLUMNS
from batchwell.errors import InvalidInput
from batchwell_service.api.errors import ERROR_RESPONSES
from batchwell_service.store.columns.classes import MAX_CLASSES

Route = TypeVar("Route", bound=Callable[..., Any])


class Options(Parameters):
    """The parameters beside a recipe's and a selection's. A route names those that it takes."""

    recipe: str = "plain"
    """The preset that the recipe's fields are laid over. See /recipes."""
    columns: CommaList[str] = DEFAULT_COLUMNS
    """The columns to serve. Each is a tensor under its name, but for images and labels."""
    wire: Wire = "values"
    """pixels sends augmented uint8 levels, for the client to make the values from.
    ragged sends levels of any shapes, and files the kept files."""
    views: str | None = None
    """A JSON list, for several views in one batch. Each is an object with its own recipe, fields
    and wire, or the place of an equal one before it. Their numbers count up from view."""
    axes: Axes = "NCHW"
    """NHWC has the channels last. The plan's image_shape stays C,H,W."""
    fingerprint: str | None = Field(default=None, pattern="^[0-9a-f]{64}$")
    """Serve the oldest version that has this fingerprint and the columns, or answer 409."""
    hashes: CommaList[Annotated[str, Field(pattern="^[^:,]+:[0-9a-f]{16}$")]] | None = None
    """With fingerprint, COLUMN:HASH for each of a plan's hashes. They pin the other columns."""
    class_count: int | None = Field(default=None, ge=0, le=MAX_CLASSES)
    """With one_hot, the width of a label. The default is the dataset's number of classes."""
    mapped: CommaList[Annotated[str, Field(pattern="^[0-9a-f]{16}$")]] | None = None
    """Stamps of a plan's local_files. Such a column comes as the numbers of its rows, NAME.rows."""
    count: int = Field(default=16, ge=1)
    """Send up to this many batches."""


def given_by_view(given: dict[str, str]) -> list[dict[str, str]]:
    """Return a request's parameters for each of its views, with that view's laid over them."""
    if given.get("views", "none") == "none":
        return [given]
    views = read_views(given["views"])
    for view in views:
        refuse_unknown(view, ["recipe", *Recipe.model_fields, "wire"])
    return [given | view for view in views]


class SplitOption(Parameters):
    """Names a split."""

    split: str = "train"
    """A stored split."""


class PostprocessOptions(Parameters):
    """What /postprocess makes, and for which dataset."""

    dataset: str
    """The dataset that the recipe is resolved for."""
    format: Literal["png", "npz", "zip", "safetensors"] = "png"
    """A grid, uint8 NHWC as arr_0, one PNG each, or the floats x."""
    clamp: bool = True
    """With format=safetensors, clamp x to [0,1]."""
    first: int | None = Field(default=None, ge=1)
    """Return only this many samples. The headers still count all of them."""


class Query:
    """The parameters that a route takes.

    FastAPI's own query models cannot be combined, fill in defaults that a preset must be able to
    tell from given values, and keep the last of a repeated parameter without a word.
    """

    def __init__(self, *taken: type[Parameters] | str) -> None:
        """Each is a whole group, or the name of one of the `Options` or of a selection."""
        self._groups: dict[str, type[Parameters]] = {}  # by the parameter's name
        for each in taken:
            if isinstance(each, str):
                self._groups[each] = Options if each in Options.model_fields else Selection
            else:
                self._groups |= dict.fromkeys(each.model_fields, each)

    def read(self, request: Request) -> dict[str, str]:
        given: dict[str, str] = {}
        for name, value in request.query_params.multi_items():
            if given.setdefault(name, value) != value:
                raise InvalidInput(
                    f"{name:.80} is given as both {given[name]!r:.80} and {value!r:.80}: "
                    "give it once, and separate a list with commas"
                )
        refuse_unknown(given, self._groups)
        return given

    def documented(self, *media_types: str) -> dict[str, Any]:
        """Return the arguments of a route's decorator that describe it in OpenAPI."""
        parameters = [_described(group)[name] for name, group in self._groups.items()]
        responses = dict(ERROR_RESPONSES)
        if media_types:
            responses[200] = {"content": {kind: {"schema": BINARY} for kind in media_types}}
        return {"openapi_extra": {"parameters": parameters}, "responses": responses}


BINARY = {"type": "string", "format": "binary"}


@cache
def _described(group: type[Parameters]) -> dict[str, dict[str, Any]]:
    model, parameters = group.model_json_schema(), {}
    for name, schema in model["properties"].items():
        if "anyOf" in schema:  # a URL has no null: an optional parameter is left out
            schema = {"description": schema["description"], **schema["anyOf"][0]}
        parameters[name] = {
            "name": name,
            "in": "query",
            "required": name in model.get("required", ()),
            "description": schema.pop("description"),
            "explode": False,
            "schema": schema,
        }
    return parameters


def takes_lists(
    router: APIRouter, path: str, documented: dict[str, Any], **options: Any
) -> Callable[[Route], Route]:
    """Register a route for GET, and for POST with lists as its body."""
    body = {
        "required": True,
        "description": "safetensors with `indices`, `order` (int64) or `weights` (float64)",
        "content": {"application/octet-stream": {"schema": BINARY}},
    }
    posted = {**documented, "openapi_extra": {**documented["openapi_extra"], "requestBody": body}}

    def register(route: Route) -> Route:
        router.get(path, **documented, **options)(route)
        router.post(path, **posted, **options)(route)
        return route

    return register
