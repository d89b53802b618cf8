"""A short cut for a dataset's requests, each of which a trainer waits for.

With httpx, half of a trainer's time for a CIFAR batch went on HTTP. This serves only plain HTTP
without a proxy.
"""

import http.client
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

from batchwell._http.response import NetworkFault, refusal


class DirectResponse:
    """A 200 response whose body has not been read."""

    def __init__(self, response: http.client.HTTPResponse) -> None:
        self._response, self.headers = response, response.headers

    def read(self) -> bytes:
        return self._response.read()

    def fill(self, target: memoryview) -> int:
        """Fill a buffer from the body, unless it ends first."""
        filled = self._response.readinto(target)
        if filled < len(target) and self._response.length:
            raise NetworkFault(f"the connection closed {self._response.length} bytes early")
        return filled


class DirectConnections:
    """Keep-alive connections to one replica: one for each thread that asks at the same time."""

    def __init__(
        self,
        url: str,
        headers: Mapping[str, str],
        timeouts: tuple[float, float],
    ) -> None:
        """`timeouts` are for connecting and for reading."""
        self._url, self._headers, self._timeouts = urlsplit(url), headers, timeouts
        self._idle: list[http.client.HTTPConnection] = []

    @contextmanager
    def get(self, target: str) -> Iterator[DirectResponse]:
        try:
            connection, response = self._send(self._url.path + target)
            try:
                if response.status != 200:
                    raise refusal(response.status, response.reason, response.read())
                yield DirectResponse(response)
            finally:
                if response.isclosed() and not response.length and connection.sock:
                    self._idle.append(connection)  # read to its end, and kept alive
                else:
                    response.close()
                    connection.close()
        except (OSError, http.client.HTTPException) as error:
            raise NetworkFault(f"{type(error).__name__}: {error}") from error

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _send(self, target: str) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        with suppress(IndexError, ConnectionError):  # none is idle, or the service has closed it
            return self._send_on(self._idle.pop(), target)
        connection = http.client.HTTPConnection(self._url.netloc, timeout=self._timeouts[0])
        connection.connect()
        connection.sock.settimeout(self._timeouts[1])
        return self._send_on(connection, target)

    def _send_on(
        self, connection: http.client.HTTPConnection, target: str
    ) -> tuple[http.client.HTTPConnection, http.client.HTTPResponse]:
        try:
            connection.request("GET", target, headers=self._headers)
            return connection, connection.getresponse()
        except BaseException:
            connection.close()
            raise
