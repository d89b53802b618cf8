"""Routes that run a recipe backwards."""

import safetensors.numpy
from fastapi import APIRouter, Request, Response
from torch import Tensor

from batchwell.errors import InvalidInput, TooLarge
from batchwell.plan import Selection
from batchwell.processor import Processor
from batchwell.recipe import Recipe
from batchwell_service.api.batches import OCTETS
from batchwell_service.api.budget import Lease
from batchwell_service.api.limits import check_response, checked_batch_bytes, checked_grid_pixels
from batchwell_service.api.query import BINARY, LaidOut, Posted, Preset, Query, Versioned
from batchwell_service.api.service import Service, recipe_for
from batchwell_service.api.uploads import read_body
from batchwell_service.engine.backend import Backend
from batchwell_service.engine.pictures import Grid, as_npz, as_zip
from batchwell_service.engine.preview import preview as draw_preview
from batchwell_service.engine.samples import invert, read_samples
from batchwell_service.engine.values import checked_lookup
from batchwell_service.settings import Settings

router = APIRouter(tags=["pictures"])

_PREVIEW = Query(Preset, Recipe, Selection, LaidOut, Versioned)
_POSTPROCESS = Query(Posted, Preset, Recipe, LaidOut, Versioned)
_MEDIA_TYPES = {"png": "image/png", "npz": OCTETS, "zip": "application/zip", "safetensors": OCTETS}
_BODY = {"required": True, "content": {OCTETS: {"schema": BINARY}}}
_WORKING_COPIES = 4  # of a picture: the levels, the sheet, Pillow's copy and the file
_MAX_ZIP_IMAGES = 100_000  # each costs a call to the PNG encoder, however small it is
_ZIP_BYTES_PER_IMAGE = 200  # the headers of a PNG and of a zip member


@router.get("/datasets/{name}/preview", response_class=Response, **_PREVIEW.documented("image/png"))
async def preview(name: str, request: Request) -> Response:
    """A batch through the inverse of its recipe, as a PNG grid."""
    service, given = Service.of(request), _PREVIEW.read(request)
    grid = Grid(**LaidOut.pick(given).model_dump())
    job = await service.job(name, given)
    nbytes, count = checked_batch_bytes(job, service.settings), job.count(job.selection.step)
    nbytes += (
        _WORKING_COPIES
        * 3
        * checked_grid_pixels(grid, count, *job.image_shape[1:], service.settings)
    )
    await Lease.of(request).reserve(nbytes, for_pictures=True)
    png = await service.draw(draw_preview, service.engine, job, grid)
    headers = {"Batchwell-Backend": service.engine.backend.name}
    return Response(png, media_type="image/png", headers=headers)


@router.post(
    "/postprocess",
    response_class=Response,
    **_POSTPROCESS.documented(*_MEDIA_TYPES.values(), requestBody=_BODY),
)
async def postprocess(request: Request) -> Response:
    """Samples, as a .npy file or as the tensor `images` of a safetensors document, inverted."""
    service, given = Service.of(request), _POSTPROCESS.read(request)
    if "dataset" not in given:
        raise InvalidInput("dataset is missing: add ?dataset=NAME, so that the recipe can resolve")
    posted, grid = Posted.pick(given), Grid(**LaidOut.pick(given).model_dump())
    dataset = await service.dataset(posted.dataset, given)
    recipe = recipe_for(dataset, given)
    await service.draw(checked_lookup, recipe, dataset.manifest.image_shape[0])
    body = await read_body(request, service.settings)
    samples = await service.draw(read_samples, body, service.settings.max_side)
    del body
    nbytes = _checked_response_bytes(samples, posted, grid, service.settings)
    await Lease.of(request).reserve(_WORKING_COPIES * nbytes, for_pictures=True)
    return await service.draw(_respond, service.engine.backend, samples, recipe, posted, grid)


def _checked_response_bytes(samples: Tensor, posted: Posted, grid: Grid, settings: Settings) -> int:
    count, _, height, width = samples.shape
    nbytes = samples.numel() * (4 if posted.format == "safetensors" else 1)
    if posted.format == "png":
        nbytes = 3 * checked_grid_pixels(grid, count, height, width, settings)
    elif posted.format == "zip":
        nbytes += count * _ZIP_BYTES_PER_IMAGE
        if count > _MAX_ZIP_IMAGES:
            raise TooLarge(f"format=zip takes {_MAX_ZIP_IMAGES:,} samples: send {count:,} in parts")
    check_response(nbytes, settings, f"format={posted.format}", "send the samples in parts")
    return nbytes


def _respond(
    backend: Backend, samples: Tensor, recipe: Recipe, posted: Posted, grid: Grid
) -> Response:
    floats = posted.format == "safetensors"
    inverted = backend.with_memory(
        lambda: invert(samples, Processor(recipe), backend.name, floats, posted.clamp)
    )
    images = inverted.images.numpy()
    if floats:
        content = safetensors.numpy.save({"images": images})
    else:
        content = {"png": grid.png, "npz": as_npz, "zip": as_zip}[posted.format](images)
    headers = {
        "Batchwell-Backend": backend.name,
        "Batchwell-Clipped": str(inverted.clipped),
        "Batchwell-Nan": str(inverted.nan),
    }
    return Response(content, media_type=_MEDIA_TYPES[posted.format], headers=headers)
