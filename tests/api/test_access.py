import json
import subprocess
import sys

import httpx
import pytest

import batchwell
from batchwell._http.connection import Connection, ConnectionSettings
from batchwell_service import embedded
from tests.support.data import digests
from tests.support.network.other_user import needs_root, status_for_another_user
from tests.support.processes import ServiceProcess, environment, run_cli

pytestmark = pytest.mark.slow

TOKEN = "correct-horse"


@pytest.fixture(scope="module")
def guarded(home, tmp_path_factory):
    """A service with a token and TLS, which logs everything as JSON."""
    cert, key = (tmp_path_factory.mktemp("tls") / name for name in ("cert.pem", "key.pem"))
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(["openssl", *request.split(), "-out", cert, "-keyout", key], check=True)
    settings = {"tls_cert": cert, "tls_key": key, "log_format": "json", "log_level": "debug"}
    with ServiceProcess(home, token=TOKEN + "\n", **settings) as service:
        service.cert, service.key = cert, key
        yield service
        assert TOKEN not in service.log


@pytest.mark.parametrize(
    "header", [None, "Bearer", "Bearer correct", f"Basic {TOKEN}", b"Bearer \xe9"]
)
def test_every_route_but_the_open_ones_needs_the_token(guarded, header):
    headers = {"Authorization": header} if header else {}
    with httpx.Client(base_url=guarded.url, verify=False, headers=headers) as http:
        for path, methods in http.get("/openapi.json").json()["paths"].items():
            for method in methods:
                response = http.request(method, path.format(name="tiny"), params={"token": TOKEN})
                assert response.status_code == (200 if path in ("/health", "/ready") else 401), path
        assert http.get("/datasets").headers["WWW-Authenticate"] == "Bearer"
        assert http.get("/static/%2e%2e/datasets").status_code == 404


def test_a_client_over_tls(guarded, client, monkeypatch):
    options = {"recipe": "realnvp", "limit": 3000, "batch_size": 1000}
    with pytest.raises(batchwell.Unauthorized, match="wrong"):
        batchwell.Client(guarded.url, "other", verify=guarded.cert).datasets()
    monkeypatch.setenv("BATCHWELL_TOKEN", TOKEN)
    with pytest.raises(batchwell.BatchwellError, match="verify=CA_FILE"):
        batchwell.Client(guarded.url).datasets()
    loader = batchwell.Client(guarded.url, verify=guarded.cert).loader("shapes", **options)
    assert digests(loader) == digests(client.loader("shapes", **options))
    assert loader.dataset[3][1] == client.dataset("shapes")[3][1]


def test_a_stream_checks_the_certificate_too(guarded):
    connection = Connection(guarded.url, ConnectionSettings(TOKEN, 60, True))
    with (
        pytest.raises(batchwell.BatchwellError, match="verify=CA_FILE"),
        connection.ask("/datasets/tiny/stream", {}, None),
    ):
        pass


def test_the_health_check(guarded, service):
    def check(**settings):
        command = [sys.executable, "-m", "batchwell_service.healthcheck"]
        return subprocess.run(command, env=environment(**settings), capture_output=True).returncode

    assert (check(port=service.port), check(port=guarded.port, tls_cert=guarded.cert)) == (0, 0)
    assert check(port=service.port, tls_cert=guarded.cert) == 1


def test_a_log_line_is_one_event_whatever_the_request(guarded, service, http):
    path = "/datasets/x%0Aforged%1B[2J"
    httpx.get(guarded.url + path, verify=False)
    events = [json.loads(line) for line in guarded.log.splitlines() if "forged" in line]
    assert [event["message"] for event in events] == [
        "127.0.0.1 GET /datasets/x\nforged\x1b[2J 401"
    ]
    http.get(path)
    assert r"GET /datasets/x\nforged\x1b[2J 404" in service.log


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:80", 200),
        ("lab.example", 403),
        ("127.0.0.1.example", 403),
        ("[", 403),
    ],
)
def test_without_a_token_only_loopback_names_are_served(http, host, status):
    assert http.get("/datasets", headers={"Host": host}).status_code == status


@needs_root
def test_without_a_token_another_user_gets_only_the_open_routes(service, http):
    paths = http.get("/openapi.json").json()["paths"]
    requests = [(method, path.format(name="tiny")) for path in paths for method in paths[path]]
    for method, path in requests:
        expected = 200 if path in ("/health", "/ready") else 403
        assert status_for_another_user(service.port, path, method.upper()) == expected, path
    forwarded = "X-Forwarded-For: 127.0.0.1\r\n"
    assert status_for_another_user(service.port, "/datasets", headers=forwarded) == 403
    assert http.get("/datasets", headers={"X-Forwarded-For": "192.0.2.1"}).status_code == 200


@needs_root
def test_an_embedded_service_is_its_users_alone(home):
    with embedded(home) as url:
        assert status_for_another_user(httpx.URL(url).port, "/datasets/tiny/batch") == 403
        assert httpx.get(f"{url}/datasets/tiny/batch").status_code == 200


def test_the_owner_is_known_through_tls(guarded, home):
    with ServiceProcess(home, tls_cert=guarded.cert, tls_key=guarded.key) as service:
        assert httpx.get(f"{service.url}/datasets", verify=False).status_code == 200


@needs_root
def test_no_auth_serves_any_name_and_any_user(home):
    with ServiceProcess(home, no_auth=1) as service:
        assert httpx.get(f"{service.url}/datasets", headers={"Host": "lab.example"}).is_success
        assert status_for_another_user(service.port, "/datasets") == 200


@pytest.mark.parametrize(
    ("flags", "settings", "cause"),
    [
        (["--host", "not a loopback name"], {}, "BATCHWELL_TOKEN, or let anyone in with --no-auth"),
        (["--tls-cert", "cert.pem"], {}, "both --tls-cert and --tls-key"),
        (["--tls-cert", __file__, "--tls-key", __file__], {}, "not a PEM pair"),
        ([], {"token": "sécret"}, "printable ASCII"),
        ([], {"token": " "}, "printable ASCII"),
    ],
)
def test_an_unsafe_start_is_refused(tmp_path, flags, settings, cause):
    result = run_cli(tmp_path, "serve", "--port=0", *flags, **settings)
    assert (result.returncode, cause in result.stderr, "cret" in result.stderr) == (1, True, False)
