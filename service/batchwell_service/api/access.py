"""Who may ask: the bearer of a token, or without tokens, only this machine under its own name."""

from urllib.parse import urlsplit

from starlette.datastructures import Headers

from batchwell.errors import BatchwellError, Unauthorized
from batchwell_service.api.tokens import TokenFile, digest
from batchwell_service.settings import Settings, is_loopback

OPEN_PATHS = ("/", "/docs", "/openapi.json", "/health", "/ready")


class ForeignHost(BatchwellError):
    """A service without a token was addressed by another machine's name."""

    status = 403


class Access:
    """The service's tokens: the shared one, and each user's own."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._shared = settings.token and digest(settings.token.get_secret_value())
        self.token_file = TokenFile(settings.tokens) if settings.tokens else None

    def admit(self, path: str, headers: Headers) -> str | None:
        """Return the user's name, if their token has one. Raise if they may not ask."""
        if not self._settings.needs_token:
            host = headers.get("host", "localhost")
            # A web page can point a name of its own at 127.0.0.1, and would then read the data.
            if self._settings.no_auth or _names_loopback(host):
                return None
            raise ForeignHost(
                f"Host={host!r:.80} is not this machine: use localhost, or give the service "
                "BATCHWELL_TOKEN or --no-auth"
            )
        scheme, _, given = headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            hashed = digest(given.strip())
            user = self.token_file.users.get(hashed) if self.token_file else None
            if user or hashed == self._shared:
                return user
        if path in OPEN_PATHS or path.startswith("/static/"):
            return None
        raise Unauthorized(
            f"the token is {'wrong' if given else 'missing'}: set BATCHWELL_TOKEN for the "
            "client, or send it as `Authorization: Bearer TOKEN`"
        )


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
