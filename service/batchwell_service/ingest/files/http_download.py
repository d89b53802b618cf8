"""Fetches one file over HTTP, and goes on with Range from wherever it was cut."""

from pathlib import Path

import httpx

from batchwell._core.disk import file_digest
from batchwell._core.proxies import AnyHost
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.addresses import split_login
from batchwell_service.system.progress import Report

MAX_FILE_BYTES = 512 << 20  # the largest file in the catalogue has 182 MB

_REPORTED_BYTES = 1 << 16  # progress moves in steps of this size
_IDLE_TRIES = 2  # in a row that add nothing; a try that adds something is always followed up


class FetchFailed(Exception):
    """This address cannot give the file."""


def fetch(address: str, md5: str, part: Path, timeout: float, report: Report) -> None:
    """Complete `part`, which may hold the file's start. A part that proves wrong is deleted."""
    url, login = split_login(address)
    resumed = part.exists()
    with httpx.Client(
        auth=login, timeout=timeout, follow_redirects=True, transport=AnyHost()
    ) as client:
        _complete(client, url, part, report)
        if resumed and file_digest(part, "md5") != md5:  # its start may be another mirror's
            part.unlink()
            _complete(client, url, part, report)
    if (found := file_digest(part, "md5")) != md5:
        part.unlink()
        raise FetchFailed(f"its MD5 is {found}, not {md5}")


def _complete(client: httpx.Client, url: str, part: Path, report: Report) -> None:
    most, idle = _size(part), 0
    while True:
        try:
            return _append(client, url, part, report)
        except InvalidInput as error:  # its proxy cannot be used, though another mirror's may
            raise FetchFailed(str(error)) from None
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            most, idle = (_size(part), 0) if _size(part) > most else (most, idle + 1)
            if not most or idle == _IDLE_TRIES:
                raise FetchFailed(_in_plain_words(error)) from None


def _append(client: httpx.Client, url: str, part: Path, report: Report) -> None:
    done = _size(part)
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={done}-"} if done else {})
    with client.stream("GET", url, headers=headers) as response:
        if response.status_code == 416 and done:
            return  # there is no more
        if response.status_code == 200:
            done = 0
        elif not response.headers.get("Content-Range", "").startswith(f"bytes {done}-"):
            status = f"{response.status_code} {response.reason_phrase}"
            if response.is_server_error:
                raise httpx.HTTPError(status)
            raise FetchFailed(status)
        length = response.headers.get("Content-Length")
        total = done + int(length) if length else None
        _check_size(total or 0, part)
        with part.open("ab" if done else "wb") as file:
            for chunk in response.iter_raw():
                _check_size(done := done + len(chunk), part)
                file.write(chunk)
                report(done - done % _REPORTED_BYTES, total)


def _in_plain_words(error: Exception) -> str:
    for kind, words in (
        (httpx.TimeoutException, "it went silent"),
        (httpx.ConnectError, "it could not be reached"),
        (httpx.TransportError, "the connection broke"),
    ):
        if isinstance(error, kind):
            return f"{words} [{str(error) or type(error).__name__}]"
    return str(error) or type(error).__name__


def _check_size(nbytes: int, part: Path) -> None:
    if nbytes > MAX_FILE_BYTES:
        part.unlink(missing_ok=True)
        raise FetchFailed(f"it is past the limit of {MAX_FILE_BYTES:,} bytes")


def _size(part: Path) -> int:
    return part.stat().st_size if part.exists() else 0
