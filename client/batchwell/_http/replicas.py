"""Retry and failover. Every request is a pure function of its URL, so any replica may repeat it."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from batchwell._http.backoff import RETRIED, Backoff, jitter
from batchwell._http.connection import Connection, ConnectionSettings
from batchwell._http.response import Response

Item = TypeVar("Item")

# The service drops a reader that takes nothing for a while. If the trainer held a batch for longer
# than this, a cut that follows is taken to be that, and is retried without a warning.
_IDLE_TRAINER_SECONDS = 1.0


@dataclass(frozen=True)
class Endpoints:
    """The URLs of a service's replicas, and how to talk to them."""

    urls: tuple[str, ...]
    settings: ConnectionSettings
    retry_for: float
    locate: Callable[[], str] | None = None  # gives the one URL, which may change after a fault


class Replicas:
    """Connections to the replicas of a service. A forked or unpickled copy opens its own."""

    def __init__(self, endpoints: Endpoints, parent: "Replicas | None" = None) -> None:
        self._parent = parent
        self.endpoints = endpoints
        self._pid = os.getpid()
        self._connections: dict[str, Connection] = {}
        self._spare: dict[str, Connection] = {}  # what passes have left, for the next to take
        self._interrupted, self._handing = threading.Event(), threading.RLock()
        self._in_use: int = parent._in_use if parent else jitter.randrange(len(endpoints.urls))

    def __reduce__(self) -> tuple[Any, ...]:
        return Replicas, (self.endpoints,)

    def for_one_pass(self) -> "Replicas":
        """Return connections that can be interrupted alone. They share which replica works."""
        return Replicas(self.endpoints, self)

    def hand_back(self) -> None:
        """At the end of a pass, leave its connections to the next. That spares it a handshake."""
        with self._handing:
            while self._connections and not self._interrupted.is_set():
                url, connection = self._connections.popitem()
                if self._parents_spare().setdefault(url, connection) is not connection:
                    connection.close()

    def fetch(
        self,
        path: str,
        query: Mapping[str, Any],
        read: Callable[[Response], Item],
        body: bytes | None = None,
    ) -> Item:
        """Return what `read` makes of the first good answer."""

        def attempt(connection: Connection) -> Iterator[Item]:
            with connection.ask(path, query, body) as response:
                item = read(response)
            yield item

        (item,) = self.persist(attempt, pinned="fingerprint" in query)
        return item

    def persist(
        self, attempt: Callable[[Connection], Iterator[Item]], pinned: bool
    ) -> Generator[Item, None, None]:
        """Yield from `attempt`, and after a fault call it again, to go on from where it got to.

        A request that is not pinned to a fingerprint starts at the first URL, so that all ranks
        of a job settle on the same data. Pinned ones start at a random URL, to spread the load.
        """
        if self._pid != os.getpid():
            self.close()
            vars(self).update(vars(Replicas(self.endpoints)))
        urls = self.endpoints.urls
        turn = self._in_use if pinned else 0
        with closing(Backoff(urls, self.endpoints.retry_for)) as backoff:
            while not self._interrupted.is_set():
                url = urls[turn % len(urls)]
                paused = False
                try:
                    for item in attempt(self._connect(url)):
                        backoff.reset()
                        if pinned:
                            (self._parent or self)._in_use = turn
                        since = time.monotonic()
                        yield item
                        paused = paused or time.monotonic() - since > _IDLE_TRAINER_SECONDS
                    return
                except RETRIED as error:
                    if not (paused or self._interrupted.is_set()):
                        self._interrupted.wait(backoff.pause_after(url, error))
                        turn += 1

    def interrupt(self) -> None:
        """From any thread, end what `persist` is doing."""
        with self._handing:
            self._interrupted.set()
        for connection in list(self._connections.values()):
            connection.interrupt()

    def close(self) -> None:
        for held in (self._connections, self._spare):
            while held:
                held.popitem()[1].close()

    def _parents_spare(self) -> dict[str, Connection]:
        """A forked child must not use its parent process's sockets."""
        return self._parent._spare if self._parent and self._parent._pid == self._pid else {}

    def _connect(self, url: str) -> Connection:
        url = self.endpoints.locate() if self.endpoints.locate else url
        if url not in self._connections:
            spare = self._parents_spare().pop(url, None)
            self._connections[url] = spare or Connection(url, self.endpoints.settings)
            # A pass closes its own connections, once the thread that reads them has stopped.
            self._connections[url].close.atexit = self._parent is None
        if self._interrupted.is_set():
            self._connections[url].interrupt()
        return self._connections[url]
