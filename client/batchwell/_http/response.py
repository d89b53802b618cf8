"""Reads a response: its body, or the error that it stands for."""

import io
import json
from typing import Any, Protocol

import httpx
import safetensors.numpy

from batchwell._core.arrays import Arrays
from batchwell.errors import BatchwellError, Busy, ProtocolError, error_for

# What these say lasts, even from a proxy: moved, sign in, or too large. A proxy that is being
# reloaded may give any other status for a moment, 404 above all.
_LASTING = (301, 308, 401, 407, 413, 414, 431)


class NetworkFault(BatchwellError):
    """An attempt failed in a way that the next one may not."""


class Response(Protocol):
    """A response whose body has not been read."""

    status: int
    reason: str
    headers: Any

    def read(self) -> bytes: ...

    def fill(self, target: memoryview) -> int:
        """Fill a buffer from the body, unless it ends first."""


class HttpxResponse:
    """A `Response` that httpx has begun to read."""

    def __init__(self, response: httpx.Response) -> None:
        self.status, self.reason = response.status_code, response.reason_phrase
        self.headers, self._response = response.headers, response
        self._chunks, self._chunk = response.iter_raw(), io.BytesIO()

    def read(self) -> bytes:
        return self._response.read()

    def fill(self, target: memoryview) -> int:
        """`read` would copy the body five times."""
        filled = self._chunk.readinto(target)
        while filled < len(target) and (chunk := next(self._chunks, None)):
            self._chunk = io.BytesIO(chunk)
            filled += self._chunk.readinto(target[filled:])
        return filled


def refusal(response: Response) -> BatchwellError:
    """Return the error for a status other than 200."""
    status, body, progress = response.status, response.read(), None
    try:
        problem = json.loads(body)
        detail = str(problem["detail"])
        if "progress" in problem:
            progress = problem["progress"]["done"], problem["progress"].get("total")
    except (ValueError, LookupError, TypeError):
        detail = f"{response.reason}, from a proxy or another server, not from batchwell"
        if status != 503 and status not in _LASTING:
            return ProtocolError(f"HTTP {status}: {detail}")
    if status == 503:
        return Busy(detail, progress)
    if status >= 500 or status in (408, 429):
        return ProtocolError(f"HTTP {status}: {detail}")
    return error_for(status, detail)


def read_tensors(response: Response) -> Arrays:
    try:
        return safetensors.numpy.load(response.read())
    except safetensors.SafetensorError as error:
        raise ProtocolError(f"the answer is cut short, or not batchwell's: {error}") from None
