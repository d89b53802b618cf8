"""The memory of all requests in flight. It is reserved before it is allocated.

Only the event loop's thread touches a budget, so there is no lock.
"""

import asyncio
from contextlib import suppress

from fastapi import Request

from batchwell.errors import Busy, TooLarge

_PICTURE_SHARE = 0.75  # uploads and previews can never shut the trainers out
_READ_AHEAD_SHARE = 0.5


class Budget:
    """How many bytes all requests may hold together, and how many they hold now."""

    def __init__(self, max_bytes: int, wait_seconds: float) -> None:
        self.max_bytes, self.wait_seconds = max_bytes, wait_seconds
        self.used_bytes = self.picture_bytes = 0
        self.freed = asyncio.Event()


class Lease:
    """One request's part of the budget. The gate closes it when the response has left."""

    def __init__(self, budget: Budget) -> None:
        self._budget, self._bytes, self._picture_bytes = budget, 0, 0

    @staticmethod
    def of(request: Request) -> "Lease":
        lease: Lease = request.scope["batchwell.lease"]
        return lease

    async def reserve(self, nbytes: int, for_pictures: bool = False) -> None:
        """Add to the lease, after a short wait if need be."""
        budget = self._budget
        allowed = int(budget.max_bytes * (_PICTURE_SHARE if for_pictures else 1))
        if self._bytes + nbytes > allowed:
            raise TooLarge(
                f"the request needs {self._bytes + nbytes:,} bytes of memory, past the limit of "
                f"{allowed:,}: ask for less at once"
            )

        def take() -> bool:
            fits = budget.used_bytes + nbytes <= budget.max_bytes
            if fits := fits and not (for_pictures and budget.picture_bytes + nbytes > allowed):
                self._add(nbytes, nbytes if for_pictures else 0)
            return fits

        async def take_when_freed() -> None:
            while not take():
                budget.freed.clear()
                await budget.freed.wait()

        if take():
            return
        with suppress(asyncio.TimeoutError):
            return await asyncio.wait_for(take_when_freed(), budget.wait_seconds)
        raise Busy(f"the service's {budget.max_bytes:,} bytes for requests are in use: ask again")

    def could_hold(self, nbytes: int) -> bool:
        """Whether this much more would fit, if no other request held any."""
        return self._bytes + nbytes <= self._budget.max_bytes

    def reserve_if_plentiful(self, nbytes: int) -> bool:
        """Add to the lease what would only make the request faster."""
        budget = self._budget
        if plentiful := budget.used_bytes + nbytes <= budget.max_bytes * _READ_AHEAD_SHARE:
            self._add(nbytes, 0)
        return plentiful

    def release(self, nbytes: int) -> None:
        self._add(-nbytes, 0)

    def close(self) -> None:
        self._add(-self._bytes, -self._picture_bytes)

    def _add(self, nbytes: int, picture_bytes: int) -> None:
        self._bytes += nbytes
        self._picture_bytes += picture_bytes
        self._budget.used_bytes += nbytes
        self._budget.picture_bytes += picture_bytes
        if nbytes < 0:
            self._budget.freed.set()
