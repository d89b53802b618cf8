"""HTTP, one attempt at a time. The libraries' errors stop here, and become batchwell's."""

import json
import os
import socket
import ssl
import struct
import weakref
from base64 import b64encode
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from http.client import HTTPException
from typing import Any
from urllib.parse import quote, unquote, urlencode

import httpx

from batchwell._core.parameters import spell
from batchwell._core.protocol.checksums import CHECKSUM_HEADER, gives_frames, of_request
from batchwell._core.protocol.descriptions import JOB_HEADER, WAITING_HEADER
from batchwell._core.protocol.handshake import AGENT, PROTOCOL, PROTOCOL_HEADER, mismatch
from batchwell._core.proxies import proxy_for, transport_for
from batchwell._core.scopes import scope
from batchwell._http.direct import DirectConnections
from batchwell._http.response import (
    HttpxResponse,
    NetworkFault,
    Response,
    check_answer,
    foreign_refusal,
)
from batchwell.errors import (
    BatchwellError,
    InvalidInput,
    ListNeeded,
    ProtocolError,
    VersionMismatch,
)
from batchwell.version import __version__

_CONNECT_SECONDS = 5.0
_DIRECT_BODY_BYTES = 256 << 10  # httpx copes with a refusal while a larger one is being sent
# These may rest on a header that a proxy may rewrite, and that the checksum therefore leaves out:
# the token, the host, the length or the protocol. They are believed when they come twice.
_ASKED_TWICE = (401, 403, 407, 413, 426)


@dataclass(frozen=True)
class ConnectionSettings:
    """What a connection needs besides a URL."""

    token: str | None = field(repr=False)
    timeout: float
    verify: bool | str
    job: str = ""


class OnDemand(bytes):
    """A body that the query names by its hash, and that is sent only to a replica that lacks it."""

    always: bytes | None = None  # the part of it that no replica keeps


def checked_url(url: str) -> str:
    url = url.strip().rstrip("/")
    with suppress(httpx.InvalidURL):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and not parsed.query:
            return url
    raise InvalidInput(f"url={url!r}: write it as http://HOST:PORT")


class Connection:
    """Keep-alive HTTP to one replica, for the process that made it."""

    def __init__(self, url: str, settings: ConnectionSettings) -> None:
        self._url = url
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self._interrupted = False
        parsed = httpx.URL(url)
        self._headers = _headers(parsed, settings)
        connect_seconds = min(settings.timeout, _CONNECT_SECONDS)
        self._timeouts = httpx.Timeout(settings.timeout, connect=connect_seconds).as_dict()
        tls = _tls_context(settings.verify) if parsed.scheme == "https" else None
        # A transport, since an `httpx.Client` logs every URL, and keeps each body until a GC.
        self._transport = transport_for(parsed, tls or _tls_context(False))
        self._direct = DirectConnections(str(parsed), tls, connect_seconds, settings.timeout)
        self._has_proxy = bool(proxy_for(parsed))
        self.close = weakref.finalize(
            self, _close, self._transport, self._direct, self._sockets, os.getpid()
        )

    @scope
    def ask(
        self,
        path: str,
        query: Mapping[str, Any],
        body: bytes | None,
        wait_share: float | None = None,
    ) -> Iterator[Response]:
        if isinstance(body, OnDemand):
            with suppress(ListNeeded), self.ask(path, query, body.always, wait_share) as known:
                yield known
                return
        spelled = {name: spell(value) for name, value in query.items()}
        target = f"{path}?{urlencode(spelled, safe=',()[]')}"
        method, of_frames = "GET" if body is None else "POST", gives_frames(path)
        checksum = of_request(method, unquote(path), spelled.items(), body or b"")
        waiting = {} if wait_share is None else {WAITING_HEADER: f"{wait_share:.3f}"}
        headers = self._headers | waiting | {CHECKSUM_HEADER: checksum}
        for doubted in (_ASKED_TWICE, ()):
            if of_frames and len(body or b"") <= _DIRECT_BODY_BYTES and not self._has_proxy:
                exchange = self._direct.ask(target, headers, body, self._note_socket)
            else:
                exchange = self._send(method, target, headers, body)
            with self._translated(exchange) as response:
                if response.status in doubted:
                    continue
                if _has_our_protocol(response):
                    check_answer(response, checksum, of_frames)
                    yield response
                    return
                if response.status not in (200, 422):  # an old service gives these too
                    raise foreign_refusal(response)
            break
        raise self._what_answered()

    def _what_answered(self) -> BatchwellError:
        """Something without our protocol did: another version, or a proxy with its own page."""
        with (
            self._translated(self._send("GET", "/health", self._headers, None)) as response,
            suppress(ValueError, LookupError, TypeError),
        ):
            health = json.loads(response.read())
            is_another = health["backend"] and health["version"] != __version__
            if is_another and not _has_our_protocol(response):
                return VersionMismatch(mismatch(__version__, str(health["version"])))
        return ProtocolError(
            f"the answer lacks the header {PROTOCOL_HEADER}: it is from a proxy or another server, "
            "not from batchwell"
        )

    @contextmanager
    def _translated(self, exchange: AbstractContextManager[Response]) -> Iterator[Response]:
        try:
            with exchange as response:
                yield response
        except BatchwellError:  # some are OSErrors too
            raise
        except httpx.InvalidURL as error:
            raise InvalidInput(f"the options do not fit in a URL: {error}") from None
        except (httpx.RequestError, HTTPException, OSError) as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise BatchwellError(f"{self._url}: {error}; give verify=CA_FILE") from None
            raise NetworkFault(f"{type(error).__name__}: {error}") from error

    @contextmanager
    def _send(
        self, method: str, target: str, headers: dict[str, str], body: bytes | None
    ) -> Iterator[Response]:
        request = httpx.Request(
            method,
            self._url + target,  # with `params`, httpx would parse it three times
            content=body,
            headers=headers,
            extensions={"timeout": self._timeouts, "trace": self._trace},
        )
        with closing(self._transport.handle_request(request)) as response:
            yield HttpxResponse(response)

    def interrupt(self) -> None:
        """From any thread, make a blocked read fail now. Closing a socket would not wake it."""
        self._interrupted = True
        for each in list(self._sockets):
            with suppress(OSError):
                # Makes the close send RST. A service whose send buffer is full does not notice
                # a FIN, and would hold the stream's memory until its stall timeout.
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            with suppress(OSError):
                socket.socket.shutdown(each, socket.SHUT_RDWR)  # beneath TLS, if there is any

    def _trace(self, event: str, details: dict[str, Any]) -> None:
        if event.endswith(("connect_tcp.complete", "start_tls.complete")):
            self._note_socket(details["return_value"].get_extra_info("socket"))

    def _note_socket(self, opened: socket.socket) -> None:
        self._sockets.add(opened)
        if self._interrupted:
            self.interrupt()


def _has_our_protocol(response: Response) -> bool:
    return bool(response.headers.get(PROTOCOL_HEADER) == str(PROTOCOL))


def _headers(url: httpx.URL, settings: ConnectionSettings) -> dict[str, str]:
    headers = {
        "User-Agent": AGENT + __version__,
        PROTOCOL_HEADER: str(PROTOCOL),
        "Accept-Encoding": "identity",
    }
    if settings.job:
        headers[JOB_HEADER] = quote(settings.job, errors="replace")
    if url.username or url.password:
        login = b64encode(f"{url.username}:{url.password}".encode()).decode()
        headers["Authorization"] = f"Basic {login}"
    elif settings.token:
        headers["Authorization"] = f"Bearer {settings.token}"
    return headers


def _close(
    transport: httpx.HTTPTransport,
    direct: DirectConnections,
    sockets: "weakref.WeakSet[socket.socket]",
    owner: int,
) -> None:
    direct.close()
    if os.getpid() == owner:
        transport.close()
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
