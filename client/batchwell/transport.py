"""HTTP, one attempt at a time. The only module that knows httpx; its errors stop here."""

import json
import os
import socket
import ssl
import struct
import sys
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import urlencode

import httpx

from batchwell.errors import BatchwellError, Busy, InvalidInput, ProtocolError, error_for
from batchwell.parameters import spell
from batchwell.version import __version__

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 5.0
_DIRECT_BYTES = 2 << 20  # a shorter body is not worth a new connection


class NetworkFault(BatchwellError):
    """An attempt failed in a way that the next one may not."""


@dataclass(frozen=True)
class Access:
    """What a connection needs besides a URL."""

    token: str | None = field(repr=False)
    timeout: float
    verify: bool | str


def checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and not parsed.query:
            return url
    raise InvalidInput(f"url={url!r}: write it as http://HOST:PORT")


class Answer:
    """A 200 response whose body has not been read."""

    def __init__(self, response: httpx.Response) -> None:
        self.headers: Mapping[str, str] = response.headers
        self._response = response
        self._chunks = response.iter_raw()
        self._unread = memoryview(b"")
        self._socket: socket.socket | None = None
        self._left_on_socket = 0

    def read(self) -> bytes:
        return self._response.read()

    def fill(self, target: memoryview) -> int:
        """Fill a buffer from the body, unless it ends first. `read` would copy it five times."""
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

        httpx reads 64 KiB at a time and copies it three times, which halves the loader's rate. It
        has just handed over all that it had buffered, and will close the connection as unfinished.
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
            seconds, fraction = divmod(self._socket.gettimeout() or 0, 1)
            timeout = struct.pack("ll", int(seconds), int(fraction * 1e6))
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVTIMEO, timeout)
            self._socket.setblocking(True)

    def _receive(self, source: socket.socket, target: memoryview) -> int:
        if not self._left_on_socket:
            return 0
        flags = socket.MSG_WAITALL if source.gettimeout() is None else 0
        try:
            count = source.recv_into(target[: self._left_on_socket], 0, flags)
        except (BlockingIOError, TimeoutError):
            raise NetworkFault("the response stalled") from None
        except OSError as error:
            raise NetworkFault(f"{type(error).__name__}: {error}") from error
        if not count:
            raise NetworkFault(f"the connection closed {self._left_on_socket} bytes early")
        self._left_on_socket -= count
        return count


class Connection:
    """Keep-alive HTTP to one replica, for the process that made it."""

    def __init__(self, url: str, access: Access) -> None:
        self._url = url
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._interrupted = False
        headers = {"User-Agent": f"batchwell/{__version__}", "Accept-Encoding": "identity"}
        if access.token:
            headers["Authorization"] = f"Bearer {access.token}"
        self._http = httpx.Client(
            headers=headers,
            timeout=httpx.Timeout(access.timeout, connect=min(access.timeout, _CONNECT_SECONDS)),
            verify=_tls_context(access.verify) if url.startswith("https") else False,
            trust_env=httpx.URL(url).host not in _LOOPBACK,  # no proxy can reach our loopback
        )
        self.close = weakref.finalize(self, _close, self._http, self._sockets, os.getpid())

    @contextmanager
    def ask(self, path: str, query: Mapping[str, Any], body: bytes | None) -> Iterator[Answer]:
        response, spelled = None, {name: spell(value) for name, value in query.items()}
        try:
            with self._http.stream(
                "GET" if body is None else "POST",
                # Not `params`, with which httpx parses a long list of positions three times.
                f"{self._url}{path}?{urlencode(spelled, safe=',')}",
                content=body,
                extensions={"trace": self._note_socket},
            ) as response:
                if response.status_code != 200:
                    raise _refusal(response)
                yield Answer(response)
        except httpx.InvalidURL as error:
            raise InvalidInput(f"the options do not fit in a URL: {error}") from None
        except httpx.RequestError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise BatchwellError(f"{self._url}: {error}; give verify=CA_FILE") from None
            raise NetworkFault(f"{type(error).__name__}: {error}") from error
        finally:
            if response:  # its stream refers back to it, and would keep both bodies until a GC
                response.stream = httpx.ByteStream(b"")

    def interrupt(self) -> None:
        """From any thread, make a blocked read fail now. Closing a socket would not wake it."""
        self._interrupted = True
        for each in list(self._sockets):
            with suppress(OSError):
                # So that closing resets. Behind a full window, a service would not notice a
                # polite close until its stall timeout, and would hold the stream's memory.
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # beneath TLS, if there is any

    def _note_socket(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._sockets.add(details["return_value"].get_extra_info("socket"))
            if self._interrupted:
                self.interrupt()


def _close(http: httpx.Client, sockets: "weakref.WeakSet[socket.socket]", owner: int) -> None:
    if os.getpid() == owner:
        http.close()
    else:  # httpx's locks may have been held at the fork, so only the descriptors are let go
        for each in list(sockets):
            each.close()


@lru_cache(maxsize=8)
def _tls_context(verify: bool | str) -> ssl.SSLContext:
    if isinstance(verify, bool):
        return httpx.create_ssl_context(verify=verify)
    try:
        return ssl.create_default_context(cafile=verify)
    except OSError as error:
        raise InvalidInput(f"verify={verify!r} is not a file of certificates: {error}") from None


def _refusal(response: httpx.Response) -> BatchwellError:
    status, progress = response.status_code, None
    try:
        problem = json.loads(response.read())
        detail = str(problem["detail"])
        if "progress" in problem:
            progress = problem["progress"]["done"], problem["progress"].get("total")
    except (ValueError, LookupError, TypeError):
        detail = f"{response.reason_phrase}, from a proxy or another server, not from batchwell"
    if status == 503:
        return Busy(detail, progress)
    if status >= 500 or status in (408, 429):
        return ProtocolError(f"HTTP {status}: {detail}")
    return error_for(status, detail)
