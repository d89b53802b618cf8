"""Routes that serve a selection under a recipe."""

from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from batchwell._protocol.descriptions import SampleDraws
from batchwell._protocol.plan import Plan
from batchwell._protocol.selection import Selection
from batchwell._protocol.wire import LENGTH_BYTES
from batchwell.errors import InvalidInput
from batchwell.recipe import Recipe
from batchwell_service.api.budget import Lease
from batchwell_service.api.frames import Frames
from batchwell_service.api.limits import check_response, checked_batch_bytes
from batchwell_service.api.old_clients import check_client_can_follow
from batchwell_service.api.query import (
    PresetOption,
    Query,
    StreamOptions,
    VersionOption,
    WireOption,
)
from batchwell_service.api.service import Service
from batchwell_service.engine.job import Job
from batchwell_service.engine.replay import describe_draws

router = APIRouter(tags=["batches"])

OCTETS = "application/octet-stream"
_BATCH = Query(PresetOption, Recipe, Selection, WireOption, VersionOption)
_STREAM = Query(PresetOption, Recipe, Selection, WireOption, VersionOption, StreamOptions)
_MAX_COUNT = 4096  # so that even the smallest batches return to the load balancer
_CALLS_BYTES = 256  # of JSON for a sample's resize, flip and shift
_OBJECT_OVERHEAD = 6  # how much larger Python's objects are than their JSON


@router.get("/datasets/{name}/plan", **_BATCH.documented())
async def plan(name: str, request: Request) -> Plan:
    """The request with everything resolved. It refuses what /batch would."""
    service = Service.of(request)
    job = await service.job(name, _BATCH.read(request))
    agent = request.headers.get("user-agent", "")
    check_client_can_follow(agent, job.finish.recipe, job.finish.wire)
    checked_batch_bytes(job, service.settings)
    return job.plan()


@router.get("/datasets/{name}/batch", response_class=Response, **_BATCH.documented(OCTETS))
async def batch(name: str, request: Request) -> Response:
    """One safetensors document: images, labels, indices, mask and log_det."""
    service, given = Service.of(request), _BATCH.read(request)
    job = await service.job(name, given)
    step, nbytes = job.selection.step, checked_batch_bytes(job, service.settings)
    sample_bytes = await service.sample_bytes(job, range(step, step + 1))
    await Lease.of(request).reserve(nbytes + job.scratch_bytes(1, sample_bytes))
    (document,) = await service.render(job, [step])
    return Response(document.data, media_type=OCTETS, headers=_headers(service, job, given, step))


@router.get("/datasets/{name}/stream", response_class=Response, **_STREAM.documented(OCTETS))
async def stream(name: str, request: Request) -> Response:
    """Batches from step on, each after its length as 8 little-endian bytes."""
    service, given = Service.of(request), _STREAM.read(request)
    count = StreamOptions.pick(given).count
    job = await service.job(name, given)
    if job.selection.positions:
        raise InvalidInput("positions makes a single batch: ask /batch for it")
    if job.finish.wire == "ragged":
        raise InvalidInput("wire=ragged makes batches of unequal sizes: ask /batch for each")
    frame_bytes = checked_batch_bytes(job, service.settings)
    room = min(service.settings.max_response_bytes, service.settings.max_stream_bytes)
    steps = range(job.selection.step, job.sampler.steps)[
        : min(count, _MAX_COUNT, room // frame_bytes or 1)
    ]
    length = frame_bytes * (len(steps) - 1) + LENGTH_BYTES + job.header(steps[-1]).document_bytes
    headers = {**_headers(service, job, given, steps[-1]), "Content-Length": str(length)}
    render = partial(service.render, job, framed=True)
    sample_bytes = await service.sample_bytes(job, steps)

    def memory(frames: int) -> int:
        return frames * frame_bytes + job.scratch_bytes(frames, sample_bytes)

    return await Frames(steps, frame_bytes, memory, render, Lease.of(request), headers).begin()


@router.get("/datasets/{name}/draws", response_model=list[SampleDraws], **_BATCH.documented())
async def draws(name: str, request: Request) -> Response:
    """What /batch does to each sample, as calls of torchvision.transforms.functional."""
    service = Service.of(request)
    job = await service.job(name, _BATCH.read(request))
    checked_batch_bytes(job, service.settings)
    step = job.selection.step
    nbytes = job.sampler.count(step) * (
        job.transformer.pipeline.draw_bytes if job.transformer else _CALLS_BYTES
    )
    check_response(nbytes, service.settings, "/draws", "ask for fewer samples")
    await Lease.of(request).reserve(_OBJECT_OVERHEAD * nbytes, for_pictures=True)
    text = await service.compute_picture(lambda: to_json(describe_draws(job, step)))
    return Response(text, media_type="application/json")


def _headers(service: Service, job: Job, given: dict[str, str], last_step: int) -> dict[str, str]:
    fingerprint = job.dataset.manifest.fingerprint
    headers = {"Batchwell-Backend": service.engine.backend.name}
    if last_step + 1 < job.sampler.steps:
        query = urlencode({**given, "step": last_step + 1, "fingerprint": fingerprint}, safe=",")
        headers["Link"] = f'<?{query}>; rel="next"'
    return headers
