"""The fast path for batches where there is no proxy: `http.client` reads into a frame's buffer.

httpx reads 64 KiB at a time and copies it three times. With it, a trainer's CPU time for a CIFAR-10
image was 1.8 times as long in a stream of pixels, 3.4 in one of values, and 1.5 in a dataset.
"""

import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from io import BufferedReader
from urllib.parse import urlsplit

from batchwell._http.response import NetworkFault, Response

_BUFFER_BYTES = 64 << 10


class _BufferedResponse(HTTPResponse):
    """Reads several small frames at once, since each read of the socket gives up the GIL."""

    def begin(self) -> None:
        self.fp = BufferedReader(self.fp.detach(), _BUFFER_BYTES)
        super().begin()


class DirectResponse:
    """A `Response` that `http.client` has begun to read."""

    def __init__(self, response: HTTPResponse) -> None:
        self.status, self.reason = response.status, response.reason
        self.headers, self._response = response.headers, response

    def read(self) -> bytes:
        return self._response.read()

    def fill(self, target: memoryview) -> int:
        filled = self._response.readinto(target)
        if filled < len(target) and self._response.length:
            raise NetworkFault(f"the connection closed {self._response.length} bytes early")
        return filled


class DirectConnections:
    """Keep-alive connections to one replica: one for each thread that asks at the same time."""

    def __init__(
        self, url: str, tls: ssl.SSLContext | None, connect_seconds: float, read_seconds: float
    ) -> None:
        parts = urlsplit(url)
        kind = partial(HTTPSConnection, context=tls) if tls else HTTPConnection
        self._new = partial(kind, parts.netloc.rpartition("@")[2], timeout=connect_seconds)
        self._root, self._read_seconds = parts.path, read_seconds
        self._idle: list[HTTPConnection] = []

    @contextmanager
    def ask(
        self,
        target: str,
        headers: dict[str, str],
        body: bytes | None,
        on_connect: Callable[[socket.socket], None],
    ) -> Iterator[Response]:
        response = None
        # None is idle, or the service has closed it.
        with suppress(IndexError, ConnectionError, ssl.SSLError):
            response = self._send(connection := self._idle.pop(), target, headers, body)
        if response is None:
            (connection := self._new()).connect()
            connection.response_class = _BufferedResponse
            connection.sock.settimeout(self._read_seconds)
            on_connect(connection.sock)
            response = self._send(connection, target, headers, body)
        try:
            yield DirectResponse(response)
        except HTTPException:  # after a broken chunk, it would seem to have been read to its end
            connection.close()
            raise
        finally:
            if response.isclosed() and not response.length and connection.sock:
                self._idle.append(connection)  # read to its end, and kept alive
            else:
                response.close()
                connection.close()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _send(
        self, connection: HTTPConnection, target: str, headers: dict[str, str], body: bytes | None
    ) -> HTTPResponse:
        try:
            connection.request(
                "GET" if body is None else "POST", self._root + target, body, headers
            )
            return connection.getresponse()
        except BaseException:
            connection.close()
            raise
