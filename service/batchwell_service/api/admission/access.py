"""Who may ask: the bearer of a token, or without tokens, only the user that runs the service."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import Scope

from batchwell.errors import BatchwellError, Unauthorized
from batchwell_service.api.admission.tokens import TokenFile, digest
from batchwell_service.settings import Settings, is_loopback

OPEN_PATHS = ("/", "/docs", "/openapi.json", "/health", "/ready")
# The server puts a function here that says whether the connection is the owner's. It goes by the
# socket, since a header such as X-Forwarded-For can change the scope's `client`.
IS_OWNER = "batchwell.is_owner"


class Forbidden(BatchwellError):
    """A service without a token was asked by another user, or by another machine's name."""

    status = 403


class Access:
    """The service's tokens: the shared one, and each user's own."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shared = settings.token and digest(settings.token.get_secret_value())
        self.token_file = TokenFile(settings.tokens) if settings.tokens else None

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
        scheme, _, given = headers.get("authorization", "").partition(" ")
        hashed = digest(given.strip() if scheme.lower() == "bearer" else "")
        user = self.token_file.user(hashed) if self.token_file else None
        if user or hashed == self._shared:
            return user
        raise Unauthorized(
            f"the token is {'wrong' if given else 'missing'}: set BATCHWELL_TOKEN for the "
            "client, or send it as `Authorization: Bearer TOKEN`"
        )


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
