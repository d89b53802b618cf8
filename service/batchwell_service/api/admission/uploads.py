"""Reads a request's body within the limits of size, memory and time, and checks it."""

import asyncio
import io
import time
from collections.abc import AsyncIterator

import numpy as np
from fastapi import Request
from starlette.requests import ClientDisconnect

from batchwell._core.arrays import Bytes
from batchwell._core.buffers import BufferPool
from batchwell.errors import BatchwellError, InvalidInput, TooLarge
from batchwell_service.api.admission.budget import Lease
from batchwell_service.api.checksums import check_body
from batchwell_service.settings import MIB, Settings

_COPIES = 2  # the body, and the array that is parsed from it
_POOLED_BYTES = 18 * MIB
_buffers = BufferPool(max_idle_bytes=2 * _POOLED_BYTES)


class SlowUpload(BatchwellError):
    """An upload came too slowly."""

    status = 408


async def read_body(request: Request, lease: Lease, settings: Settings) -> bytes:
    body = io.BytesIO()
    async for piece in _pieces(request, lease, settings):
        body.write(piece)
    check_body(request.headers, whole := body.getvalue())
    return whole


async def read_document(request: Request, lease: Lease, settings: Settings) -> Bytes:
    """As `read_body`, for bodies that come one after another: their buffers are reused."""
    if not 0 < (length := int(request.headers.get("content-length", 0))) <= _POOLED_BYTES:
        return np.frombuffer(await read_body(request, lease, settings), np.uint8)
    body, filled = None, 0
    async for piece in _pieces(request, lease, settings):
        body = _buffers.take(length) if body is None else body  # once its room is reserved
        body.data[filled : (filled := filled + len(piece))] = piece
    assert body is not None
    check_body(request.headers, body.data)
    return body


async def _pieces(request: Request, lease: Lease, settings: Settings) -> AsyncIterator[bytes]:
    parts, reserved, received = request.stream(), 0, 0

    async def make_room(nbytes: int) -> None:
        nonlocal reserved
        if nbytes > settings.max_body_bytes:
            raise TooLarge(
                f"the body is past the limit of {settings.max_body_bytes:,} bytes: send it in parts"
            )
        if nbytes > reserved:
            await lease.reserve(_COPIES * (nbytes - reserved), for_pictures=True)
            reserved = nbytes

    await make_room(int(request.headers.get("content-length", 0)))
    # Each MiB has a deadline. If any byte put it off, a trickle could hold the memory for ever.
    mebibytes, deadline = 0, time.monotonic() + settings.stall_timeout
    try:
        while part := await asyncio.wait_for(anext(parts, b""), deadline - time.monotonic()):
            await make_room(received := received + len(part))
            yield part
            if received // MIB > mebibytes:
                mebibytes, deadline = received // MIB, time.monotonic() + settings.stall_timeout
    except asyncio.TimeoutError:
        raise SlowUpload(f"the upload took over {settings.stall_timeout:g} s for one MiB") from None
    except ClientDisconnect:
        raise InvalidInput("the upload was cut short") from None
