"""Who is being served, how fast, and how much they wait. No batch depends on any of it."""

import time
from collections import OrderedDict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple
from urllib.parse import unquote

from starlette.datastructures import Headers

from batchwell._core.protocol.descriptions import (
    JOB_HEADER,
    MAX_JOB_CHARACTERS,
    WAITING_HEADER,
    JobInfo,
)

MAX_ROWS = 1000
_KEPT_SECONDS, _RATE_SECONDS = 600, 30
_FEWEST_MARKS = 4  # that a rate is taken over, however far apart
_MISSED_GAPS = 2.5  # a job that is silent for this many of its own pauses has stopped
_REPORT_SECONDS = 15  # a loader reports about every ten


class Caller(NamedTuple):
    """Whom a request is from. Only `user` is proven."""

    user: str | None
    job: str
    waiting: float | None

    @classmethod
    def read(cls, user: str | None, headers: Headers, address: str) -> "Caller":
        """A request that names no job counts towards its address."""
        job, waiting = unquote(headers.get(JOB_HEADER, ""))[:MAX_JOB_CHARACTERS], None
        with suppress(ValueError):
            share = float(headers.get(WAITING_HEADER, ""))
            waiting = share if 0 <= share <= 1 else None
        return cls(user, job or address, waiting)


@dataclass
class _Row:
    """One job's use of one dataset."""

    first_seen: float
    last_seen: float = 0.0
    last_batch_at: float | None = None
    waiting: float | None = None
    waiting_since: float = 0.0
    samples: int = 0
    # For each of its last seconds with a batch: that second, and `samples` before it.
    marks: deque[tuple[int, int]] = field(default_factory=lambda: deque(maxlen=_RATE_SECONDS + 1))

    def patience(self) -> float:
        """Return the seconds of silence after which the job counts as stopped."""
        seconds = [second for second, _ in self.marks][-_FEWEST_MARKS:]
        longest = max((later - earlier for earlier, later in pairwise(seconds)), default=0)
        return max(_RATE_SECONDS, _MISSED_GAPS * longest)

    def has_stopped(self, now: float) -> bool:
        return now - self.last_seen > self.patience()

    def rate(self, now: float) -> float:
        """A slow trainer is sent its batches in bursts, so the last burst gets a whole gap too."""
        if self.last_batch_at is None or now - self.last_batch_at > self.patience():
            return 0
        recent = sum(second > now - _RATE_SECONDS for second, _ in self.marks)
        marks = list(self.marks)[-max(recent, _FEWEST_MARKS) :]
        (first, before), (last, _) = marks[0], marks[-1]
        if len(marks) == 1:
            seconds = min(now - self.first_seen, _RATE_SECONDS)
        else:
            seconds = max(now - max(first, self.first_seen), (last - first) / (1 - 1 / len(marks)))
        return (self.samples - before) / max(seconds, 1)


class TrainerTable:
    """The most recent jobs. Only the event loop's thread touches it."""

    def __init__(self) -> None:
        self._rows: OrderedDict[tuple[str | None, str, str], _Row] = OrderedDict()

    def note_request(self, caller: Caller, dataset: str) -> None:
        row = self._row(caller, dataset)
        if caller.waiting is None:
            return
        # Ranks that wait for a starved one report nothing, so the highest recent report stands.
        is_stale = row.last_seen > row.waiting_since + _REPORT_SECONDS
        if is_stale or caller.waiting >= (row.waiting or 0):
            row.waiting, row.waiting_since = caller.waiting, row.last_seen

    def note_samples(self, caller: Caller, dataset: str, samples: int) -> None:
        row = self._row(caller, dataset)
        if not row.marks or row.marks[-1][0] != int(row.last_seen):
            row.marks.append((int(row.last_seen), row.samples))
        row.samples, row.last_batch_at = row.samples + samples, row.last_seen

    def recent(self) -> list[JobInfo]:
        """Return the jobs, with those that are still asking, and wait most, first."""
        now = time.monotonic()
        rows = sorted(
            self._rows.items(),
            key=lambda each: (each[1].has_stopped(now), -(each[1].waiting or 0)),
        )
        return [
            JobInfo(
                job=job,
                user=user,
                dataset=dataset,
                samples=row.samples,
                samples_per_second=float(f"{row.rate(now):.4g}"),
                waiting=None if row.has_stopped(now) else row.waiting,
                idle_seconds=None if row.last_batch_at is None else int(now - row.last_batch_at),
            )
            for (user, job, dataset), row in rows
            if now - row.last_seen < _KEPT_SECONDS
        ]

    def _row(self, caller: Caller, dataset: str) -> _Row:
        key, now = (caller.user, caller.job, dataset), time.monotonic()
        row = self._rows.setdefault(key, _Row(now))
        self._rows.move_to_end(key)
        row.last_seen = now
        if len(self._rows) > MAX_ROWS:
            self._rows.popitem(last=False)
        return row
