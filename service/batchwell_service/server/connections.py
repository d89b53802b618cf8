"""uvicorn's HTTP protocol, with timeouts, a limit on connections, and each one's owner."""

import asyncio
import logging
import random
import sys
import time
from contextlib import suppress
from functools import cache
from typing import Any

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from batchwell_service.api.admission.access import IS_OWNER
from batchwell_service.api.service import Service
from batchwell_service.server.peers import OwnerTest
from batchwell_service.store.opened import max_mapped_files

log = logging.getLogger("batchwell.http")

_MAX_HEAD_BYTES = 128 << 10
_CHECKS_PER_TIMEOUT = 10


def make_room_for_connections() -> int:
    """Take all the descriptors that this process may have, and return how many are for sockets."""
    if sys.platform == "win32":  # which has no such limit
        return sys.maxsize
    import resource

    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS gives less than its hard limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return limit - max_mapped_files() - limit // 8  # an eighth is for files that are open briefly


class WatchedProtocol(HttpToolsProtocol):
    """Cuts a connection that stalls, or that is idle while descriptors are running out."""

    def __init__(
        self, service: Service, max_connections: int, owner_test: OwnerTest, **arguments: Any
    ) -> None:
        super().__init__(**arguments)
        self._owner_test = owner_test
        self._settings, self._dropped = service.settings, service.metrics.dropped
        self._receiving, self._head_bytes, self._in_head = True, 0, True
        self._drains = self._checks_stuck = 0
        self._last_seen: object = None
        self._max_connections, self._active_at = max_connections, time.monotonic()
        # Up to a tenth early, so that connections that opened together do not close together.
        self._aged_at = self._active_at + self._settings.max_connection_age * random.uniform(0.9, 1)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        test, peer, ours = self._owner_test, self.client, self.server
        # A socket that was reset before it was accepted has no addresses.
        self._is_owner = cache(lambda: bool(peer and ours and test(peer, ours)))
        self._check()
        if len(self.connections) > self._max_connections:
            self._drop_longest_idle()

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
        self.scope[IS_OWNER] = self._is_owner  # type: ignore[literal-required]

    def on_headers_complete(self) -> None:
        self._in_head = False
        super().on_headers_complete()
        self._active_at = time.monotonic()
        if self.cycle and self._active_at > self._aged_at:
            self.cycle.default_headers = [*self.cycle.default_headers, (b"connection", b"close")]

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

    def _drop_longest_idle(self) -> None:
        others = (each for each in self.connections if each is not self)
        idle = [each for each in others if isinstance(each, WatchedProtocol) and each._is_idle()]
        if idle:
            min(idle, key=lambda each: each._active_at)._drop("crowded")

    def _is_idle(self) -> bool:
        answered = self.cycle is None or self.cycle.response_complete
        return answered and not (
            self.transport.is_closing() or self.transport.get_write_buffer_size()
        )

    def _drop(self, reason: str) -> None:
        if self in self.connections:
            self._dropped.labels(reason).inc()
            log.info("%s dropped: %s", self.client[0] if self.client else "-", reason)
            self.transport.abort()  # close would wait for the peer to read
