"""Retry and failover. Every request is a pure function of its URL, so any replica may repeat it."""

import logging
import os
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

from tqdm import tqdm

from batchwell.errors import (
    BatchwellError,
    Busy,
    DatasetUnavailable,
    FingerprintMismatch,
    NotFound,
    ProtocolError,
    Unreachable,
)
from batchwell.transport import Access, Answer, Connection, NetworkFault

Item = TypeVar("Item")

log = logging.getLogger("batchwell")
_jitter = random.SystemRandom()  # leaves the trainer's seeded `random` alone, and differs by rank

_FIRST_PAUSE, _LONGEST_PAUSE, _DOWNLOAD_PAUSE = 0.05, 5.0, 0.5
_TRAINERS_PAUSE = 1.0  # the service drops a reader that pauses, which is no fault to report
_WARNING_INTERVAL = 30.0
# How often every replica must refuse before that is final. One URL may be a load balancer, with
# only some of the replicas behind it holding the version.
_REFUSALS = {NotFound: 1, DatasetUnavailable: 1, FingerprintMismatch: 6}
_RETRIED: tuple[type[BatchwellError], ...] = (NetworkFault, ProtocolError, Busy, *_REFUSALS)


@dataclass(frozen=True)
class Endpoints:
    urls: tuple[str, ...]
    access: Access
    retry_for: float


class Replicas:
    """Connections to the replicas of a service. A forked or unpickled copy opens its own."""

    def __init__(self, endpoints: Endpoints, parent: "Replicas | None" = None) -> None:
        self._parent = parent
        self.endpoints = endpoints
        self._pid = os.getpid()
        self._connections: dict[str, Connection] = {}
        self._interrupted = threading.Event()
        self._in_use: int = parent._in_use if parent else _jitter.randrange(len(endpoints.urls))

    def __reduce__(self) -> tuple[Any, ...]:
        return Replicas, (self.endpoints,)

    def for_one_pass(self) -> "Replicas":
        """Return connections that can be interrupted alone. They share which replica works."""
        return Replicas(self.endpoints, self)

    def fetch(
        self,
        path: str,
        query: Mapping[str, Any],
        read: Callable[[Answer], Item],
        body: bytes | None = None,
    ) -> Item:
        """Return what `read` makes of the first good answer."""

        def attempt(connection: Connection) -> Iterator[Item]:
            with connection.ask(path, query, body) as answer:
                item = read(answer)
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
        with closing(_Patience(self.endpoints)) as patience:
            while not self._interrupted.is_set():
                url = urls[turn % len(urls)]
                paused = False
                try:
                    for item in attempt(self._connect(url)):
                        patience.reset()
                        if pinned:
                            (self._parent or self)._in_use = turn
                        since = time.monotonic()
                        yield item
                        paused = paused or time.monotonic() - since > _TRAINERS_PAUSE
                    return
                except _RETRIED as error:
                    if not (paused or self._interrupted.is_set()):
                        self._interrupted.wait(patience.pause_after(url, error))
                        turn += 1

    def interrupt(self) -> None:
        """From any thread, end what `persist` is doing."""
        self._interrupted.set()
        for connection in list(self._connections.values()):
            connection.interrupt()

    def close(self) -> None:
        while self._connections:
            self._connections.popitem()[1].close()

    def _connect(self, url: str) -> Connection:
        if url not in self._connections:
            self._connections[url] = Connection(url, self.endpoints.access)
        if self._interrupted.is_set():
            self._connections[url].interrupt()
        return self._connections[url]


class _Patience:
    """Decides, over a run of failures, how long to pause and when to give up."""

    def __init__(self, endpoints: Endpoints) -> None:
        self._endpoints = endpoints
        self._bar: tqdm[Any] | None = None
        self.reset()

    def reset(self) -> None:
        self._failures = 0
        self._refusals = dict.fromkeys(self._endpoints.urls, 0)
        self._since: float | None = None
        self._warned_at = -_WARNING_INTERVAL
        self.close()

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None

    def pause_after(self, url: str, error: BatchwellError) -> float:
        if isinstance(error, Busy) and error.progress:
            self._show(*error.progress)
            self._since = None  # a download's time does not count
            return _DOWNLOAD_PAUSE

        urls, now = self._endpoints.urls, time.monotonic()
        self._since = now if self._since is None else self._since
        left = self._since + self._endpoints.retry_for - now
        self._failures += 1
        rounds, within_round = divmod(self._failures, len(urls))
        if needed := _REFUSALS.get(type(error)):
            self._refusals[url] += 1
            if min(self._refusals.values()) >= (needed if left > 0 else 1):
                raise error
        if left <= 0 and rounds:
            raise Unreachable(
                f"gave up on {', '.join(urls)} after {now - self._since:.0f} s; "
                f"the last failure, at {url}: {error}"
            ) from error
        if now - self._warned_at >= _WARNING_INTERVAL:
            self._warned_at = now
            log.warning("%s failed (%s); retrying for up to %.0f s", url, error, max(left, 0))
        if within_round or self._failures == 1:
            return 0
        longest = min(_FIRST_PAUSE * 2 ** min(rounds, 10), _LONGEST_PAUSE)
        return float(min(_jitter.uniform(longest / 2, longest), left))

    def _show(self, done: int, total: int | None) -> None:
        if self._bar is None:
            self._bar = tqdm(desc="batchwell is fetching the dataset", unit="B", unit_scale=True)
        self._bar.total, self._bar.n = total, done
        self._bar.refresh()
