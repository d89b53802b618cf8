"""Addresses that may hold a password, which must reach no message, log or manifest."""

import re
from urllib.parse import unquote

# A password may hold / or @ unescaped, so all up to the last @ is taken, unless a host comes first.
_LOGIN = re.compile(r"(?<=://)(?![^/@:]+(?::\d+)?/)(.*)@", re.DOTALL)


def split_login(address: str) -> tuple[str, tuple[str, str] | None]:
    """Return the address without its user and password, and those two."""
    if not (login := _LOGIN.search(address)):
        return address, None
    user, _, password = login[1].partition(":")
    return address[: login.start()] + address[login.end() :], (unquote(user), unquote(password))


def without_secrets(address: str) -> str:
    """A signed address has its secret in the query."""
    return split_login(address)[0].partition("?")[0] if "://" in address else address


def split_addresses(text: str) -> list[str]:
    """Split at commas and spaces, but not at those within a password."""
    return [each for each in re.split(r"[,\s]+(?=\w+://|$)", text.strip(", ")) if each]
