"""Who may ask: the bearer of a token, or without tokens, only the user that runs the service."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from batchwell._core.proxies import is_loopback
from batchwell.errors import BatchwellError, InvalidInput, Unauthorized
from batchwell_service.api.admission.tokens import TokenFile, digest
from batchwell_service.settings import Settings

OPEN_PATHS = ("/", "/docs", "/openapi.json", "/health", "/ready")
# The server puts a function here that says whether the connection is the owner's. It goes by the
# socket, since a header such as X-Forwarded-For can change the scope's `client`.
IS_OWNER = "batchwell.is_owner"


class Forbidden(BatchwellError):
    """A service without a token was asked by another user or name, or a reader tried to write."""

    status = 403


class Access:
    """The service's tokens: the shared one, and each user's own."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shared = settings.token and digest(settings.token.get_secret_value())
        self.token_file = TokenFile(settings.tokens) if settings.tokens else None
        if self._shared and self.token_file and (user := self.token_file.user(self._shared)):
            raise InvalidInput(
                f"BATCHWELL_TOKEN is {user}'s token in {settings.tokens}, so deleting that line "
                "would not revoke it: unset BATCHWELL_TOKEN for the service"
            )
        self._writer = settings.write_token and digest(settings.write_token.get_secret_value())
        self.has_tokens = bool(settings.needs_token or self._writer)

    def let_write(self, token: str) -> None:
        self._writer = digest(token)

    def require_writer(self, headers: Headers) -> None:
        """A web page cannot send a token that it does not know, so even the owner needs one."""
        hashed = digest(given := _given(headers))
        if hashed == self._writer or (self.token_file and self.token_file.may_write(hashed)):
            return
        if self._settings.needs_token:
            raise Forbidden(
                "this token may only read: writing needs the service's BATCHWELL_WRITE_TOKEN, or a "
                "token with `write` after it in the service's file of tokens"
            )
        raise Unauthorized(
            f"writing needs a token, and it is {'wrong' if given else 'missing'}: run the client "
            "as the service's user with a loopback address, or give both the same "
            "BATCHWELL_WRITE_TOKEN"
        )

    def admit(self, scope: Scope, headers: Headers) -> str | None:
        """Return the user's name, if their token has one. Raise if they may not ask."""
        path = scope["path"].removeprefix(scope.get("root_path", ""))
        is_open = path in OPEN_PATHS or path.startswith("/static/")
        if self._settings.needs_token:
            return None if is_open else self._bearer(headers)
        if self._settings.no_auth:
            return None
        # A web page can point a name of its own at 127.0.0.1, and would then read the data.
        if not _names_loopback(host := headers.get("host", "localhost")):
            raise Forbidden(
                f"Host={host!r:.80} is not this machine: use localhost, or give the service "
                "BATCHWELL_TOKEN or --no-auth"
            )
        if not (is_open or (IS_OWNER in scope and scope[IS_OWNER]())):
            raise Forbidden(
                "this service has no token, so it answers only the user that started it: to share "
                "it, start it with BATCHWELL_TOKEN, or let anyone in with --no-auth"
            )
        return None

    def _bearer(self, headers: Headers) -> str | None:
        hashed = digest(given := _given(headers))
        user = self.token_file.user(hashed) if self.token_file else None
        if user or hashed in (self._shared, self._writer):
            return user
        raise Unauthorized(
            f"the token is {'wrong or revoked' if given else 'missing'}: set BATCHWELL_TOKEN for "
            "the client, or send it as `Authorization: Bearer TOKEN`"
        )


def _given(headers: Headers) -> str:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return given.strip() if scheme.lower() == "bearer" else ""


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
