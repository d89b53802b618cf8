"""A client and a service whose protocols differ say which version to install."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

import batchwell
from batchwell import __version__
from tests.support.data import digests


@pytest.mark.parametrize("headers", [{}, {"Batchwell-Protocol": "1"}])
def test_the_service_refuses_a_client_of_another_protocol_and_no_other_program(http, headers):
    path = "/datasets/tiny/batch"
    refused = http.get(path, headers={"User-Agent": "batchwell/0.2.0", **headers})
    assert refused.status_code == 426
    assert f"install batchwell {__version__} for the client" in refused.json()["detail"]
    assert http.get(path, headers={"User-Agent": "curl/8", **headers}).status_code == 200


def test_a_refused_client_raises_that(client, monkeypatch):
    monkeypatch.setattr("batchwell._http.connection.PROTOCOL", 1)
    with pytest.raises(batchwell.VersionMismatch, match="install batchwell"):
        client.loader("tiny")


@contextmanager
def service_without_a_protocol(http, version):
    """It gives right answers, as version 0.2.0 seems to."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = http.get(self.path).content
            if self.path == "/health":
                body = json.dumps({**json.loads(body), "version": version}).encode()
            self.send_response(200)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_client_refuses_a_service_of_another_protocol(http, service, client):
    with service_without_a_protocol(http, "0.2.0") as old:
        with pytest.raises(batchwell.VersionMismatch, match=r"install batchwell 0\.2\.0 for the c"):
            batchwell.Client(old).loader("tiny")
        both = batchwell.Client([old, service.url])
        loader, dataset = both.loader("tiny"), both.dataset("tiny")
        both._replicas._in_use = 0
        assert digests(loader) == digests(client.loader("tiny"))
        both._replicas._in_use = 0
        assert dataset[3][1] == 3
        assert both._replicas._in_use == 1


def test_a_proxy_that_drops_the_header_is_named(http):
    with (
        service_without_a_protocol(http, __version__) as proxy,
        pytest.raises(batchwell.Unreachable, match="lacks the header Batchwell-Protocol"),
    ):
        batchwell.Client(proxy, retry_for=0).loader("tiny")
