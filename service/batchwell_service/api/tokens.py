"""The file of `name token` lines, which may be edited while the service runs."""

import hashlib
import logging
import re
from itertools import takewhile
from pathlib import Path

from batchwell.errors import InvalidInput

log = logging.getLogger("batchwell.tokens")

_MAX_FILE_BYTES = 4 << 20
_SHORT = 8
_HALF_WRITTEN = "its last line may be half written: end it with a line break"


def digest(token: str) -> bytes:
    """Tokens are compared by their hashes, so the time that it takes says nothing of them."""
    return hashlib.sha256(token.encode()).digest()


class TokenFile:
    """The last good content of the file. No message shows any of it."""

    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._taken = self._seen = self._read()
            self.users = _parse(self._taken)
            if (last := _fields(self._taken.rpartition("\n")[2])) and len(last[1]) < _SHORT:
                raise ValueError(_HALF_WRITTEN)
        except (OSError, ValueError) as error:
            raise InvalidInput(f"BATCHWELL_TOKENS={path}: {error}") from None
        self._complaint = ""

    def refresh(self) -> None:
        """Take a new content once two calls in a row have seen it, so not in mid-write."""
        try:
            before, self._seen = self._seen, self._read()
            if self._seen == before != self._taken:
                self.users, self._taken = self._checked(self._seen), self._seen
                log.info("%s now has %d token(s)", self._path, len(self.users))
            self._complaint = ""
        except (OSError, ValueError) as error:
            if self._complaint != str(error):
                self._complaint = str(error)
                log.error("%s: %s. The last good tokens stay in force", self._path, error)

    def _checked(self, text: str) -> dict[bytes, str]:
        users, last_line = _parse(text), text.rpartition("\n")[2]
        # A file that was cut in a token would let the first few letters of it in.
        fields = _fields(last_line)
        if last_line.strip() and not (fields and digest(fields[1]) in self.users):
            raise ValueError(_HALF_WRITTEN)
        return users

    def _read(self) -> str:
        if self._path.stat().st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is past the limit of {_MAX_FILE_BYTES:,} bytes")
        try:
            return self._path.read_text("utf-8-sig")
        except UnicodeDecodeError:
            raise ValueError("it is not UTF-8 text: save it as that") from None


def _fields(line: str) -> list[str]:
    return list(takewhile(lambda field: not field.startswith("#"), line.split()))


def _parse(text: str) -> dict[bytes, str]:
    if not text.strip():
        raise ValueError("it is empty. To let nobody in, leave a line that begins with #")
    users: dict[bytes, str] = {}
    for number, line in enumerate(text.split("\n"), 1):
        if not (fields := _fields(line)):
            continue
        if len(fields) != 2:
            raise ValueError(f"line {number} is not a name and a token, with a space between them")
        name, token = fields
        if not re.fullmatch(r"\w[\w.@+-]*", name):
            raise ValueError(f"line {number}: a name has only letters, digits and . @ + - _")
        if not (token.isascii() and token.isprintable()) or token[0] in "\"'":
            raise ValueError(f"line {number}: a token is printable ASCII, without quotes")
        if token.isalpha() and len(token) < 2 * _SHORT:  # a heading, or a surname
            raise ValueError(f"line {number} has a plain word for a token: give a random one")
        if users.setdefault(digest(token), name) != name:
            raise ValueError(f"line {number} has the token of another name: give each their own")
    return users
