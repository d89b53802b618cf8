"""Who may ask: the bearer token, or without one, only this machine under its own name."""

import hmac
from urllib.parse import urlsplit

from starlette.datastructures import Headers

from batchwell.errors import BatchwellError, Unauthorized
from batchwell_service.settings import Settings, is_loopback

OPEN_PATHS = ("/", "/docs", "/openapi.json", "/health", "/ready")


class ForeignHost(BatchwellError):
    """A service without a token was addressed by another machine's name."""

    status = 403


def refusal(path: str, headers: Headers, settings: Settings) -> BatchwellError | None:
    if settings.token:
        scheme, _, given = headers.get("authorization", "").partition(" ")
        right = settings.token.get_secret_value().encode()
        if scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), right):
            return None
        if path not in OPEN_PATHS and not path.startswith("/static/"):
            return Unauthorized(
                f"the token is {'wrong' if given else 'missing'}: set BATCHWELL_TOKEN for the "
                "client, or send it as `Authorization: Bearer TOKEN`"
            )
    # A web page can point a name of its own at 127.0.0.1, and would then read the data.
    elif not settings.no_auth and not _names_loopback(host := headers.get("host", "localhost")):
        return ForeignHost(
            f"Host={host!r:.80} is not this machine: use localhost, or give the service "
            "BATCHWELL_TOKEN or --no-auth"
        )
    return None


def _names_loopback(host: str) -> bool:
    try:
        return is_loopback(urlsplit(f"//{host}").hostname or "")
    except ValueError:
        return False
