"""uvicorn's HTTP protocol, with the timeouts that it lacks."""

import asyncio
import logging
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from batchwell_service.api.service import Service

log = logging.getLogger("batchwell.http")

_MAX_HEAD_BYTES = 128 << 10
_CHECKS_PER_TIMEOUT = 10


class WatchedProtocol(HttpToolsProtocol):
    """Cuts a connection whose peer stops reading, or never finishes its request."""

    def __init__(self, service: Service, **arguments: Any) -> None:
        super().__init__(**arguments)
        self._settings, self._dropped = service.settings, service.metrics.dropped
        self._receiving, self._head_bytes, self._in_head = True, 0, True
        self._drains = self._checks_stuck = 0
        self._last_seen: object = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._check()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        self._head_bytes = self._head_bytes + len(data) if self._in_head else 0
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._drop("long_headers")

    def on_message_begin(self) -> None:
        self._receiving = self._in_head = True
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._in_head = False
        super().on_headers_complete()

    def on_message_complete(self) -> None:
        self._receiving, self._checks_stuck = False, 0
        super().on_message_complete()

    def resume_writing(self) -> None:
        self._drains += 1
        super().resume_writing()

    def shutdown(self) -> None:
        super().shutdown()
        self.loop.call_later(self._settings.drain_timeout, self._drop, "shutdown")

    def _check(self) -> None:
        unsent, reason = self.transport.get_write_buffer_size(), None
        if unsent or self.flow.write_paused:
            reason = "stalled_reader"
        elif self._receiving and (self.cycle is None or self.cycle.response_complete):
            reason = "slow_request"  # a body that a route is reading has its own deadline
        seen = reason, unsent, self._drains
        self._checks_stuck = self._checks_stuck + 1 if seen == self._last_seen else 1
        self._last_seen = seen
        interval = self._settings.stall_timeout / _CHECKS_PER_TIMEOUT
        self._timer = self.loop.call_later(interval, self._check)
        if reason and self._checks_stuck >= _CHECKS_PER_TIMEOUT:
            self._drop(reason)

    def _drop(self, reason: str) -> None:
        if self in self.connections:
            self._dropped.labels(reason).inc()
            log.info("%s dropped: %s", self.client[0] if self.client else "-", reason)
            self.transport.abort()  # close would wait for the peer to read
