"""A cache that is bounded in bytes and drops the least recently used."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

Value = TypeVar("Value")

_MAX_ENTRIES = 1024  # tiny values still cost their keys


@dataclass
class _Entry:
    """A cached value, or the promise of one that a thread is building."""

    nbytes: int
    promise: Future[Any] = field(default_factory=Future)
    used_at: float = 0.0


class ByteCache:
    """Values by key, within a number of bytes. Threads that miss a key together build it once."""

    def __init__(self, max_bytes: int, in_use_seconds: float = 10) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self._in_use_seconds = in_use_seconds
        self._entries: OrderedDict[Hashable, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, nbytes: int, build: Callable[[], Value]) -> Value:
        found = self.get_if_room(key, nbytes, build, evicts=True)
        return build() if found is None else found

    def get_if_room(
        self, key: Hashable, nbytes: int, build: Callable[[], Value], evicts: bool = False
    ) -> Value | None:
        """Return None rather than drop a value that is in use, unless it `evicts` those too.

        Two jobs whose values do not fit together would otherwise rebuild them for every batch.
        """
        entry, missing = self._claim(key, nbytes, 0 if evicts else self._in_use_seconds)
        if entry and missing:
            self._build(key, entry, build)
        return cast(Value, entry.promise.result()) if entry else None

    def get_later(self, key: Hashable, nbytes: int, build: Callable[[], Value]) -> Value | None:
        """As `get_if_room`, but return None while a thread of its own builds the value."""
        entry, missing = self._claim(key, nbytes, self._in_use_seconds)
        if missing:
            threading.Thread(target=self._build, args=(key, entry, build), name="upload").start()
        ready = entry and not missing and entry.promise.done()
        return cast(Value, entry.promise.result()) if entry and ready else None

    def peek(self, key: Hashable) -> Any:
        """Return a value if it is there, and else None."""
        with self._lock:
            if (entry := self._entries.get(key)) is None:
                return None
            self._entries.move_to_end(key)
            entry.used_at = time.monotonic()
        return entry.promise.result()

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.used_bytes = 0

    def _claim(
        self, key: Hashable, nbytes: int, spare_seconds: float
    ) -> tuple[_Entry | None, bool]:
        """Return the key's entry if there is room, and whether the caller is to build its value."""
        with self._lock:
            if missing := key not in self._entries:
                if not self._make_room(nbytes, time.monotonic() - spare_seconds):
                    return None, False
                self._entries[key] = _Entry(nbytes)
                self.used_bytes += nbytes
            self._entries.move_to_end(key)
            entry = self._entries[key]
            entry.used_at = time.monotonic()
            return entry, missing

    def _build(self, key: Hashable, entry: _Entry, build: Callable[[], Any]) -> None:
        try:
            entry.promise.set_result(build())
        except BaseException as error:
            entry.promise.set_exception(error)
            with self._lock:
                self._drop(key)

    def _make_room(self, nbytes: int, used_before: float) -> bool:
        while self.used_bytes + nbytes > self.max_bytes or len(self._entries) >= _MAX_ENTRIES:
            oldest = next(iter(self._entries), None)
            if nbytes > self.max_bytes or self._entries[oldest].used_at > used_before:
                return False
            self._drop(oldest)
        return True

    def _drop(self, key: Hashable) -> None:
        if key in self._entries:
            self.used_bytes -= self._entries.pop(key).nbytes
