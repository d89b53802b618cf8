"""Routes that serve a selection under a recipe."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from starlette.types import Receive, Scope, Send

from batchwell.errors import InvalidInput
from batchwell.plan import Plan, Selection
from batchwell.recipe import Recipe
from batchwell.wire import LENGTH_BYTES, Bytes
from batchwell_service.api.limits import checked_batch_bytes
from batchwell_service.api.query import OnWire, Preset, Query, Streamed, Versioned
from batchwell_service.api.service import Service
from batchwell_service.engine.job import Job

router = APIRouter(tags=["batches"])

OCTETS = "application/octet-stream"
_BATCH = Query(Preset, Recipe, Selection, OnWire, Versioned)
_STREAM = Query(Preset, Recipe, Selection, OnWire, Versioned, Streamed)

# Small batches are made in groups, since each trip to a thread costs as much as a small batch.
_GROUP_BYTES, _GROUP_STEPS = 2 << 20, 32


@router.get("/datasets/{name}/plan", **_BATCH.documented())
async def plan(name: str, request: Request) -> Plan:
    """The request with everything resolved. It refuses what /batch would."""
    service = Service.of(request)
    job = await service.job(name, _BATCH.read(request))
    checked_batch_bytes(job, service.settings)
    return job.plan()


@router.get("/datasets/{name}/batch", response_class=Response, **_BATCH.documented(OCTETS))
async def batch(name: str, request: Request) -> Response:
    """One safetensors document: images, labels, indices, mask and log_det."""
    service, given = Service.of(request), _BATCH.read(request)
    job = await service.job(name, given)
    checked_batch_bytes(job, service.settings)
    step = job.selection.step
    (document,) = await service.compute(service.engine.render, job, [step])
    return Response(document.data, media_type=OCTETS, headers=_headers(service, job, given, step))


@router.get("/datasets/{name}/stream", response_class=Response, **_STREAM.documented(OCTETS))
async def stream(name: str, request: Request) -> Response:
    """Batches from step on, each after its length as 8 little-endian bytes."""
    service, given = Service.of(request), _STREAM.read(request)
    count = Streamed.pick(given).count
    job = await service.job(name, given)
    if job.selection.positions:
        raise InvalidInput("positions makes a single batch: ask /batch for it")
    frame_bytes = checked_batch_bytes(job, service.settings)
    count = min(count, service.settings.max_response_bytes // frame_bytes)
    steps = range(job.selection.step, job.steps)[:count]
    group = max(1, min(_GROUP_BYTES // frame_bytes, _GROUP_STEPS))

    async def render(steps: Sequence[int]) -> list[Bytes]:
        return await service.compute(service.engine.render, job, steps, True)

    length = frame_bytes * (len(steps) - 1) + LENGTH_BYTES + job.layout(steps[-1]).nbytes
    headers = {**_headers(service, job, given, steps[-1]), "Content-Length": str(length)}
    # The first batch is made before the status is sent, so that a failure can still be an error.
    return _Frames(await render(steps[:1]), steps[1:], group, render, headers)


def _headers(service: Service, job: Job, given: dict[str, str], last_step: int) -> dict[str, str]:
    fingerprint = job.dataset.manifest.fingerprint
    headers = {"Batchwell-Backend": service.engine.backend.name}
    if last_step + 1 < job.steps:
        query = urlencode({**given, "step": last_step + 1, "fingerprint": fingerprint}, safe=",")
        headers["Link"] = f'<?{query}>; rel="next"'
    return headers


class _Frames(Response):
    """Makes each group of frames while the last is being sent, and stops when the reader goes."""

    def __init__(
        self,
        first: list[Bytes],
        steps: range,
        group: int,
        render: Callable[[Sequence[int]], Awaitable[list[Bytes]]],
        headers: dict[str, str],
    ) -> None:
        super().__init__(media_type=OCTETS, headers=headers)
        self._frames, self._steps, self._group, self._render = first, steps, group, render

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def wait_for_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        gone = asyncio.ensure_future(wait_for_disconnect())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await self._send_frames(send)
            for start in range(0, len(self._steps), self._group):
                if gone.done():
                    return
                self._frames = await self._render(self._steps[start : start + self._group])
                await self._send_frames(send)
            await send({"type": "http.response.body"})
        finally:
            gone.cancel()

    async def _send_frames(self, send: Send) -> None:
        while self._frames:  # a frame goes back to the pool as soon as the socket has it
            body = self._frames.pop(0).data
            await send({"type": "http.response.body", "body": body, "more_body": True})
