"""Reads a response: its body with as few copies as can be, or the error that it stands for."""

import json
import select
import socket
import ssl
import struct
import sys
from collections.abc import Mapping
from typing import Any, Protocol

import httpx
import safetensors.numpy

from batchwell._core.arrays import Arrays
from batchwell.errors import BatchwellError, Busy, ProtocolError, error_for

_DIRECT_BYTES = 2 << 20  # a shorter body is not worth a new connection
# What these say lasts, even from a proxy: moved, sign in, or too large. A proxy that is being
# reloaded may give any other status for a moment, 404 above all.
_LASTING = (301, 308, 401, 407, 413, 414, 431)


class NetworkFault(BatchwellError):
    """An attempt failed in a way that the next one may not."""


class Response(Protocol):
    """A 200 response whose body has not been read."""

    @property
    def headers(self) -> Any: ...

    def read(self) -> bytes: ...

    def fill(self, target: memoryview) -> int:
        """Fill a buffer from the body, unless it ends first."""


class HttpxResponse:
    """A `Response` that httpx has begun to read."""

    def __init__(self, response: httpx.Response) -> None:
        self.headers: Mapping[str, str] = response.headers
        self._response = response
        self._chunks = response.iter_raw()
        self._unread = memoryview(b"")
        self._socket: socket.socket | None = None
        self._left_on_socket, self._timeout = 0, 0.0

    def read(self) -> bytes:
        return self._response.read()

    def fill(self, target: memoryview) -> int:
        """`read` would copy the body five times."""
        filled = 0
        while filled < len(target):
            if self._unread:
                count = min(len(self._unread), len(target) - filled)
                target[filled : filled + count] = self._unread[:count]
                self._unread = self._unread[count:]
            elif self._socket:
                if not (count := self._receive(self._socket, target[filled:])):
                    break
            elif (chunk := next(self._chunks, None)) is not None:
                self._unread, count = memoryview(chunk), 0
                self._take_over_socket()
            else:
                break
            filled += count
        return filled

    def _take_over_socket(self) -> None:
        """Read the rest of a long body from the socket itself, in one call for each frame.

        httpx reads 64 KiB at a time and copies it three times, which halves the loader's rate.
        Right after it yields a chunk it has nothing buffered, so no byte is lost by taking over.
        Since it never sees the body end, it closes the connection afterwards.
        """
        response = self._response
        left = int(response.headers.get("Content-Length", 0)) - response.num_bytes_downloaded
        if left < _DIRECT_BYTES or "Transfer-Encoding" in response.headers:
            return
        stream = response.extensions["network_stream"]
        if isinstance(stream.get_extra_info("ssl_object"), ssl.SSLObject):
            return  # TLS inside a proxy's TLS, which the socket cannot decrypt
        self._socket, self._left_on_socket = stream.get_extra_info("socket"), left
        if type(self._socket) is socket.socket and sys.platform == "linux":
            # Python's own timeout makes the socket non-blocking, and MSG_WAITALL void.
            self._timeout = self._socket.gettimeout() or 0
            seconds, fraction = divmod(self._timeout, 1)
            timeout = struct.pack("ll", int(seconds), int(fraction * 1e6))
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            self._socket.setblocking(True)

    def _receive(self, source: socket.socket, target: memoryview) -> int:
        if not self._left_on_socket:
            return 0
        flags = socket.MSG_WAITALL if source.gettimeout() is None else 0
        try:
            # A signal starts SO_RCVTIMEO afresh, but not `poll`. Once a byte is there, a signal
            # only ends the call early.
            if flags and self._timeout and not _is_readable(source, self._timeout):
                raise TimeoutError
            count = source.recv_into(target[: self._left_on_socket], 0, flags)
        except (BlockingIOError, TimeoutError):
            raise NetworkFault("the response stalled") from None
        except OSError as error:
            raise NetworkFault(f"{type(error).__name__}: {error}") from error
        if not count:
            raise NetworkFault(f"the connection closed {self._left_on_socket} bytes early")
        self._left_on_socket -= count
        return count


def _is_readable(source: socket.socket, seconds: float) -> bool:
    (poller := select.poll()).register(source, select.POLLIN)
    return bool(poller.poll(1000 * seconds))


def refusal(status: int, reason: str, body: bytes) -> BatchwellError:
    """Return the error for a status other than 200."""
    progress = None
    try:
        problem = json.loads(body)
        detail = str(problem["detail"])
        if "progress" in problem:
            progress = problem["progress"]["done"], problem["progress"].get("total")
    except (ValueError, LookupError, TypeError):
        detail = f"{reason}, from a proxy or another server, not from batchwell"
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
