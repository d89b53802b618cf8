"""Routes that describe: datasets, statistics, presets and operations."""

from fastapi import APIRouter, Request

from batchwell._core.protocol.descriptions import DatasetInfo, OperationInfo, Stats
from batchwell._core.recipe import Recipe
from batchwell.errors import InvalidInput
from batchwell_service.api.query import Options, Query, SplitOption
from batchwell_service.api.service import Service
from batchwell_service.engine.ops.registry import OPERATIONS, describe
from batchwell_service.engine.presets import PRESETS
from batchwell_service.engine.served_columns import first_image

router = APIRouter(tags=["datasets"])

_NOTHING = Query()
_STATS = Query(SplitOption, "columns", "fingerprint", "hashes")


@router.get("/datasets", **_NOTHING.documented())
def list_datasets(request: Request) -> list[DatasetInfo]:
    """Every dataset that is stored or in the catalogue."""
    _NOTHING.read(request)
    library = Service.of(request).library
    return [library.info(name) for name in library.names()]


@router.get("/datasets/{name}", **_NOTHING.documented())
def describe_dataset(name: str, request: Request) -> DatasetInfo:
    """One dataset. Asking does not start a download."""
    _NOTHING.read(request)
    return Service.of(request).library.info(name)


@router.get("/datasets/{name}/stats", **_STATS.documented())
async def stats(name: str, request: Request) -> Stats:
    """Each channel's mean, std and mean per-image std, over pixels in [0,1]."""
    given = _STATS.read(request)
    dataset = await Service.of(request).dataset(name, given)
    split, columns = dataset.split(SplitOption.pick(given).split), Options.pick(given).columns
    if not (image := first_image(dataset, split, columns)):
        raise InvalidInput(
            f"statistics and transforms are for images, and {', '.join(columns)} has none: "
            "leave the transform out. Masks alone take ops"
        )
    return split.stats(image)


@router.get("/recipes", **_NOTHING.documented())
async def recipes(request: Request) -> dict[str, Recipe]:
    """The presets, before they are fitted to a dataset. /plan gives the fitted one."""
    _NOTHING.read(request)
    return PRESETS


@router.get("/ops", response_model_exclude_unset=True, **_NOTHING.documented())
async def operations(request: Request) -> dict[str, OperationInfo]:
    """Every operation that `ops` may hold, with its arguments and their defaults."""
    _NOTHING.read(request)
    return {name: describe(name) for name in OPERATIONS}
