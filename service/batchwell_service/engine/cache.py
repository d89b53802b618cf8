"""A cache that is bounded in bytes and drops the least recently used."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, TypeVar, cast

Value = TypeVar("Value")

_MAX_ENTRIES = 1024  # tiny values still cost their keys


class ByteCache:
    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.used_bytes = 0
        self._entries: OrderedDict[Hashable, tuple[Future[Any], int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable, nbytes: int, build: Callable[[], Value]) -> Value:
        """Return the value for a key. Threads that miss together build it once."""
        if nbytes > self.max_bytes:
            return build()
        with self._lock:
            missing = key not in self._entries
            if missing:
                while self.used_bytes + nbytes > self.max_bytes or len(self) >= _MAX_ENTRIES:
                    self._drop(next(iter(self._entries)))
                self._entries[key] = Future(), nbytes
                self.used_bytes += nbytes
            self._entries.move_to_end(key)
            promise = self._entries[key][0]
        if missing:
            try:
                promise.set_result(build())
            except BaseException as error:
                promise.set_exception(error)
                with self._lock:
                    self._drop(key)
        return cast(Value, promise.result())

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self.used_bytes = 0

    def __len__(self) -> int:
        return len(self._entries)

    def _drop(self, key: Hashable) -> None:
        if key in self._entries:
            self.used_bytes -= self._entries.pop(key)[1]
