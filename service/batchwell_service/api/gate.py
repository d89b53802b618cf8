"""What happens round every request: who may ask, its memory and work, metrics and a line of log."""

import logging
import time

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from batchwell._core.protocol.handshake import AGENT, PROTOCOL, PROTOCOL_HEADER, mismatch
from batchwell.errors import BatchwellError, VersionMismatch
from batchwell.version import __version__
from batchwell_service.api.admission.budget import Lease
from batchwell_service.api.admission.checks import asking_job
from batchwell_service.api.admission.work import Work
from batchwell_service.api.checksums import check_request, with_checksum
from batchwell_service.api.errors import problem
from batchwell_service.api.service import Admitted, Service
from batchwell_service.api.trainers import Caller

log = logging.getLogger("batchwell.http")

_PROTOCOL = PROTOCOL_HEADER.lower().encode(), str(PROTOCOL).encode()
_PIECE_BYTES = 4 << 20  # TLS copies what it is given, and shows no progress until it is all sent


class Gate:
    """The middleware that every request passes through."""

    def __init__(self, app: ASGIApp, service: Service) -> None:
        self._app, self._service = app, service

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        metrics, arrived = self._service.metrics, time.perf_counter()

        async def metered_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                self._record(scope, message["status"], time.perf_counter() - arrived)
                return await send({**message, "headers": [*message["headers"], _PROTOCOL]})
            body, more = message.get("body", b""), message.get("more_body", False)
            metrics.sent_bytes.inc(len(body))
            # uvicorn's send waits until the previous one has drained. Ending with an empty send
            # therefore keeps the lease open until the socket has taken the whole body.
            for start in range(0, max(len(body), more), _PIECE_BYTES):
                piece = memoryview(body)[start : start + _PIECE_BYTES]
                await send({**message, "body": piece, "more_body": True})
            if not more:
                await send({**message, "body": b""})

        service, headers = self._service, Headers(scope=scope)
        answer = with_checksum(metered_send, scope, headers)
        try:
            _check_protocol(headers)
            check_request(scope, headers)
            user = service.access.admit(scope, headers)
        except BatchwellError as refusal:
            return await problem(refusal)(scope, receive, answer)
        caller, lease = Caller.read(user, headers, _address(scope)), Lease(service.budget)
        asking_job.set(job := (user, caller.job))
        work = Work(service.scheduler.ticket(job), receive)
        scope["batchwell"] = Admitted(caller, lease, work)
        try:
            await self._app(scope, receive, answer)
        except Exception:
            metrics.failures.inc()
            raise
        finally:
            work.close()
            lease.close()
            del scope["batchwell"]  # `work` holds the job's lists, in a cycle through `receive`

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        route = getattr(scope.get("route"), "path", "other")  # never the path, which is unbounded
        self._service.metrics.requests.labels(route, status).inc()
        self._service.metrics.latency.labels(route).observe(seconds)
        # The query is left out, in case someone puts a token there.
        level = logging.INFO if status >= 400 else logging.DEBUG
        log.log(level, "%s %s %.200s %d", _address(scope), scope["method"], scope["path"], status)


def _check_protocol(headers: Headers) -> None:
    """Other programs than batchwell's client, such as curl, need name none."""
    agent = headers.get("user-agent", "")
    if agent.startswith(AGENT) and headers.get(PROTOCOL_HEADER) != str(PROTOCOL):
        raise VersionMismatch(mismatch(agent.removeprefix(AGENT), __version__))


def _address(scope: Scope) -> str:
    return str((scope.get("client") or ["-"])[0])
