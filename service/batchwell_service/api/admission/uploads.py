"""Reads a request's body within the limits of size, memory and time, and checks it."""

import asyncio
import io
import time

from fastapi import Request
from starlette.requests import ClientDisconnect

from batchwell.errors import BatchwellError, InvalidInput, TooLarge
from batchwell_service.api.admission.budget import Lease
from batchwell_service.api.checksums import check_body
from batchwell_service.settings import MIB, Settings

_COPIES = 2  # the body, and the array that is parsed from it


class SlowUpload(BatchwellError):
    """An upload came too slowly."""

    status = 408


async def read_body(request: Request, lease: Lease, settings: Settings) -> bytes:
    body, parts, reserved = io.BytesIO(), request.stream(), 0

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
            await make_room(body.tell() + len(part))
            body.write(part)
            if body.tell() // MIB > mebibytes:
                mebibytes, deadline = body.tell() // MIB, time.monotonic() + settings.stall_timeout
    except asyncio.TimeoutError:
        raise SlowUpload(f"the upload took over {settings.stall_timeout:g} s for one MiB") from None
    except ClientDisconnect:
        raise InvalidInput("the upload was cut short") from None
    check_body(request.headers, whole := body.getvalue())
    return whole
