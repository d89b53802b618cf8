"""Routes that serve a selection under a recipe."""

from functools import cache, partial
from itertools import accumulate, takewhile
from urllib.parse import urlencode

import safetensors.numpy
from fastapi import APIRouter, Request, Response
from pydantic_core import to_json

from batchwell._core.protocol.descriptions import SampleDraws
from batchwell._core.protocol.plan import Plan
from batchwell._core.protocol.selection import MEMBER_FIELDS, Selection
from batchwell._core.recipe import Recipe
from batchwell.errors import InvalidInput
from batchwell_service.api.admission.limits import check_response
from batchwell_service.api.query import Options, Query, takes_lists
from batchwell_service.api.service import Service, admitted
from batchwell_service.api.stream import FrameSource, Stream
from batchwell_service.engine.job import Job
from batchwell_service.engine.replay import describe_draws
from batchwell_service.store.pins import Needs

router = APIRouter(tags=["batches"])

OCTETS = "application/octet-stream"
_PINS = "fingerprint", "hashes"
_OF_A_BATCH = "columns", "recipe", Recipe, Selection, "wire", "axes", *_PINS, "class_count"
_ONE_VIEW = Query(*_OF_A_BATCH)
_BATCH = Query(*_OF_A_BATCH, "views", "mapped")
_STREAM = Query(*_OF_A_BATCH, "views", "mapped", "count")
_LABELS = Query(*MEMBER_FIELDS, "buckets", "columns", *_PINS)
_MAX_COUNT = 4096  # so that even the smallest batches return to the load balancer
_MAX_SIZED_STEPS, _MAX_SIZED_SAMPLES = 256, 1 << 16  # uneven frames are sized before they begin
_OBJECT_OVERHEAD = 6  # how much larger Python's objects are than their JSON


@takes_lists(router, "/datasets/{name}/plan", _ONE_VIEW.documented())
async def plan(name: str, request: Request) -> Plan:
    """The request with everything resolved. It refuses what /batch would."""
    service = Service.of(request)
    job = await service.job(request, name, _ONE_VIEW.read(request))
    planned, since = job.plan(), service.library.store.seconds_since_replacing
    needs = Needs(job.sampler.split.name, list(planned.columns), planned.hashes)
    age = await service.check(since, planned.dataset, planned.fingerprint, needs)
    # Where others may ask, the store's place is none of their business.
    only_its_owner_asks = not (service.settings.needs_token or service.settings.no_auth)
    files = job.local_files() if only_its_owner_asks else {}
    return planned.model_copy(update={"replaced_seconds_ago": age, "local_files": files})


@takes_lists(router, "/datasets/{name}/batch", _BATCH.documented(OCTETS), response_class=Response)
async def batch(name: str, request: Request) -> Response:
    """One safetensors document: the columns, then indices, mask and a checksum."""
    service, given = Service.of(request), _BATCH.read(request)
    job = await service.job(request, name, given)
    step, lease = job.selection.step, admitted(request).lease
    await service.narrow(job, range(step, step + 1))
    scratch_bytes = job.scratch_bytes()
    await lease.reserve(job.frame_bytes(step) + scratch_bytes)
    (document,) = await service.render(request, job, [step])
    lease.release(scratch_bytes)
    service.note_sending(request, job, [step])
    return Response(document.data, media_type=OCTETS, headers=_headers(service, job, given, step))


@takes_lists(router, "/datasets/{name}/stream", _STREAM.documented(OCTETS), response_class=Response)
async def stream(name: str, request: Request) -> Response:
    """Batches from step on, each after its length as 8 little-endian bytes."""
    service, given = Service.of(request), _STREAM.read(request)
    count = Options.pick(given).count
    job = await service.job(request, name, given)
    if job.selection.positions:
        raise InvalidInput("positions makes a single batch: ask /batch for it")
    steps = range(job.selection.step, job.sampler.steps)[: min(count, _MAX_COUNT)]
    room = min(service.settings.max_response_bytes, service.settings.max_stream_bytes)
    if job.is_ragged:
        most = min(_MAX_SIZED_STEPS, 1 + _MAX_SIZED_SAMPLES // max(job.sampler.most_rows.values()))
        ends = await admitted(request).work.start(_frame_ends, job, steps[:most], room)
    else:
        ends = _frame_ends(job, steps, room)
    await service.narrow(job, steps := steps[: len(ends)])
    headers = {**_headers(service, job, given, steps[-1]), "Content-Length": str(ends[-1])}
    source = FrameSource(
        ends,
        cache(job.scratch_bytes),
        partial(service.render, request, job, framed=True),
        partial(service.note_sending, request, job),
    )
    _, lease, work = admitted(request)
    return await Stream(steps, source, lease, work, headers).begin()


@takes_lists(
    router, "/datasets/{name}/draws", _ONE_VIEW.documented(), response_model=list[SampleDraws]
)
async def draws(name: str, request: Request) -> Response:
    """What /batch does to each sample, as calls of torchvision.transforms.functional."""
    service = Service.of(request)
    job = await service.job(request, name, _ONE_VIEW.read(request))
    step = job.selection.step
    nbytes = job.sampler.count(step) * job.draw_bytes
    check_response(nbytes, service.settings, "/draws", "ask for fewer samples")
    await admitted(request).lease.reserve(_OBJECT_OVERHEAD * nbytes, for_pictures=True)
    text = await admitted(request).work.start(lambda: _draws_as_json(job, step))
    return Response(text, media_type="application/json")


@takes_lists(router, "/datasets/{name}/labels", _LABELS.documented(OCTETS), response_class=Response)
async def labels(name: str, request: Request) -> Response:
    """A selection's labels and stored indices, and any buckets, as one safetensors document."""
    service, given = Service.of(request), _LABELS.read(request)
    lists = await service.lists(request, given)
    selection, dataset = Selection.pick(given), await service.dataset(name, given)
    columns = Options.pick(given).columns if selection.buckets else ()
    sampler = await service.check(service.engine.sampler, dataset, selection, lists, columns)
    nbytes = (16 + bool(selection.buckets)) * sampler.member_count
    check_response(nbytes, service.settings, "/labels", "give a limit")
    await admitted(request).lease.reserve(3 * nbytes)  # the arrays, and the library's two copies

    def document() -> bytes:
        sampler.split.check_unchanged()
        labels = sampler.split.labels[indices := sampler.selected()]
        sampler.split.check_unchanged()
        buckets = {"buckets": sampler.membership.buckets} if sampler.membership else {}
        return safetensors.numpy.save({"labels": labels, "indices": indices, **buckets})

    return Response(await admitted(request).work.start(document), media_type=OCTETS)


def _draws_as_json(job: Job, step: int) -> bytes:
    has_masks = any(each.kind.kind == "mask" for each in job.producers)
    return to_json(
        describe_draws(job, step), exclude=None if has_masks else {"__all__": {"mask_calls"}}
    )


def _frame_ends(job: Job, steps: range, room: int) -> list[int]:
    """Return where each frame would end in a body, for as many as fit, and at least one."""
    room = max(room, job.frame_bytes(steps[0]))
    return list(takewhile(lambda end: end <= room, accumulate(map(job.frame_bytes, steps))))


def _headers(service: Service, job: Job, given: dict[str, str], last_step: int) -> dict[str, str]:
    headers = {"Batchwell-Backend": service.engine.backend.name}
    if last_step + 1 < job.sampler.steps:
        query = urlencode({**given, "step": last_step + 1, **job.pins()}, safe=",:")
        headers["Link"] = f'<?{query}>; rel="next"'
    return headers
