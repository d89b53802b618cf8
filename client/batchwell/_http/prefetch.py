"""Runs a generator ahead of its consumer, on a thread that ends when the consumer does."""

import atexit
import os
import queue
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

Item = TypeVar("Item")

_END = object()
_JOIN_SECONDS = 0.5  # only a name look-up or a connect cannot be interrupted; it ends by itself
_EXIT_SECONDS = 5.0

_stop_by_thread: dict[threading.Thread, Callable[[float], None]] = {}


@atexit.register
def _stop_all() -> None:
    """Python kills daemon threads as it exits, and one that is inside torch aborts the process."""
    for stop in _stop_by_thread.copy().values():
        stop(_EXIT_SECONDS)


def prefetch(
    source: Generator[Item, None, None], depth: int, interrupt: Callable[[], None]
) -> Generator[Item, None, None]:
    """Yield the source's items, with at most `depth` made ahead. `interrupt` must unblock it."""
    if depth == 0:
        yield from source
        return

    # SimpleQueue is safe to use from a finalizer, which is where an abandoned iterator ends.
    made: queue.SimpleQueue[Any] = queue.SimpleQueue()
    permits: queue.SimpleQueue[bool] = queue.SimpleQueue()
    for _ in range(depth):
        permits.put(True)
    stopping, owner = False, os.getpid()

    def produce() -> None:
        try:
            with closing(source):
                while permits.get() and not stopping:
                    item = next(source, _END)
                    if not stopping:
                        made.put(item)
                    if item is _END:
                        return
                    del item
        except BaseException as error:
            made.put(error)
        finally:
            _stop_by_thread.pop(thread, None)

    def stop(seconds: float) -> None:
        nonlocal stopping
        if os.getpid() == owner:  # a forked child shares the socket, and must leave it open
            stopping = True
            permits.put(False)
            # Quietly ends a daemon thread that is still consuming.
            made.put(SystemExit("batchwell cannot go on with a pass while Python is exiting"))
            interrupt()
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(seconds)

    thread = threading.Thread(target=produce, name="batchwell-prefetch", daemon=True)
    _stop_by_thread[thread] = stop
    thread.start()
    try:
        while (item := made.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            permits.put(True)
            yield item
    finally:
        if not stopping:
            stop(_JOIN_SECONDS)
