"""The processes of one pass. Each has a thread here, which gives it one task at a time."""

import gc
import multiprocessing
import os
import queue
import signal
import socket
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from batchwell._core.cores import usable_cores
from batchwell._workers.messages import receive, send
from batchwell._workers.runner import Runner, Task
from batchwell.errors import StepFailed

# A fork need not pickle the steps. Elsewhere than on Linux, the system's libraries do not bear one.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"
_MOST_BY_DEFAULT = 8
_WATCH_SECONDS, _JOIN_SECONDS = 0.2, 5.0
_NO_SAMPLE = -1

Then = Callable[[Any], Any]
_Jobs = queue.SimpleQueue[tuple[Task, Then, Future[Any]] | None]


def default_workers() -> int:
    """A spawned worker runs the script again, which must be written for that."""
    if START_METHOD != "fork" or multiprocessing.current_process().daemon:
        return 0
    ranks = os.environ.get("LOCAL_WORLD_SIZE", "")
    share = usable_cores() // max(1, int(ranks) if ranks.isdecimal() else 1)
    return max(1, min(share, _MOST_BY_DEFAULT))


class Pool:
    """Runs tasks in so many processes, or with none on the thread that asks for the result."""

    def __init__(self, runners: Sequence[Runner | None], count: int) -> None:
        self._runners, self._jobs = runners, _Jobs()
        self._workers: list[_Worker] = []
        # Also as Python exits, which would abort the process if a thread were inside torch.
        self.close = weakref.finalize(self, _stop, self._workers, self._jobs, os.getpid())
        self._workers.extend(_Worker(runners, self._jobs) for _ in range(count))
        for worker in self._workers:  # only now, since a fork beside threads is a risk
            worker.thread.start()

    def submit(self, task: Task, then: Then) -> Callable[[], Any]:
        """Return a function that waits for what `then` makes of the task's result."""
        if not self._workers:
            return lambda: then(_runner(self._runners, task).beside_the_trainer(task))
        if not self.close.alive:
            raise SystemExit("batchwell cannot go on with a pass while Python is exiting")
        future: Future[Any] = Future()
        self._jobs.put((task, then, future))
        return future.result


class _Worker:
    """A process, and the thread that talks to it."""

    def __init__(self, runners: Sequence[Runner | None], jobs: _Jobs) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self._sample = context.RawValue("q", _NO_SAMPLE)  # the one that it is at
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(True)  # whatever `setdefaulttimeout` says
        given = runners, theirs, self._sample, os.getpid()
        self.process = context.Process(target=_work, args=given, name="batchwell", daemon=True)
        with theirs:
            self.process.start()
        self.thread = threading.Thread(
            target=self._serve, args=[jobs], name="batchwell-worker", daemon=True
        )

    def _serve(self, jobs: _Jobs) -> None:
        with self._channel:
            while job := jobs.get():
                task, then, future = job
                try:
                    future.set_result(then(self._ask(task)))
                except Exception as error:
                    future.set_exception(error)
                del job, task, then, future  # or it would keep a batch

    def _ask(self, task: Task) -> Any:
        try:
            send(self._channel, task)
            answer = receive(self._channel)
        except OSError:
            raise self._death(task) from None
        if isinstance(answer, StepFailed):
            raise answer
        return answer

    def _death(self, task: Task) -> StepFailed:
        self.process.join(_JOIN_SECONDS)
        status, sample = self.process.exitcode or 0, self._sample.value
        how = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit({status})"
        where = f"at sample {sample}"
        if sample == _NO_SAMPLE:
            where = f"before it gave the batch that begins with sample {task.arrays['indices'][0]}"
        return StepFailed(
            f"a worker ended by {how} {where}. If memory ran out, give fewer workers. To debug a "
            "step, give workers=0"
        )


def _stop(workers: list[_Worker], jobs: _Jobs, owner: int) -> None:
    if os.getpid() != owner:  # a forked child, whose parent still needs them
        return
    for worker in workers:
        worker.process.kill()
        jobs.put(None)
    for worker in workers:
        worker.process.join(_JOIN_SECONDS)
        if worker.thread.is_alive() and worker.thread is not threading.current_thread():
            worker.thread.join(_JOIN_SECONDS)


def _runner(runners: Sequence[Runner | None], task: Task) -> Runner:
    runner = runners[task.view]
    assert runner
    return runner


def _work(
    runners: Sequence[Runner | None], channel: socket.socket, sample: Any, trainer: int
) -> None:
    """All that a worker does."""
    gc.freeze()  # a collection would copy every page that it shares with the trainer
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the trainer
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the trainer's handler may save a checkpoint
    threading.Thread(target=_end_with, args=[trainer], daemon=True).start()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    channel.setblocking(True)

    def note(index: int) -> None:
        sample.value = index

    with suppress(ConnectionError):
        while True:
            task = receive(channel)
            answer: Any = None  # frees the last one's buffers for this one
            try:
                answer = _runner(runners, task)(task, note)
                note(_NO_SAMPLE)
            except Exception as error:
                trace = "".join(traceback.format_exception(error.__cause__ or error))
                answer = StepFailed(f"{error}\n\nIn the worker:\n{trace}")
            send(channel, answer)


def _end_with(trainer: int) -> None:
    """The socket would not tell: other forks hold the trainer's end of it, and a step may hang."""
    while os.getppid() == trainer:
        time.sleep(_WATCH_SECONDS)
    os._exit(0)
