"""The file of `name token [write]` lines, which may be edited while the service runs."""

import hashlib
import logging
import re
import stat
from collections.abc import Collection
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from batchwell.errors import Busy, InvalidInput

log = logging.getLogger("batchwell.tokens")

_MAX_FILE_BYTES = 4 << 20
_UNGUESSABLE = 16  # characters
_MAX_LOGGED_LINES = 20


def digest(token: str) -> bytes:
    """Tokens are compared by their hashes, so the time that it takes says nothing of them."""
    return hashlib.sha256(token.encode()).digest()


class _User(NamedTuple):
    """Whose a token is."""

    name: str
    may_write: bool


class _Tokens(NamedTuple):
    """What the last look at the file showed, by the tokens' hashes."""

    users: dict[bytes, _User]
    waiting: Collection[bytes] = ()  # added or removed by a change that may not be over


class TokenFile:
    """The tokens whose lines are in the file. No message shows any of its content."""

    _seen: str  # the text at the last look
    _taken: str  # the last text that two looks agreed on
    _users: dict[bytes, _User]  # of that text
    _tokens: _Tokens | None  # None while the file cannot be read

    def __init__(self, path: Path) -> None:
        self._path, self._complaint = path, ""
        try:
            text = self._read()
            self._take(text, *_parse(text, None))
        except (OSError, ValueError) as error:
            raise InvalidInput(f"BATCHWELL_TOKENS={path}: {error}") from None

    def user(self, hashed: bytes) -> str | None:
        return user.name if (user := self._find(hashed)) else None

    def may_write(self, hashed: bytes) -> bool:
        return bool((user := self._find(hashed)) and user.may_write)

    def _find(self, hashed: bytes) -> _User | None:
        """Raise `Busy`, which clients retry, while it cannot be told whose a token is."""
        if (tokens := self._tokens) is None:
            raise Busy("the service cannot read its file of tokens: its log says why")
        if hashed in tokens.waiting:
            raise Busy("the service's file of tokens is being changed: ask again")
        return tokens.users.get(hashed)

    def refresh(self) -> None:
        """Look at the file again. Until two looks agree, the tokens that have changed wait.

        So a file that is caught in mid-write ends no job, and lets nobody in.
        """
        try:
            text = self._read()
            if text == self._taken:
                self._seen, self._tokens = text, _Tokens(self._users)
            elif text == self._seen:
                self._take(text, *_parse(text, self._users))
            else:
                self._seen, (users, _) = text, _parse(text, self._users)
                self._tokens = _Tokens(users, dict(_rights(users) ^ _rights(self._users)))
        except (OSError, ValueError) as error:
            self._tokens = None
            if self._complaint != str(error):
                self._complaint = str(error)
                log.error("%s: %s. Requests get a 503 until it is mended", self._path, error)
        else:
            self._complaint = ""

    def _take(self, text: str, users: dict[bytes, _User], faults: list[str]) -> None:
        self._taken = self._seen = text
        self._users, self._tokens = users, _Tokens(users)
        for fault in faults[:_MAX_LOGGED_LINES]:
            log.error("%s: skipped %s", self._path, fault)
        log.info("%s has %d token(s) and %d bad line(s)", self._path, len(users), len(faults))

    def _read(self) -> str:
        if not stat.S_ISREG((status := self._path.stat()).st_mode):  # a pipe can be read only once
            raise ValueError("it is not a regular file")
        if status.st_size > _MAX_FILE_BYTES:
            raise ValueError(f"it is past the limit of {_MAX_FILE_BYTES:,} bytes")
        return self._path.read_text("utf-8-sig", errors="replace")


def _rights(users: dict[bytes, _User]) -> set[tuple[bytes, bool]]:
    return {(hashed, user.may_write) for hashed, user in users.items()}


def _parse(text: str, known: Collection[bytes] | None) -> tuple[dict[bytes, _User], list[str]]:
    """Return the good lines' names by their tokens' hashes, and what is wrong with the others.

    `known` has the tokens that are in force, and is None as the service starts.
    """
    users, faults, lines = dict[bytes, _User](), [], text.split("\n")
    for number, line in enumerate(lines, 1):
        if not (fields := list(takewhile(lambda field: field[0] != "#", line.split()))):
            continue
        try:
            may_write = fields[2:] == ["write"]
            name, token = _name_and_token(
                fields[:2] if may_write or fields[2:] == ["read"] else fields
            )
            # A file that was cut in a token would let the first few letters of it in.
            whole = len(token) >= _UNGUESSABLE if known is None else digest(token) in known
            if number == len(lines) and not whole:
                raise ValueError("it may be half written: end it with a line break")
            if (first := users.setdefault(digest(token), _User(name, may_write))).name != name:
                raise ValueError("it has the token of another name: give each their own")
            if first.may_write != may_write:
                raise ValueError("an earlier line has its token with other rights: keep one")
        except ValueError as error:
            faults.append(f"line {number}: {error}")
    if faults and not users:
        raise ValueError(f"no line of it can be used, as with {faults[0]}")
    return users, faults


def _name_and_token(fields: list[str]) -> tuple[str, str]:
    if any("\N{REPLACEMENT CHARACTER}" in field for field in fields):
        raise ValueError("it is not UTF-8 text: save the file as that")
    if len(fields) != 2:
        raise ValueError("it is not a name and a token, with a space between, and perhaps `write`")
    name, token = fields
    if not re.fullmatch(r"\w[\w.@+-]*", name):
        raise ValueError("a name has only letters, digits and . @ + - _")
    if not (token.isascii() and token.isprintable()) or token[0] in "\"'":
        raise ValueError("a token is printable ASCII, without quotes")
    if token.isalpha() and len(token) < _UNGUESSABLE:  # a heading, or a surname
        raise ValueError("it has a plain word for a token: give a random one")
    return name, token
