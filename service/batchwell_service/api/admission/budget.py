"""The memory of all requests in flight. It is reserved before it is allocated.

Only the event loop's thread changes a budget, so there is no lock.

- A request that does not fit waits its turn for `BATCHWELL_BUDGET_WAIT`, and then gets a 503, which
  clients retry.
- Large requests, uploads and previews always leave some of the budget to small requests and to open
  streams.
- A stream makes up to 16 MiB or four batches ahead, while half the budget is free.
- When others wait, a stream whose trainer is not reading gives its batches up, and makes them again
  later. So ranks that wait for each other do not block each other, however small the budget is.
  They only run slower.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from batchwell.errors import Busy, TooLarge

_PICTURE_SHARE = 0.75  # uploads and previews can never shut the trainers out
_KEPT_SHARE, _SMALL_SHARE = 1 / 16, 1 / 64  # large requests leave the first to those of the second
_PINNED_SHARE = 0.25
_STREAM_BYTES = 256 << 10  # what an open stream holds outside its lease: its state, and two copies
_RECLAIM_SECONDS = 0.02
_MID_STREAM_SECONDS = 10  # well inside a client's timeout


@dataclass(eq=False)
class _Wish:
    """A reservation that waits."""

    lease: "Lease"
    nbytes: int
    for_pictures: bool
    mid_stream: bool
    granted: asyncio.Future[None]


class Budget:
    """How many bytes all requests may hold together, how many they hold, and who waits for some."""

    def __init__(self, max_bytes: int, wait_seconds: float) -> None:
        self.max_bytes, self.wait_seconds = max_bytes, wait_seconds
        self.max_picture_bytes = int(max_bytes * _PICTURE_SHARE)
        self.used_bytes = self.picture_bytes = self.pinned_bytes = 0
        self.wishes: list[_Wish] = []
        # For each open stream, a call that frees what it holds if it is paused.
        self.streams: set[Callable[[], None]] = set()
        self._reclaiming: asyncio.TimerHandle | None = None

    def grant(self) -> None:
        """Grant wishes in order. Only a small one may overtake."""
        held_up = False
        # A new request gives up sooner than a stream does, and so goes first.
        for wish in sorted(self.wishes, key=lambda each: each.mid_stream):
            if self._exceeds_picture_share(wish):
                continue
            if self.fits(wish.nbytes) and (self._is_small(wish.nbytes) or not held_up):
                self.wishes.remove(wish)
                wish.lease.add(wish.nbytes, wish.for_pictures)
                wish.granted.set_result(None)
            else:
                held_up = True
        if self.wishes and not self._reclaiming:
            loop = asyncio.get_running_loop()
            self._reclaiming = loop.call_later(_RECLAIM_SECONDS, self._reclaim)

    def fits(self, nbytes: int) -> bool:
        kept = self.max_bytes * _KEPT_SHARE
        kept += min(len(self.streams) * _STREAM_BYTES, 2 * kept)
        # One that needs most of the budget would otherwise never be served.
        if self._is_small(nbytes) or nbytes > self.max_bytes / 2:
            kept = 0
        return self.used_bytes + nbytes <= self.max_bytes - kept

    def is_short(self) -> bool:
        """Whether a request waits for memory that a stream could give up."""
        return not all(map(self._exceeds_picture_share, self.wishes))

    def _exceeds_picture_share(self, wish: _Wish) -> bool:
        return wish.for_pictures and self.picture_bytes + wish.nbytes > self.max_picture_bytes

    def _is_small(self, nbytes: int) -> bool:
        return nbytes <= self.max_bytes * _SMALL_SHARE

    def _reclaim(self) -> None:
        for reclaim in list(self.streams):
            if self.is_short():
                reclaim()
        self._reclaiming = None
        self.grant()


class Lease:
    """One request's part of the budget. The gate closes it when the response has left."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._bytes = self._picture_bytes = self._pinned_bytes = 0

    async def reserve(
        self, nbytes: int, for_pictures: bool = False, mid_stream: bool = False
    ) -> None:
        """Add to the lease, after a short wait if need be."""
        budget = self.budget
        allowed = budget.max_picture_bytes if for_pictures else budget.max_bytes
        if self._bytes + nbytes > allowed:
            raise TooLarge(
                f"the request needs {self._bytes + nbytes:,} bytes of memory, past the limit of "
                f"{allowed:,}: ask for less at once"
            )
        wish = _Wish(self, nbytes, for_pictures, mid_stream, asyncio.Future())
        budget.wishes.append(wish)
        budget.grant()
        if wish.granted.done():
            return
        try:
            seconds = _MID_STREAM_SECONDS if mid_stream else budget.wait_seconds
            await asyncio.wait([wish.granted], timeout=seconds)
        finally:
            if not wish.granted.done():
                budget.wishes.remove(wish)
                budget.grant()
        if not wish.granted.done():
            raise Busy(
                f"the service's {budget.max_bytes:,} bytes for requests are in use: ask again"
            )

    def reserve_if_spare(self, nbytes: int, share: float) -> bool:
        """Add to the lease if nobody waits, and no more than this share would then be in use."""
        budget = self.budget
        within_share = budget.used_bytes + nbytes <= budget.max_bytes * share
        if spare := within_share and budget.fits(nbytes) and not budget.is_short():
            self.add(nbytes)
        return spare

    def pin(self, nbytes: int, room_for: int) -> bool:
        """Mark bytes of the lease as beyond reclaiming, if plenty of room stays for a frame."""
        budget = self.budget
        if allowed := budget.pinned_bytes + nbytes <= (budget.max_bytes - room_for) * _PINNED_SHARE:
            self._pinned_bytes += nbytes
            budget.pinned_bytes += nbytes
        return allowed

    def unpin(self) -> None:
        self.budget.pinned_bytes -= self._pinned_bytes
        self._pinned_bytes = 0

    def add(self, nbytes: int, for_pictures: bool = False) -> None:
        self._bytes += nbytes
        self.budget.used_bytes += nbytes
        if for_pictures:
            self._picture_bytes += nbytes
            self.budget.picture_bytes += nbytes

    def release(self, nbytes: int) -> None:
        self.add(-min(nbytes, self._bytes))  # a callback may come after the lease has been closed
        if self.budget.wishes:
            self.budget.grant()

    def close(self) -> None:
        self.unpin()
        self.add(-self._picture_bytes, for_pictures=True)
        self.release(self._bytes)
