"""One request's work on the scheduler's threads. It stops when the client has gone."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from starlette.types import Receive

from batchwell_service.engine.scheduler import Ticket

Result = TypeVar("Result")

_BRIEF_SECONDS = 0.01  # a request that ends sooner is not worth watching


class Work:
    """The gate makes one for each request, and closes it when the response has left."""

    def __init__(self, ticket: Ticket, receive: Receive) -> None:
        self._ticket, self._receive = ticket, receive
        self._watching: asyncio.TimerHandle | asyncio.Future[None] | None = None

    @property
    def abandoned(self) -> bool:
        return self._ticket.abandoned

    def guard_with(self, check: Callable[[], None]) -> None:
        """Have this called during the work. It has just passed."""
        self._ticket.guard, self._ticket.guarded_at = check, time.monotonic()

    def start(self, work: Callable[..., Result], *arguments: Any) -> asyncio.Future[Result]:
        """Start work now, whenever it is awaited. The request's body must have been read."""
        if not self._watching:
            self._watching = asyncio.get_running_loop().call_later(_BRIEF_SECONDS, self._watch)
        return asyncio.wrap_future(self._ticket.submit(partial(work, *arguments)))

    def abandon(self) -> None:
        self._ticket.abandon()

    def close(self) -> None:
        if self._watching:
            self.abandon()  # a server may cancel a request, as Ray does when its client has gone
            self._watching.cancel()
            self._watching = None  # its traceback leads back here

    def _watch(self) -> None:
        self._watching = asyncio.ensure_future(self._abandon_on_disconnect())

    async def _abandon_on_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        self.abandon()
