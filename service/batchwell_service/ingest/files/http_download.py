"""Fetches one file over HTTP, and goes on with Range from wherever it was cut.

Only silence times out, so a file may take as long as it needs. Two versions of a file are never
spliced: the whole must have a known MD5, or else every part must have the first one's validator.
"""

import re
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

import httpx

from batchwell._core.disk import file_digest
from batchwell._core.proxies import AnyHost
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.addresses import split_login
from batchwell_service.system.progress import Report

MAX_FILE_BYTES = 512 << 20  # for the catalogue, whose largest file has 182 MB

_REPORTED_BYTES = 1 << 16  # progress moves in steps of this size
# The seconds before each further try, while tries add nothing. A mirror soon gives way to the next.
_PAUSES, _MIRRORS_PAUSES = (0, 1, 2, 4, 8), (0,)
_LONGEST_RETRY_AFTER = 600  # seconds


class FetchFailed(Exception):
    """This address cannot give the file."""


class _TryAgain(httpx.HTTPError):
    """An answer that the next request may better."""

    def __init__(self, cause: str, retry_after: float = 0) -> None:
        super().__init__(cause)
        self.retry_after = retry_after


def fetch(address: str, md5: str | None, part: Path, timeout: float, report: Report) -> None:
    """Complete `part`. With an MD5 it may hold the file's start, and is deleted if it is wrong."""
    url, login = split_login(address)
    resumed = part.exists()
    with httpx.Client(
        auth=login, timeout=timeout, follow_redirects=True, transport=AnyHost()
    ) as client:
        download = _Download(client, url, part, report, from_mirror=bool(md5))
        longest_wait = timeout if md5 else _LONGEST_RETRY_AFTER
        download.complete(longest_wait)
        if md5 and resumed and file_digest(part, "md5") != md5:  # its start may be another mirror's
            part.unlink()
            download.complete(longest_wait)
    if md5 and (found := file_digest(part, "md5")) != md5:
        part.unlink()
        raise FetchFailed(f"its MD5 is {found}, not {md5}")


@dataclass
class _Download:
    """The requests for one file."""

    client: httpx.Client
    url: str
    part: Path
    report: Report
    from_mirror: bool  # then its MD5 is known, and its size is limited
    validator: str | None = None  # of the version whose start is in `part`

    def complete(self, longest_wait: float) -> None:
        pauses = _MIRRORS_PAUSES if self.from_mirror else _PAUSES
        most, idle = self._size(), 0
        while True:
            try:
                return self._append()
            except InvalidInput as error:  # its proxy cannot be used, though another mirror's may
                raise FetchFailed(str(error)) from None
            except (httpx.HTTPError, httpx.InvalidURL) as error:
                if self._size() > most:
                    most, idle = self._size(), 0
                    continue
                answered = most or isinstance(error, _TryAgain)
                asked = getattr(error, "retry_after", 0)
                if not answered or idle == len(pauses) or asked > longest_wait:
                    raise FetchFailed(_in_plain_words(error)) from None
                time.sleep(max(asked, pauses[idle]))
                idle += 1

    def _append(self) -> None:
        start = self._size() if self.from_mirror or self.validator else 0
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        if start and self.validator:
            headers["If-Range"] = self.validator
        with self.client.stream("GET", self.url, headers=headers) as response:
            status, length = response.status_code, response.headers.get("Content-Length")
            if status == 200:
                self.validator = None if self.from_mirror else _validator(response)
                return self._write(response, 0, int(length) if length else None)
            if not start or status not in (206, 416):
                raise _refusal(response)
            span = re.fullmatch(rf"bytes {start}-\d+/(\d+|\*)", _header(response, "Content-Range"))
            # Some servers obey Range and ignore If-Range, so the answer's validator is checked too.
            if self.validator and not (span and _validator(response) == self.validator):
                self.validator = None
                raise _TryAgain("it changed while it was being fetched")
            if span:
                return self._write(response, start, None if span[1] == "*" else int(span[1]))
            if status != 416:  # which says that there is no more
                raise _refusal(response)

    def _write(self, response: httpx.Response, done: int, total: int | None) -> None:
        chunks = response.iter_raw()
        # A bucket sends an object as it was uploaded. Some servers call every .gz file encoded.
        if _is_encoded(response) and not (self.from_mirror or self.part.name.endswith("gz")):
            chunks, total, self.validator = response.iter_bytes(), None, None
        self._check_size(total or 0)
        with self.part.open("ab" if done else "wb") as file:
            for chunk in chunks:
                self._check_size(done := done + len(chunk))
                file.write(chunk)
                self.report(done - done % _REPORTED_BYTES, total)
        if total and done < total:  # a server may send less than the range that was asked for
            raise _TryAgain(f"it ends after {done:,} of {total:,} bytes")

    def _check_size(self, nbytes: int) -> None:
        if self.from_mirror and nbytes > MAX_FILE_BYTES:
            self.part.unlink(missing_ok=True)
            raise FetchFailed(f"it is past the limit of {MAX_FILE_BYTES:,} bytes")

    def _size(self) -> int:
        return self.part.stat().st_size if self.part.exists() else 0


def _validator(response: httpx.Response) -> str | None:
    """Return what tells this version of the file from every other (RFC 9110, 13.1.5)."""
    if tag := _header(response, "ETag"):
        return tag if tag.isascii() and not tag.startswith("W/") else None
    modified = _header(response, "Last-Modified")
    then, now = _timestamp(modified), _timestamp(_header(response, "Date"))
    # Within the second of its date, a file may change again and keep that date.
    return modified if then and now and then < now and modified.isascii() else None


def _refusal(response: httpx.Response) -> Exception:
    status = f"{response.status_code} {response.reason_phrase}"
    if not (response.is_server_error or response.status_code == 429):
        return FetchFailed(status)
    if not (after := _header(response, "Retry-After")):
        return _TryAgain(status)
    seconds = float(after) if after.isdecimal() else (_timestamp(after) or 0) - time.time()
    return _TryAgain(f"{status}, with Retry-After: {after:.40}", seconds)


def _is_encoded(response: httpx.Response) -> bool:
    return _header(response, "Content-Encoding") in ("gzip", "deflate")


def _header(response: httpx.Response, name: str) -> str:
    return str(response.headers.get(name, ""))


def _timestamp(date: str) -> int | None:
    return mktime_tz(parts) if (parts := parsedate_tz(date)) and parts[0] < 10_000 else None


def _in_plain_words(error: Exception) -> str:
    for kind, words in (
        (httpx.TimeoutException, "it went silent"),
        (httpx.ConnectError, "it could not be reached"),
        (httpx.TransportError, "the connection broke"),
    ):
        if isinstance(error, kind):
            return f"{words} [{str(error) or type(error).__name__}]"
    return str(error) or type(error).__name__
