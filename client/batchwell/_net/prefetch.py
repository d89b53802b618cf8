"""Runs a generator ahead of its consumer, on a thread that ends when the consumer does."""

import os
import queue
import threading
from collections.abc import Callable, Generator
from contextlib import closing
from typing import Any, TypeVar

Item = TypeVar("Item")

_END = object()
_JOIN_SECONDS = 0.5  # only a name look-up or a connect cannot be interrupted; it ends by itself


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
                    made.put(item := next(source, _END))
                    if item is _END:
                        return
                    del item
        except BaseException as error:
            made.put(error)

    thread = threading.Thread(target=produce, name="batchwell-prefetch", daemon=True)
    thread.start()
    try:
        while (item := made.get()) is not _END:
            if isinstance(item, BaseException):
                raise item
            permits.put(True)
            yield item
    finally:
        if os.getpid() == owner:  # a forked child shares the socket, and must leave it open
            stopping = True
            permits.put(False)
            interrupt()
            if thread is not threading.current_thread():
                thread.join(_JOIN_SECONDS)
