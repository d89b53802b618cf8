"""Chooses a URL's proxy from `http_proxy`, `https_proxy`, `all_proxy` and `no_proxy`.

httpx would read these itself. But it ignores the ranges in `no_proxy`, raises on IPv6 ones, and
raises on a proxy that it cannot use even when no request would go there.
"""

import re
import ssl
from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.request import getproxies

import httpx

from batchwell.errors import InvalidInput

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")  # no proxy can reach ours
_PORTS = {"http": 80, "https": 443}


def proxy_for(url: httpx.URL) -> str | None:
    """Return the proxy's address, or None for a direct connection."""
    proxies = getproxies()
    entries = *_LOOPBACK, *proxies.get("no", "").lower().replace(",", " ").split()
    if any(_covers(entry, url) for entry in entries):
        return None
    return proxies.get(url.scheme) or proxies.get("all")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def transport_for(url: httpx.URL, verify: ssl.SSLContext | bool = True) -> httpx.HTTPTransport:
    """Return connections to the URL's host, through its proxy if it has one."""
    if not (address := proxy_for(url)):
        return httpx.HTTPTransport(verify=verify)
    # No message shows the address, which may hold a password.
    cause = f"the proxy for {url.host}, from {url.scheme}_proxy or all_proxy,"
    way_out = f"or add {url.host} to no_proxy"
    try:
        proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    except (ValueError, httpx.InvalidURL):
        raise InvalidInput(
            f"{cause} is not an http, https or socks5 address: write it as http://HOST:PORT, "
            f"{way_out}"
        ) from None
    try:
        return httpx.HTTPTransport(verify=verify, proxy=proxy)
    except ImportError:
        raise InvalidInput(f"{cause} speaks SOCKS: pip install 'httpx[socks]', {way_out}") from None


class AnyHost(httpx.BaseTransport):
    """Chooses for each request, since a redirect may lead to a host that has another proxy."""

    def __init__(self) -> None:
        self._by_proxy: dict[str | None, httpx.HTTPTransport] = {}

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if (proxy := proxy_for(request.url)) not in self._by_proxy:
            self._by_proxy[proxy] = transport_for(request.url)
        return self._by_proxy[proxy].handle_request(request)

    def close(self) -> None:
        for transport in self._by_proxy.values():
            transport.close()


def _covers(entry: str, url: httpx.URL) -> bool:
    """An entry is `*`, a domain, an address or a range. It may have a scheme and a port."""
    scheme, _, host = entry.rpartition("://")
    host, port = host.rstrip("/"), None
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):(\d+)", host):
        host, port = with_port[1], int(with_port[2])
    if scheme not in ("", "all", url.scheme):
        return False
    if port not in (None, url.port or _PORTS.get(url.scheme)):
        return False
    if host == "*":
        return True
    try:
        address = ip_address(url.host)
    except ValueError:
        return f".{url.host.rstrip('.')}".endswith(f".{host.lstrip('*').strip('.')}")
    with suppress(ValueError):
        return address in ip_network(re.sub(r"[\[\]]", "", host), strict=False)
    return False
