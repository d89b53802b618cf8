"""Reuse of large buffers. A fresh one costs a page fault for every 4 KiB that is written."""

import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from batchwell._core.arrays import Bytes

_SMALL = 1 << 16  # malloc already reuses blocks this small
_ALIGNMENT = 64


class BufferPool:
    """Lends buffers, and takes one back only when its last view is gone.

    It has no lock, since a buffer may come back from the garbage collector in any thread, or in
    a forked child. Each operation on a deque is atomic.
    """

    def __init__(self, max_idle_bytes: int, max_idle_buffers: int = 64) -> None:
        self._max_idle_bytes = max_idle_bytes
        self._idle: deque[Bytes] = deque(maxlen=max_idle_buffers)
        self._lent: dict[int, tuple[object, Bytes]] = {}
        self.spare_bytes: Callable[[], int] = lambda: max_idle_bytes  # a limit that may change

    def take(self, nbytes: int) -> Bytes:
        if nbytes < _SMALL:
            return np.empty(nbytes, np.uint8)
        backing = self._find(nbytes)
        if backing is None:  # with room to spare, so that a slightly larger request can reuse it
            self._trim()
            backing = np.empty(nbytes + nbytes // 8, np.uint8)
            backing = backing[-backing.ctypes.data % _ALIGNMENT :]
        # Every view keeps `lease` alive: numpy follows bases only as far as the last array.
        lease = np.frombuffer(backing.data, np.uint8)
        watch = weakref.ref(lease, self._give_back)
        self._lent[id(watch)] = watch, backing
        return lease[:nbytes]

    def _find(self, nbytes: int) -> Bytes | None:
        try:
            for _ in range(len(self._idle)):
                backing = self._idle.pop()  # the latest is the likeliest to be in the CPU's cache
                if nbytes <= len(backing) <= 2 * nbytes:
                    return backing
                self._idle.appendleft(backing)
        except IndexError:  # another thread took the last. `suppress` costs more than all this
            pass
        return None

    def _give_back(self, watch: object) -> None:
        self._idle.append(self._lent.pop(id(watch))[1])
        self._trim()

    def _trim(self) -> None:
        allowed = min(self._max_idle_bytes, self.spare_bytes())
        while sum(map(len, self._idle.copy())) > max(allowed, 0):
            with suppress(IndexError):
                self._idle.popleft()


# The client's own. A pass over photographs has 300 MiB in use, which the next pass needs again.
buffers = BufferPool(max_idle_bytes=512 << 20, max_idle_buffers=16)
