"""Routes that change the store. Each needs a token that may write, and may be asked again."""

from typing import Any, TypeVar

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, ValidationError

from batchwell._core.messages import explain
from batchwell._core.protocol import parts
from batchwell._core.protocol.writes import Call, Commit, Receipt
from batchwell.errors import InvalidInput
from batchwell_service.api.admission.uploads import read_body, read_document
from batchwell_service.api.query import BINARY, Query
from batchwell_service.api.routes.batches import OCTETS
from batchwell_service.api.service import Service, admitted
from batchwell_service.ingest.published import canonical
from batchwell_service.store.files import check_name
from batchwell_service.writing import checks, target

Model = TypeVar("Model", bound=BaseModel)

router = APIRouter(prefix="/datasets/{name}/writes", tags=["writes"])

_NOTHING = Query()
_MAX_JSON_BYTES = 16 << 20  # a million class names
_OBJECT_OVERHEAD = 8  # how much larger Python's objects are than their JSON
_ROW_BYTES = 1024  # of the objects for one value of a part


def _documented(body: str, media_type: str = "application/json", *answers: str) -> dict[str, Any]:
    documented = _NOTHING.documented(*answers)
    schema = BINARY if media_type == OCTETS else {"type": "object"}
    content = {"required": True, "description": body, "content": {media_type: {"schema": schema}}}
    return {**documented, "openapi_extra": {"requestBody": content}}


@router.post("/begin", **_documented("The call"))
async def begin(name: str, request: Request) -> Receipt:
    """Begin a write, or find the one that this call can go on with."""
    service, name = _admit(request, name)
    call = await _read(request, Call)
    if call.adds_columns:
        await service.dataset(name, {})  # which waits for a download, or an old format's check
        await service.with_store(service.library.make_stored, name)
    return await service.with_store(_begin, service, name, call)


def _begin(service: Service, name: str, call: Call) -> Receipt:
    store, drafts = service.library.store, service.drafts
    current = None if call.replace and not call.adds_columns else store.manifest(name)
    if target.is_written(call, current):
        return Receipt(dataset=service.library.info(name))
    if call.adds_columns:
        target.check_base(name, call, current)
    else:
        target.check_catalogue_name(name, call.counts, None)
    if (refusal := target.conflict(name, call, current)) and not drafts.was_cut_short(name, call):
        raise refusal
    return drafts.begin(name, call, is_taken=bool(refusal))


@router.post("/rows", **_documented("A part: some numbered rows, and their call", OCTETS))
async def rows(name: str, request: Request) -> Receipt:
    """Store some rows, where nobody sees them yet. Those that are there already are kept."""
    service, name = _admit(request, name)
    _, lease, work = admitted(request)
    body = await read_document(request, lease, service.settings)
    values = await service.check(parts.count_values, body)
    await lease.reserve(len(body) + values * _ROW_BYTES, for_pictures=True)
    part = await work.start(parts.unpack, body)
    if not (call := part.about.call):
        raise InvalidInput("a part must name its call")
    if pixels := await work.start(checks.check_part, part, call):
        await lease.reserve(pixels * checks.DECODING_BYTES, for_pictures=True)
        await work.start(checks.check_files, part)
    part.about.most_pixels = pixels
    return await service.with_store(service.drafts.add, name, call, part, len(body))


@router.post(
    "/first-rows", response_class=Response, **_documented("The call", "application/json", OCTETS)
)
async def first_rows(name: str, request: Request) -> Response:
    """The first rows of a write, which a call without its key must make again."""
    service, name = _admit(request, name)
    call = await _read(request, Call)
    return Response(
        await service.with_store(service.drafts.first_rows, name, call), media_type=OCTETS
    )


@router.post("/commit", **_documented("The call, its counts and its class names"))
async def commit(name: str, request: Request) -> Receipt:
    """Make the rows a version, if all are there. While that takes, the answer is a 503."""
    service, name = _admit(request, name)
    asked = await _read(request, Commit)
    draft, all_began = await service.with_store(service.drafts.progress, name, asked.call)
    if draft:
        stored = {split: each.count for split, each in draft.splits.items()}
        declared = {
            split: asked.counts.get(split) if n is None else n
            for split, n in asked.call.counts.items()
        }
        if not stored == asked.counts == declared or (asked.waits_for_ranks and not all_began):
            if not asked.call.adds_columns:
                raise InvalidInput(f"the write has the rows {stored}, not {declared}")
            return Receipt(stored=stored)
        await service.commits.wait_for(name, asked, draft, admitted(request).caller)
    return Receipt(dataset=await service.check(service.library.info, name))


@router.post("/leave", **_documented("The call"))
async def leave(name: str, request: Request) -> Receipt:
    """Say that a call has ended. Rows that no call can go on with are deleted."""
    service, name = _admit(request, name)
    await service.with_store(service.drafts.leave, name, await _read(request, Call))
    return Receipt()


@router.post("/discard", **_NOTHING.documented())
async def discard(name: str, request: Request) -> Receipt:
    """Delete the rows of every unfinished write to this name."""
    service, name = _admit(request, name)
    await service.with_store(service.drafts.discard, name)
    return Receipt()


def _admit(request: Request, name: str) -> tuple[Service, str]:
    """Nothing of a body is read before this."""
    (service := Service.of(request)).access.require_writer(request.headers)
    _NOTHING.read(request)
    check_name(name, "dataset")
    return service, canonical(name)


async def _read(request: Request, model: type[Model]) -> Model:
    service, lease = Service.of(request), admitted(request).lease
    most = min(_MAX_JSON_BYTES, service.settings.max_body_bytes)
    body = await read_body(
        request, lease, service.settings.model_copy(update={"max_body_bytes": most})
    )
    await lease.reserve(_OBJECT_OVERHEAD * len(body), for_pictures=True)
    try:
        return await service.check(model.model_validate_json, body)
    except ValidationError as error:
        raise InvalidInput(f"the body is no {model.__name__.lower()}: {explain(error)}") from None
