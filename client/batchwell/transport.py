"""HTTP, one attempt at a time. The only module that knows httpx; its errors stop here."""

import json
import os
import socket
import ssl
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import httpx

from batchwell.errors import BatchwellError, Busy, InvalidInput, ProtocolError, error_for
from batchwell.parameters import spell
from batchwell.version import __version__

_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 5.0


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
        self._chunks: Iterator[bytes] | None = None
        self._unread = memoryview(b"")

    def read(self) -> bytes:
        return self._response.read()

    def fill(self, target: memoryview) -> int:
        """Fill a buffer from the body, unless it ends first. `read` would copy it five times."""
        self._chunks = self._chunks or self._response.iter_raw()
        filled = 0
        while filled < len(target):
            if not self._unread:
                if (chunk := next(self._chunks, None)) is None:
                    break
                self._unread = memoryview(chunk)
            count = min(len(self._unread), len(target) - filled)
            target[filled : filled + count] = self._unread[:count]
            self._unread, filled = self._unread[count:], filled + count
        return filled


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
        try:
            with self._http.stream(
                "GET" if body is None else "POST",
                self._url + path,
                params={name: spell(value) for name, value in query.items()},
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

    def interrupt(self) -> None:
        """From any thread, make a blocked read fail now. Closing a socket would not wake it."""
        self._interrupted = True
        for each in list(self._sockets):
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
