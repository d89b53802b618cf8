"""How long to pause after a failure, and when to give up."""

import logging
import random
import time
from collections.abc import Sequence
from typing import Any

from tqdm import tqdm

from batchwell._core.stopped import stopped_here
from batchwell._http.response import NetworkFault
from batchwell.errors import (
    BatchwellError,
    Busy,
    DatasetUnavailable,
    FingerprintMismatch,
    NotFound,
    ProtocolError,
    Unreachable,
    VersionMismatch,
)

log = logging.getLogger("batchwell")
jitter = random.SystemRandom()  # leaves the trainer's seeded `random` alone, and differs by rank

_FIRST_PAUSE, _LONGEST_PAUSE, _DOWNLOAD_PAUSE = 0.05, 5.0, 0.5
_WARNING_INTERVAL = 30.0
# How often every replica must refuse before that is final. One URL may be a load balancer, with
# only some of the replicas behind it holding the version.
_REFUSALS = {NotFound: 1, DatasetUnavailable: 1, VersionMismatch: 1, FingerprintMismatch: 6}
RETRIED: tuple[type[BatchwellError], ...] = (NetworkFault, ProtocolError, Busy, *_REFUSALS)


class Backoff:
    """Jittered exponential back-off over one run of failures. It shows a download's progress."""

    def __init__(self, urls: Sequence[str], retry_for: float) -> None:
        self._urls, self._retry_for = urls, retry_for
        self._bar: tqdm[Any] | None = None
        self._start_over()

    def reset(self) -> None:
        if self._failures or self._bar is not None:
            self._start_over()

    def _start_over(self) -> None:
        self._failures = 0
        self._refusals = dict.fromkeys(self._urls, 0)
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

        urls, now = self._urls, time.monotonic()
        self._since = now if self._since is None else self._since
        left = self._since + self._retry_for - now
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
        if now - self._warned_at >= _WARNING_INTERVAL and url not in stopped_here:
            self._warned_at = now
            log.warning("%s failed (%s); retrying for up to %.0f s", url, error, max(left, 0))
        if within_round or self._failures == 1:
            return 0
        longest = min(_FIRST_PAUSE * 2 ** min(rounds, 10), _LONGEST_PAUSE)
        return float(min(jitter.uniform(longest / 2, longest), left))

    def _show(self, done: int, total: int | None) -> None:
        if self._bar is None:
            self._bar = tqdm(desc="batchwell is preparing the dataset", unit="B", unit_scale=True)
        self._bar.total, self._bar.n = total, done
        self._bar.refresh()
