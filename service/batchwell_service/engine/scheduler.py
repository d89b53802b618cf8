"""Shares the cores between jobs by the CPU time that their work takes.

Each task has a thread, but only `threads` tasks run at once. The next is of the job that has used
the least time lately, and within a job, of the request that has. Long work calls `take_turns` every
few milliseconds. That pauses it while others have the better claim, and ends it if nobody waits for
its result.

A task is billed for its own thread's CPU time, which leaves out waits for the GIL, the disk and a
core. In a crowd, a job's usage counts only up to a little over the others', so no debt starves it.
"""

import itertools
import math
import threading
import time
from collections import OrderedDict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from batchwell.errors import BatchwellError

Item = TypeVar("Item")
Result = TypeVar("Result")

_TURN_SECONDS = 0.005
_START_SECONDS = 0.0002  # billed as a task begins, for what its request costs the event loop
_HALF_LIFE_SECONDS = 1.0
_MOST_DEBT = 1.25  # over the median level of the waiting jobs. It leaves room for `outranks`
_MAX_JOBS = 1024  # one that is forgotten counts as having used nothing
# A paused task keeps its thread. One job may have only a few, so that another's can always begin.
_MAX_PAUSED, _MAX_PAUSED_OF_A_JOB = 256, 16

_here = threading.local()


class Abandoned(BatchwellError):
    """The client has gone, so its work was stopped."""

    status = 499  # nginx's. It is only ever logged


class _Usage:
    """Recent seconds of work, as log2(sum(seconds * 2^(when / half-life))).

    All usages fade at the same rate, so in this form they compare without being brought up to date.
    """

    level = -math.inf
    started = 0  # of a job: its tasks that have a thread

    def plus(self, seconds: float, now: float) -> float:
        added = math.log2(max(seconds, 1e-9)) + now / _HALF_LIFE_SECONDS
        return max(self.level, added) + math.log2(1 + 2 ** -abs(self.level - added))


@dataclass(eq=False)
class Ticket:
    """One request's claim on the cores."""

    scheduler: "Scheduler"
    job_usage: _Usage
    usage: _Usage = field(default_factory=_Usage)
    guard: Callable[[], None] = lambda: None  # called once in each turn, and may raise
    guarded_at: float = -math.inf
    abandoned: bool = False

    def submit(self, work: Callable[[], Result]) -> Future[Result]:
        return self.scheduler.add(self, work).result

    def abandon(self) -> None:
        """Stop its tasks at their next turn."""
        self.abandoned = True
        self.scheduler.dispatch()

    def check(self) -> None:
        if self.abandoned:
            raise Abandoned("the client has gone")
        if (now := time.monotonic()) - self.guarded_at >= _TURN_SECONDS:
            self.guard()
            self.guarded_at = now


@dataclass(eq=False)
class _Task:
    """One call, which waits, runs or is paused."""

    ticket: Ticket
    number: int  # earlier tasks of a request go first
    work: Callable[[], Any]
    result: Future[Any] = field(default_factory=Future)
    resumed: threading.Event | None = None  # None until it has a thread
    charged_at: float = 0.0  # on its thread's clock
    turn_ends_at: float = 0.0

    def run(self) -> None:
        try:
            if self.result.set_running_or_notify_cancel():
                self.ticket.check()
                self.result.set_result(self.work())
        except (BatchwellError, MemoryError) as error:
            # Their tracebacks are never shown. They hold the work's buffers and the task, which
            # holds the error: a cycle that only a full collection frees, hundreds of MiB later.
            error.__traceback__ = error.__context__ = error.__cause__ = None
            self.result.set_exception(error)
        except BaseException as error:
            self.result.set_exception(error)

    def rank(self) -> tuple[bool, float, float, int]:
        ticket = self.ticket
        return not ticket.abandoned, ticket.job_usage.level, ticket.usage.level, self.number

    def outranks(self, other: "_Task") -> bool:
        """Whether it has used less than half of what the other has, with its unbilled turn."""
        ours, theirs = self.ticket.job_usage, other.ticket.job_usage
        if ours is theirs:
            ours, theirs = self.ticket.usage, other.ticket.usage
        now = time.monotonic()
        return ours.level + 1 < theirs.plus(now - other.turn_ends_at + _TURN_SECONDS, now)


class Scheduler:
    """Runs tasks on `threads` cores. Any thread may call it."""

    def __init__(self, threads: int) -> None:
        self._threads, self._max_started = threads, 2 * threads + _MAX_PAUSED
        self._pool = ThreadPoolExecutor(self._max_started, "work")
        self._lock, self._numbers = threading.RLock(), itertools.count()
        self._jobs: OrderedDict[Hashable, _Usage] = OrderedDict()
        self._waiting: set[_Task] = set()
        self._running: set[_Task] = set()
        self._started = 0

    def ticket(self, job: Hashable) -> Ticket:
        with self._lock:
            usage = self._jobs.setdefault(job, _Usage())
            self._jobs.move_to_end(job)
            if len(self._jobs) > _MAX_JOBS:
                self._jobs.popitem(last=False)
        return Ticket(self, usage)

    def add(self, ticket: Ticket, work: Callable[[], Any], number: int | None = None) -> _Task:
        task = _Task(ticket, next(self._numbers) if number is None else number, work)
        with self._lock:
            self._waiting.add(task)
            self.dispatch()
        return task

    def withdraw(self, task: _Task) -> bool:
        """Take back a task, unless it has begun."""
        with self._lock:
            if unbegun := task.resumed is None:
                self._waiting.remove(task)
            return unbegun

    def pause(self, task: _Task, until: Callable[[], Any] | None = None) -> None:
        """Give up the task's core, wait for `until` to return, and then for the task's turn."""
        assert task.resumed
        if until:
            with self._lock:
                self._stop_running(task)
                self.dispatch()
            until()
        with self._lock:
            self._stop_running(task)
            task.resumed.clear()
            self._waiting.add(task)
            self.dispatch()
        task.resumed.wait()

    def has_rival(self, task: _Task) -> bool:
        """Whether anything but a later task of its own request wants the task's core."""
        with self._lock:
            return len(self._running) > self._threads or any(
                other.ticket is not task.ticket or other.number < task.number
                for other in self._waiting
            )

    def dispatch(self) -> None:
        with self._lock:
            for task in self._take_due():
                self._pool.submit(self._run, task)

    def _take_due(self) -> list[_Task]:
        """Resume the paused tasks whose turn it is, and return those that need a thread."""
        now, due = time.monotonic(), []
        self._cap_debts()
        while (task := self._best_waiting()) and self._has_room_for(task):
            self._waiting.remove(task)
            self._running.add(task)
            task.turn_ends_at = now + _TURN_SECONDS
            if task.resumed:
                task.resumed.set()
            else:
                task.resumed, self._started = threading.Event(), self._started + 1
                (job := task.ticket.job_usage).started += 1
                job.level = job.plus(_START_SECONDS, now)
                due.append(task)
        return due

    def _best_waiting(self) -> _Task | None:
        most = 2 * self._threads + _MAX_PAUSED_OF_A_JOB if self._started < self._max_started else 0
        able = (
            each for each in self._waiting if each.resumed or each.ticket.job_usage.started < most
        )
        return min(able, key=_Task.rank, default=None)

    def _has_room_for(self, task: _Task) -> bool:
        """A much better claim does not wait for a turn to end: one huge file takes a second.

        It takes one of as many spare slots as there are cores. No job gets every slot.
        """
        if len(self._running) < self._threads or task.ticket.abandoned:
            return True
        slots, job = 2 * self._threads, task.ticket.job_usage
        if sum(each.ticket.job_usage is job for each in self._running) >= slots - 1:
            return False
        return len(self._running) < slots and any(map(task.outranks, self._running))

    def charge(self, task: _Task) -> None:
        """Only the task's own thread may call this."""
        used, now = time.thread_time(), time.monotonic()
        with self._lock:
            for usage in (task.ticket.job_usage, task.ticket.usage):
                usage.level = usage.plus(used - task.charged_at, now)
        task.charged_at = used

    def _cap_debts(self) -> None:
        if len(jobs := {task.ticket.job_usage for task in self._waiting}) > 2:
            most = sorted(job.level for job in jobs)[len(jobs) // 2] + _MOST_DEBT
            for job in jobs if most > -math.inf else ():
                job.level = min(job.level, most)

    def _stop_running(self, task: _Task) -> None:
        self.charge(task)
        self._running.discard(task)

    def _run(self, task: _Task | None) -> None:
        """Run a task, and then the next that is due. Waking another thread for it costs more."""
        while task:
            _here.task, task.charged_at = task, time.thread_time()
            task.run()
            with self._lock:
                self._stop_running(task)
                self._started -= 1
                task.ticket.job_usage.started -= 1
                due = self._take_due()
                task = due.pop() if due else None
                for other in due:
                    self._pool.submit(self._run, other)
        _here.task = None


def take_turns() -> None:
    """Call this between the pieces of long work. Outside a task it does nothing."""
    task: _Task | None = getattr(_here, "task", None)
    if task is None or (now := time.monotonic()) < task.turn_ends_at:
        return
    if task.ticket.scheduler.has_rival(task):
        task.ticket.scheduler.pause(task)
    else:
        task.ticket.scheduler.charge(task)
        task.turn_ends_at = now + _TURN_SECONDS
    task.ticket.check()


def parts_in_turns(count: int, each: int) -> Iterator[slice]:
    """Cut `count` rows into parts of `each`, or of one, and take turns before every part."""
    for start in range(0, count, each := max(1, each)):
        take_turns()
        yield slice(start, start + each)


def in_parallel(work: Callable[[Item], None], items: Sequence[Item], threads: int) -> None:
    """Work on each item, here and in as many more tasks as get a turn, up to `threads` in all."""
    left, task = deque(items), getattr(_here, "task", None)

    def take_items() -> None:
        try:
            while (item := _next(left)) is not None:
                take_turns()
                work(item)
        finally:
            left.clear()  # after a failure, the others stop too

    if task is None or min(threads, len(items)) < 2:
        take_items()
        return
    scheduler = task.ticket.scheduler
    helpers = [
        scheduler.add(task.ticket, take_items, task.number)
        for _ in range(min(threads, len(items)) - 1)
    ]
    try:
        take_items()
    finally:  # the request's lease must outlast the helpers' memory
        begun = [each.result for each in helpers if not scheduler.withdraw(each)]
        if not all(each.done() for each in begun):
            scheduler.pause(task, until=lambda: wait(begun))
    for each in begun:
        each.result()
    if begun:
        task.ticket.check()


def _next(items: deque[Item]) -> Item | None:
    with suppress(IndexError):
        return items.popleft()
    return None
