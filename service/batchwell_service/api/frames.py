"""The body of /stream: frames that are made while earlier ones are being sent."""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Sequence

from fastapi import Response
from starlette.types import Receive, Scope, Send

from batchwell._protocol.wire import Bytes
from batchwell.errors import BatchwellError
from batchwell_service.api.budget import Lease

log = logging.getLogger("batchwell.http")

Render = Callable[[Sequence[int]], "asyncio.Future[list[Bytes]]"]

# Small batches are made in groups, since each trip to a thread costs as much as a small batch.
_GROUP_BYTES, _GROUP_STEPS = 4 << 20, 32
# uvloop holds the GIL while it writes, and a thread needs the GIL to begin a group. So several are
# begun before each write. With only one, `realnvp` is a quarter slower.
_GROUPS_AHEAD = 3


class Frames(Response):
    """A streamed response. It makes frames in groups, and reads ahead while memory is plentiful."""

    def __init__(
        self,
        steps: range,
        frame_bytes: int,
        memory: Callable[[int], int],
        render: Render,
        lease: Lease,
        headers: dict[str, str],
    ) -> None:
        """`memory` says how many bytes it takes to make a number of frames together."""
        super().__init__(media_type="application/octet-stream", headers=headers)
        group = max(1, min(_GROUP_BYTES // frame_bytes, _GROUP_STEPS, len(steps)))
        while group > 1 and not lease.could_hold(memory(group)):
            group //= 2
        self._group_bytes, self._render, self._lease = memory(group), render, lease
        # The first batch goes alone, since a trainer is waiting for it.
        self._to_make = deque(
            [steps[:1], *(steps[n : n + group] for n in range(1, len(steps), group))]
        )
        self._making: deque[asyncio.Future[list[Bytes]]] = deque()

    async def begin(self) -> "Frames":
        """Make the first batch before the status is sent, so that a failure can be an error."""
        await self._lease.reserve(self._group_bytes)
        self._make_next()
        await self._making[0]
        return self

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def wait_for_disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        gone = asyncio.ensure_future(wait_for_disconnect())
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while self._making:
                await self._send_group(send)
                if gone.done():
                    return
            await send({"type": "http.response.body"})
        except BatchwellError as error:
            # The status has gone. The client asks again from the cut, and then gets this error.
            log.warning("a stream was cut: %s", error)
        finally:
            gone.cancel()
            # The lease must outlast the memory that it stands for.
            await asyncio.gather(*self._making, return_exceptions=True)
            self._making.clear()

    async def _send_group(self, send: Send) -> None:
        frames = await self._making.popleft()
        while self._to_make and len(self._making) < _GROUPS_AHEAD:
            if not self._lease.reserve_if_plentiful(self._group_bytes):
                break
            self._make_next()
        while frames:  # a frame goes back to the pool as soon as the socket has taken it
            await send(
                {"type": "http.response.body", "body": frames.pop(0).data, "more_body": True}
            )
        await send({"type": "http.response.body", "more_body": True})  # waits for the last frame
        if self._making:
            self._lease.release(self._group_bytes)
        elif self._to_make:
            self._make_next()

    def _make_next(self) -> None:
        self._making.append(self._render(self._to_make.popleft()))
