"""What a `DataLoader` tells its user."""

import logging
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

log = logging.getLogger("batchwell")

_PATIENCE_SECONDS = 5.0


class CannotHelp(Exception):
    """The loader is to be torch's. The message says why."""


@cache
def say_once_why(why: str) -> None:
    log.warning("batchwell.DataLoader is torch's loader here, since %s", why)


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Say so if it takes long."""
    line = f"batchwell is waiting for {what}\n"
    (timer := threading.Timer(_PATIENCE_SECONDS, sys.stderr.write, [line])).start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()  # the caller may fork next
