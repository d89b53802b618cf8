"""The body of /stream: frames that are made while earlier ones are being sent.

A trainer that does not read must not hold memory that others wait for. Any frame can be made again,
so such a stream drops its frames, even one that is half sent. Only what the socket's transport has
been given cannot be dropped. So frames are handed over whole while few bytes are pinned in that
way, and otherwise as small copies.
"""

import asyncio
import logging
import operator
import time
from bisect import bisect_right
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from fastapi import Response
from starlette.types import Receive, Scope, Send

from batchwell._core.arrays import Bytes
from batchwell.errors import BatchwellError
from batchwell_service.api.admission.budget import Lease
from batchwell_service.api.admission.work import Work
from batchwell_service.engine.scheduler import Abandoned

log = logging.getLogger("batchwell.http")

# Small batches are made in groups, since each trip to a thread costs as much as a small batch.
_GROUP_BYTES, _GROUP_STEPS = 4 << 20, 32
_TINY_BYTES = 64 << 10  # frames that fit in this together take hardly longer than one
# uvloop holds the GIL while it writes, and a thread needs the GIL to begin a group. So several are
# begun before each write. With only one, `realnvp` is a quarter slower.
_GROUPS_AHEAD = 3
_READ_AHEAD_SHARE = 0.5  # of the budget
_COPIED_BYTES = 64 << 10
_JOINED_BYTES = 256 << 10  # tiny frames cost less to copy than to write one by one
# A reader counts as paused after as long as it took to make a group, within these bounds.
_LEAST_PATIENCE, _MOST_PATIENCE = 0.02, 0.2
_SLOW_READERS_PATIENCE = 1.0


class FrameSource(NamedTuple):
    """What a stream needs to know of its job."""

    ends: list[int]  # for each step, the bytes of the body up to the end of its frame
    scratch_bytes: Callable[[int], int]  # to make a number of frames together
    render: Callable[[range], "asyncio.Future[list[Bytes]]"]
    before_sending: Callable[[range], None]  # it may raise, to cut the stream


class _Group(NamedTuple):
    """Frames that are made together. Each leaves the list as it is sent."""

    stop: int  # the step after its last
    frames: "asyncio.Future[list[Bytes]]"


class Stream(Response):
    """A streamed response. It makes frames in groups, and reads ahead while memory is plentiful."""

    def __init__(
        self, steps: range, source: FrameSource, lease: Lease, work: Work, headers: dict[str, str]
    ) -> None:
        super().__init__(media_type="application/octet-stream", headers=headers)
        self._source, self._lease, self._work = source, lease, work
        self._first, self._offsets = steps.start, [0, *source.ends]
        largest = max(map(operator.sub, source.ends, self._offsets))
        self._room = largest + source.scratch_bytes(1)  # to make any one frame
        self._step, self._stop = steps.start, steps.stop
        self._sent_bytes = 0  # of the frame of `_step`
        self._groups: deque[_Group] = deque()  # they follow each other, from `_step` on
        self._sending_since: float | None = None
        self._making_seconds, self._least_patience = 0.0, _LEAST_PATIENCE
        self._dropped_step: int | None = None
        # A tiny frame that takes much memory to make, as from large images, also takes long.
        self._tiny_bytes = _TINY_BYTES if source.scratch_bytes(1) <= _TINY_BYTES else 0

    async def begin(self) -> "Stream":
        """Make the first batch before the status is sent, so that a failure can be an error."""
        if self._offsets[min(2, len(self._offsets) - 1)] <= self._tiny_bytes:
            await self._try_several()
        if not self._groups:
            await self._lease.reserve(self._memory(self._step, 1))
            try:
                await self._make(1).frames  # alone, since a trainer is waiting for it
            except Exception:
                self._groups.clear()  # its future holds the error, whose traceback leads back here
                raise
        return self

    async def _try_several(self) -> None:
        """Begin with a group of tiny frames. A fault in a later one must not withhold the first."""
        try:
            if self._make_if_spare(_READ_AHEAD_SHARE):
                await self._groups[0].frames
        except BatchwellError:
            self._tiny_bytes = 0
            self._lease.release(self._frame_bytes(self._step, self._groups.pop().stop - self._step))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._lease.budget.streams.add(self._drop_if_paused)
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            while self._step < self._stop:
                if self._work.abandoned:
                    return
                await self._send_some(send)
            await send({"type": "http.response.body"})
        except Abandoned:
            pass
        except BatchwellError as error:
            # The status has gone. The client asks again from the cut, and then gets this error.
            log.warning("a stream was cut: %s", error)
        finally:
            self._lease.budget.streams.remove(self._drop_if_paused)
            if self._groups:  # the lease must outlast the memory that it stands for
                self._work.abandon()
                made = (group.frames for group in self._groups)
                await asyncio.gather(*made, return_exceptions=True)
                self._groups.clear()

    async def _send_some(self, send: Send) -> None:
        if not (self._groups or self._make_if_spare(share=1)):
            await self._lease.reserve(self._memory(self._step, 1), mid_stream=True)
            self._make(1)
        frames = await self._groups[0].frames
        # Tiny frames are made in Python, which would keep the first ones from the socket.
        is_urgent = self._step == self._first and len(frames) > 1
        while not is_urgent and len(self._groups) <= _GROUPS_AHEAD:
            if not self._make_if_spare(_READ_AHEAD_SHARE):
                break
        self._sending_since = time.monotonic()
        if self._lease.pin(self._frame_bytes(self._step, len(frames)), room_for=self._room):
            await self._send_whole(frames, send)
        else:
            await _send_body(self._take_copy(frames), send)
        self._sending_since = None

    async def _send_whole(self, frames: list[Bytes], send: Send) -> None:
        steps = range(self._step, self._groups.popleft().stop)
        self._source.before_sending(steps[1:] if self._sent_bytes else steps)
        frames[0] = frames[0][self._sent_bytes :]
        self._step, self._sent_bytes = steps.stop, 0
        if len(frames) > 1 and sum(map(len, frames)) <= _JOINED_BYTES:
            frames[:] = [np.concatenate(frames)]
        while frames:  # a frame goes back to the pool as soon as the socket has taken it
            await _send_body(frames.pop(0).data, send)
        await _send_body(b"", send)  # waits for the last frame
        self._lease.unpin()
        self._lease.release(self._frame_bytes(steps.start, len(steps)))

    def _take_copy(self, frames: list[Bytes]) -> bytes:
        if not self._sent_bytes:
            self._source.before_sending(range(self._step, self._step + 1))
        piece = frames[0][self._sent_bytes :][:_COPIED_BYTES].tobytes()
        self._sent_bytes += len(piece)
        if self._sent_bytes == len(frames[0]):
            del frames[0]
            self._step, self._sent_bytes = self._step + 1, 0
            if not frames:
                self._groups.popleft()
            self._lease.release(self._frame_bytes(self._step - 1, 1))
        return piece

    def _drop_if_paused(self) -> None:
        patience = max(self._least_patience, min(self._making_seconds, _MOST_PATIENCE))
        if self._sending_since is None or time.monotonic() - self._sending_since < patience:
            return
        while self._groups and (made := self._groups[-1].frames).done() and not made.exception():
            stop = self._groups.pop().stop
            if not self._groups:
                if self._dropped_step == self._step:  # twice in one frame: it is slow, not paused
                    self._least_patience = min(4 * patience, _SLOW_READERS_PATIENCE)
                self._dropped_step = self._step
            count = len(made.result())
            made.result().clear()
            self._lease.release(self._frame_bytes(stop - count, count))

    def _make_if_spare(self, share: float) -> bool:
        if (first := self._first_unmade()) == self._stop:
            return False
        at = first - self._first
        ends = self._offsets[at] + _GROUP_BYTES, self._offsets[at] + self._tiny_bytes
        fitting, tiny = (bisect_right(self._offsets, end) - 1 - at for end in ends)
        count = max(1, min(fitting, _GROUP_STEPS, max(2 * at, tiny)))  # the first are waited for
        if spare := self._lease.reserve_if_spare(self._memory(first, count), share):
            self._make(count)
        return spare

    def _make(self, count: int) -> _Group:
        """Begin the next frames, whose memory has been reserved."""
        first, began = self._first_unmade(), time.monotonic()

        def release_scratch(_: object) -> None:
            self._making_seconds = time.monotonic() - began
            self._lease.release(self._source.scratch_bytes(count))

        group = _Group(first + count, self._source.render(range(first, first + count)))
        group.frames.add_done_callback(release_scratch)
        self._groups.append(group)
        return group

    def _first_unmade(self) -> int:
        return self._groups[-1].stop if self._groups else self._step

    def _frame_bytes(self, step: int, count: int) -> int:
        """Return the size of `count` frames, from this step's on."""
        return self._offsets[step - self._first + count] - self._offsets[step - self._first]

    def _memory(self, step: int, count: int) -> int:
        return self._frame_bytes(step, count) + self._source.scratch_bytes(count)


async def _send_body(body: bytes | memoryview, send: Send) -> None:
    await send({"type": "http.response.body", "body": body, "more_body": True})
