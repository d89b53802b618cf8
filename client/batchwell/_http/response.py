"""Reads a response: its body, or the error that it stands for."""

import io
import json
from typing import Any, Protocol

import httpx
import safetensors.numpy

from batchwell._core.arrays import Arrays
from batchwell._core.protocol.checksums import CHECKSUM_HEADER, of_answer
from batchwell.errors import BatchwellError, Busy, ProtocolError, error_for

# What these say lasts, even from a proxy: moved, sign in, or too large. A proxy that is being
# reloaded may give any other status for a moment, 404 above all.
_LASTING = (301, 308, 401, 407, 413, 414, 431)

_Progress = tuple[int, int | None] | None


class NetworkFault(BatchwellError):
    """An attempt failed in a way that the next one may not."""


class Response(Protocol):
    """A response whose body has not been read."""

    status: int
    reason: str
    headers: Any

    def read(self) -> bytes:
        """Return the whole body. Unless it is of frames, it can be asked for again."""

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


def check_answer(response: Response, asked: str, of_frames: bool) -> None:
    """Raise unless batchwell's answer is a whole 200, to the request that had this checksum."""
    status, headers = response.status, response.headers
    body = b"" if of_frames and status == 200 else response.read()
    if (given := headers.get(CHECKSUM_HEADER)) is None:
        raise ProtocolError(
            f"the answer lacks the header {CHECKSUM_HEADER}: a proxy must pass it on, both ways"
        )
    if given != of_answer(asked, status, headers.items(), [body]):
        raise ProtocolError(
            f"the answer does not fit its {CHECKSUM_HEADER}, and so was changed on the way: if "
            "that goes on, look at the network and any proxy"
        )
    if status != 200:
        raise _refusal(status, *_problem(body, response.reason))


def foreign_refusal(response: Response) -> BatchwellError:
    """Return the error for a refusal by a proxy, or by a service of another protocol."""
    otherwise = f"{response.reason}, from a proxy or another server, not from batchwell"
    status, (detail, _) = response.status, _problem(response.read(), otherwise)
    if status in (*_LASTING, 503) or (status == 426 and detail != otherwise):
        return _refusal(status, detail, None)
    return ProtocolError(f"HTTP {status}: {detail}")


def _problem(body: bytes, otherwise: str) -> tuple[str, _Progress]:
    try:
        problem = json.loads(body)
        detail, progress = str(problem["detail"]), problem.get("progress")
        return detail, progress and (progress["done"], progress.get("total"))
    except (ValueError, LookupError, TypeError):
        return otherwise, None


def _refusal(status: int, detail: str, progress: _Progress) -> BatchwellError:
    if status == 503:
        return Busy(detail, progress)
    if status >= 500 or status in (400, 408, 429):
        return ProtocolError(f"HTTP {status}: {detail}")
    return error_for(status, detail)


def read_tensors(response: Response) -> Arrays:
    try:
        return safetensors.numpy.load(response.read())
    except safetensors.SafetensorError as error:
        raise ProtocolError(f"the answer is cut short, or not batchwell's: {error}") from None
