"""Routes that run a recipe backwards."""

import safetensors.numpy
from fastapi import APIRouter, Request, Response
from torch import Tensor

from batchwell._core.processor import Processor
from batchwell._core.protocol.axes import Axes, channels_last
from batchwell._core.protocol.selection import Selection
from batchwell._core.recipe import Recipe
from batchwell._core.schema import IMAGE
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.api.admission.limits import check_response, checked_grid_pixels
from batchwell_service.api.admission.uploads import read_body
from batchwell_service.api.query import Options, PostprocessOptions, Query, takes_lists
from batchwell_service.api.routes.batches import OCTETS
from batchwell_service.api.service import Service, admitted, recipe_for
from batchwell_service.engine.backends.backend import Backend
from batchwell_service.engine.backends.lookup_tables import checked_tables
from batchwell_service.pictures.encoding import Grid, as_npz, as_zip
from batchwell_service.pictures.inverse import invert
from batchwell_service.pictures.posted import read_samples
from batchwell_service.pictures.preview import preview_png
from batchwell_service.settings import Settings

router = APIRouter(tags=["pictures"])

_PREVIEW = Query("recipe", Recipe, Selection, Grid, "fingerprint", "hashes", "columns")
_POSTPROCESS = Query(PostprocessOptions, "recipe", Recipe, Grid, "axes", "fingerprint")
_MEDIA_TYPES = {"png": "image/png", "npz": OCTETS, "zip": "application/zip", "safetensors": OCTETS}
_WORKING_COPIES = 4  # of a picture: the levels, the sheet, Pillow's copy and the file
_MAX_ZIP_IMAGES = 100_000  # each costs a call to the PNG encoder, however small it is
_ZIP_BYTES_PER_IMAGE = 200  # the headers of a PNG and of a zip member


@takes_lists(
    router, "/datasets/{name}/preview", _PREVIEW.documented("image/png"), response_class=Response
)
async def preview(name: str, request: Request) -> Response:
    """A batch through the inverse of its recipe, as a PNG grid."""
    service, given = Service.of(request), _PREVIEW.read(request)
    grid = Grid.pick(given)
    job = await service.job(request, name, {"columns": IMAGE, **given})
    if not job.image:
        raise InvalidInput(f"columns={given['columns']!r:.80} has no images to show: name some")
    count = job.sampler.count(step := job.selection.step)
    _, *sides = job.image.finish_in(job.sampler.bucket(step)).image_shape
    pixels = checked_grid_pixels(grid, count, sides[0], sides[1], service.settings)
    nbytes = job.frame_bytes(step) + job.scratch_bytes() + _WORKING_COPIES * 3 * pixels
    await admitted(request).lease.reserve(nbytes, for_pictures=True)
    png = await admitted(request).work.start(preview_png, service.engine, job, grid)
    headers = {"Batchwell-Backend": service.engine.backend.name}
    return Response(png, media_type="image/png", headers=headers)


@router.post(
    "/postprocess",
    response_class=Response,
    **_POSTPROCESS.documented(*_MEDIA_TYPES.values()),
)
async def postprocess(request: Request) -> Response:
    """Samples, as a .npy file or as the tensor `images` of a safetensors document, inverted."""
    service, given = Service.of(request), _POSTPROCESS.read(request)
    if "dataset" not in given:
        raise InvalidInput("dataset is missing: add ?dataset=NAME, so that the recipe can resolve")
    options, grid = PostprocessOptions.pick(given), Grid.pick(given)
    axes, dataset = Options.pick(given).axes, await service.dataset(options.dataset, given)
    if not dataset.manifest.entries(IMAGE):
        raise InvalidInput(f"dataset={dataset.name} has no column {IMAGE} to resolve a recipe for")
    recipe = await service.check(recipe_for, dataset, given)
    await service.check(checked_tables, recipe, len(recipe.mean or [0]))
    body = await read_body(request, admitted(request).lease, service.settings)
    samples = await service.check(read_samples, body, service.settings.max_side, axes)
    del body
    nbytes = _checked_response_bytes(samples[: options.first], options, grid, service.settings)
    await admitted(request).lease.reserve(_WORKING_COPIES * nbytes, for_pictures=True)
    return await admitted(request).work.start(
        _respond, service.engine.backend, samples, recipe, options, grid, axes
    )


def _checked_response_bytes(
    samples: Tensor, options: PostprocessOptions, grid: Grid, settings: Settings
) -> int:
    count, _, height, width = samples.shape
    nbytes = samples.numel() * (4 if options.format == "safetensors" else 1)
    if options.format == "png":
        nbytes = 3 * checked_grid_pixels(grid, count, height, width, settings)
    elif options.format == "zip":
        nbytes += count * _ZIP_BYTES_PER_IMAGE
        if count > _MAX_ZIP_IMAGES:
            raise TooLarge(f"format=zip takes {_MAX_ZIP_IMAGES:,} samples: send {count:,} in parts")
    check_response(nbytes, settings, f"format={options.format}", "send the samples in parts")
    return nbytes


def _respond(
    backend: Backend,
    samples: Tensor,
    recipe: Recipe,
    options: PostprocessOptions,
    grid: Grid,
    axes: Axes,
) -> Response:
    floats = options.format == "safetensors"
    inverted = backend.with_memory(
        lambda: invert(
            samples, Processor(recipe), backend.name, floats, options.clamp, options.first
        )
    )
    images = inverted.images.numpy()
    if floats:
        content = safetensors.numpy.save(
            {"images": channels_last(images) if axes == "NHWC" else images}
        )
    else:
        content = {"png": grid.png, "npz": as_npz, "zip": as_zip}[options.format](images)
    headers = {
        "Batchwell-Backend": backend.name,
        "Batchwell-Clipped": str(inverted.clipped),
        "Batchwell-Nan": str(inverted.nan),
        "Batchwell-Samples": str(len(samples)),
    }
    if inverted.low <= inverted.high:
        headers["Batchwell-Range"] = f"{inverted.low!r},{inverted.high!r}"
    return Response(content, media_type=_MEDIA_TYPES[options.format], headers=headers)
