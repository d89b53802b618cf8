"""Runs a generator ahead of its consumer, on threads that end when the consumer does."""

import atexit
import itertools
import os
import queue
import threading
import time
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")

_END: Any = object()
_JOIN_SECONDS = 0.5  # only a name look-up or a connect cannot be interrupted; it ends by itself
_EXIT_SECONDS = 5.0

_stop_by_thread: dict[threading.Thread, Callable[[float], None]] = {}


@atexit.register
def _stop_all() -> None:
    """Python kills daemon threads as it exits, and one that is inside torch aborts the process."""
    for stop in set(_stop_by_thread.copy().values()):
        stop(_EXIT_SECONDS)


def prefetch(
    source: Generator[Item, None, None],
    finish: Callable[[Item], Made],
    depth: int,
    interrupt: Callable[[], None],
    threads: int = 1,
) -> Generator[Made, None, None]:
    """Yield the source's items, finished and in order, with at most `depth` made ahead.

    The threads read the source in turn, and finish at the same time. `interrupt` must unblock it.
    """
    if depth == 0:
        with closing(source):
            yield from map(finish, source)
        return

    # SimpleQueue is safe to use from a finalizer, which is where an abandoned iterator ends.
    made: queue.SimpleQueue[tuple[int | None, Any]] = queue.SimpleQueue()
    permits: queue.SimpleQueue[bool] = queue.SimpleQueue()
    for _ in range(depth):
        permits.put(True)
    stopping, owner = False, os.getpid()
    reading, numbers = threading.Lock(), itertools.count()

    def produce() -> None:
        item: Any = None
        try:
            while item is not _END and permits.get() and not stopping:
                with reading:
                    number = next(numbers)
                    item = next(source, _END)
                item = item if item is _END or stopping else finish(item)
                if not stopping:
                    made.put((number, item))
                item = item if item is _END else None
        except BaseException as error:
            made.put((number, error))
        finally:
            with reading:
                source.close()
            _stop_by_thread.pop(threading.current_thread(), None)

    def stop(seconds: float) -> None:
        nonlocal stopping
        if os.getpid() != owner:  # a forked child shares the socket, and must leave it open
            return
        stopping, deadline = True, time.monotonic() + seconds
        for _ in workers:
            permits.put(False)
        # Quietly ends a daemon thread that is still consuming.
        made.put((None, SystemExit("batchwell cannot go on with a pass while Python is exiting")))
        interrupt()
        for worker in workers if threading.current_thread() not in workers else ():
            if worker.is_alive():
                worker.join(max(0, deadline - time.monotonic()))

    workers = [
        threading.Thread(target=produce, name="batchwell-prefetch", daemon=True)
        for _ in range(min(threads, depth))
    ]
    early: dict[int | None, Any] = {}
    try:
        for worker in workers:
            _stop_by_thread[worker] = stop
            worker.start()
        for due in itertools.count():
            while due not in early and None not in early:
                early.update([made.get()])
            if (item := early.pop(due if due in early else None)) is _END:
                return
            if isinstance(item, BaseException):
                raise item
            permits.put(True)
            yield item
    finally:
        if not stopping:
            stop(_JOIN_SECONDS)
