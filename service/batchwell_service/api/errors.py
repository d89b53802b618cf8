"""The one place where an error becomes a response."""

from typing import Any

from fastapi import Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from batchwell._core.protocol.descriptions import Progress
from batchwell.errors import BatchwellError, Busy, Unauthorized
from batchwell_service.system.shortages import raise_if_shortage


class Problem(BaseModel):
    """The body of every error."""

    detail: str
    progress: Progress | None = None


ERROR_RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": meaning}
    for status, meaning in {
        400: "The request does not fit its Batchwell-Checksum; send it again",
        401: "No token, or a wrong one",
        403: "Without a token, another user or another Host. Or a token that may only read",
        404: "Unknown dataset, or a step past the end",
        408: "The upload was too slow",
        409: "This replica lacks the data that the fingerprint names",
        412: "A write has rows from another source",
        413: "Past a limit",
        422: "Unknown or contradictory parameter, or a bad body",
        423: "A write would replace something",
        424: "The dataset could not be had",
        426: "batchwell's client has a version that does not work with this one",
        428: "This replica lacks the list that a hash names; POST it",
        503: "Preparing, overloaded, or unable to read its tokens; see Retry-After",
    }.items()
}


def problem(error: BatchwellError) -> JSONResponse:
    body, headers = Problem(detail=str(error)), {}
    if isinstance(error, Busy):
        headers["Retry-After"] = "1"
        if error.progress:
            body.progress = Progress(done=error.progress[0], total=error.progress[1])
    elif isinstance(error, Unauthorized):
        headers["WWW-Authenticate"] = "Bearer"
    return JSONResponse(body.model_dump(exclude_none=True), error.status, headers)


async def handle(_request: Request, error: BatchwellError) -> JSONResponse:
    return problem(error)


async def handle_no_memory(_request: Request, _error: MemoryError) -> JSONResponse:
    return problem(Busy("the machine is out of memory: ask again, or for less at once"))


async def handle_system_error(_request: Request, error: OSError) -> JSONResponse:
    try:
        raise_if_shortage(error)
    except Busy as busy:
        return problem(busy)
    raise error
