"""The proxy variables. Every host here resolves to loopback, so no request leaves the machine."""

import hashlib
import http.client
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest
import torch

import batchwell
from batchwell_service.ingest.files.http_download import FetchFailed, fetch
from tests.support.data import digests

FILE = b"an archive"


class Mock(ThreadingHTTPServer):
    """Notes each request. It serves `/file` and `/moved`, and passes the rest to the service."""

    daemon_threads, block_on_close = True, False

    def __init__(self, service):
        super().__init__(("127.0.0.1", 0), Handler)
        self.service, self.port, self.requests = service, self.server_address[1], []
        threading.Thread(target=self.serve_forever, args=[0.005], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append((self.path, self.headers))
        _, _, path, query, _ = urlsplit(self.path)
        if path == "/file":
            status, headers, body = 200, [], FILE
        elif path == "/moved":
            status, headers, body = 302, [("Location", query)], b""
        else:
            upstream = http.client.HTTPConnection("127.0.0.1", self.server.service.port)
            sent = {name: text for name, text in self.headers.items() if name != "Host"}
            upstream.request("GET", f"{path}?{query}", headers=sent)
            response = upstream.getresponse()
            status, headers, body = response.status, response.getheaders(), response.read()
            upstream.close()
        self.send_response_only(status)
        for name, text in headers:
            self.send_header(name, text)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def _only_loopback(monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", lambda _host, *rest: resolve("127.0.0.1", *rest))
    for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture
def origin(service):
    with Mock(service) as origin:
        yield origin


@pytest.fixture
def proxy(service, monkeypatch):
    with Mock(service) as proxy:
        monkeypatch.setenv("http_proxy", f"127.0.0.1:{proxy.port}")
        yield proxy


@pytest.fixture
def read(origin, stored):
    """Plans with httpx, and reads an item, which takes the fast path where there is no proxy."""

    def read(host):
        with batchwell.Client(f"http://{host}:{origin.port}", retry_for=0) as client:
            image, _ = client.dataset("tiny", dtype="uint8")[3]
        assert torch.equal(image, torch.from_numpy(stored["tiny"]["train"][0][3]))

    return read


def download(address, tmp_path):
    fetch(address, hashlib.md5(FILE).hexdigest(), tmp_path / "part", 5, lambda *_: None)
    assert (tmp_path / "part").read_bytes() == FILE


@pytest.mark.parametrize(
    ("no_proxy", "host", "direct"),
    [
        ("", "192.0.2.7", False),
        ("", "127.0.1.1", True),
        ("192.0.2.0/24", "192.0.2.7", True),
        ("a.test, 192.0.2.9/24", "192.0.2.7", True),
        ("192.0.2.0/30,2.7", "192.0.2.7", False),
        ("2001:db8::/32", "[2001:db8::7]", True),
        ("[2001:db8::7]:PORT", "[2001:db8::7]", True),
        ("2001:db8::8,[::1],192.0.2.0/24", "[2001:db8::7]", False),
        ("fd00::/8,Lab.test", "data.lab.test", True),
        (".lab.test", "lab.test", True),
        ("*.lab.test", "data.lab.test", True),
        ("lab.test,.,fd00::/8", "collab.test", False),
        ("http://lab.test:PORT", "lab.test", True),
        ("lab.test:1,https://lab.test", "lab.test", False),
        ("a.test,*", "192.0.2.7", True),
    ],
)
def test_no_proxy_says_which_hosts_are_reached_directly(
    origin, proxy, read, monkeypatch, no_proxy, host, direct
):
    monkeypatch.setenv("no_proxy", no_proxy.replace("PORT", str(origin.port)))
    read(host)
    assert (bool(origin.requests), bool(proxy.requests)) == (direct, not direct)


@pytest.mark.parametrize(
    "variables",
    [
        {"no_proxy": "localhost,fd00::/8,[::1]"},
        {"all_proxy": "socks5://127.0.0.1:1", "NO_PROXY": "lab.test"},
        {"https_proxy": "socks9://127.0.0.1:1"},
    ],
)
def test_variables_that_do_not_apply_do_no_harm(origin, read, monkeypatch, tmp_path, variables):
    for name, text in variables.items():
        monkeypatch.setenv(name, text)
    read("lab.test")
    download(f"http://lab.test:{origin.port}/file", tmp_path)


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("socks5://me:secret@127.0.0.1:1", r"httpx\[socks\]"),
        ("ftp://me:secret@127.0.0.1:1", "http://HOST:PORT"),
        ("http://me:secret/@127.0.0.1:1", "http://HOST:PORT"),
    ],
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(
    origin, read, monkeypatch, tmp_path, address, advice
):
    monkeypatch.setitem(sys.modules, "socksio", None)
    monkeypatch.setenv("all_proxy", address)
    message = f"all_proxy.*{advice}.*add lab.test to no_proxy"
    with pytest.raises(batchwell.InvalidInput, match=message) as client_error:
        read("lab.test")
    with pytest.raises(FetchFailed, match=message) as service_error:
        download(f"http://lab.test:{origin.port}/file", tmp_path)
    assert "secret" not in f"{client_error.value} {service_error.value}"
    assert not origin.requests


def test_a_download_chooses_again_after_a_redirect(origin, proxy, monkeypatch, tmp_path):
    monkeypatch.setenv("no_proxy", "192.0.2.0/24")
    moved = f"/moved?http://mirror.test:{origin.port}/file"
    download(f"http://192.0.2.7:{origin.port}{moved}", tmp_path)
    assert [path for path, _ in origin.requests] == [moved]
    assert [path for path, _ in proxy.requests] == [moved.partition("?")[2]]


def test_every_request_names_its_protocol(origin, read):
    read("127.0.0.1")
    assert {"positions" in path for path, _ in origin.requests} == {True, False}
    assert {headers["Batchwell-Protocol"] for _, headers in origin.requests} == {"2"}


def test_a_stream_through_a_proxy_is_the_same(origin, proxy, client):
    options = {"recipe": "realnvp", "limit": 100, "batch_size": 15, "wire": "values"}
    with batchwell.Client(f"http://lab.test:{origin.port}", retry_for=0) as proxied:
        seen = digests(proxied.loader("shapes", **options))
    assert seen == digests(client.loader("shapes", **options))
    assert any("/stream?" in path for path, _ in proxy.requests)
    assert not origin.requests


def test_a_login_in_the_url_goes_with_every_request(origin, read):
    read("Aladdin:open%20sesame@127.0.0.1")
    assert {"positions" in path for path, _ in origin.requests} == {True, False}
    sent = {headers["Authorization"] for _, headers in origin.requests}
    assert sent == {"Basic QWxhZGRpbjpvcGVuIHNlc2FtZQ=="}  # the example in RFC 7617
