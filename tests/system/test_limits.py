"""One careless client must not hurt the rest."""

import resource
import signal
import time
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

import batchwell
from batchwell._http.connection import Connection, ConnectionSettings
from batchwell._http.response import NetworkFault
from tests.support.data import digests
from tests.support.network.careless import STREAM, metrics, send_and_wait, upload
from tests.support.processes import ServiceProcess, wait_until

pytestmark = pytest.mark.slow

MIB = 1 << 20
BUDGET = 96 * MIB
OPEN_TO_LARGE = BUDGET * 13 / 16  # the rest is kept for small requests and for open streams


@pytest.fixture(scope="module")
def strict(home):
    with ServiceProcess(home, max_in_flight_bytes=BUDGET, stall_timeout=1.5) as service:
        list(batchwell.Client(service.url).loader("shapes", recipe="realnvp"))
        yield service
        assert "Traceback" not in service.log, service.log


def test_300_stalled_readers_and_50_endless_uploads(strict, client):
    options = {"recipe": "realnvp", "limit": 1000}
    process, peaks = psutil.Process(strict.process.pid), []
    before = process.memory_info().rss, process.num_fds()

    def settled():
        now = metrics(strict)
        peaks.append((now["in_flight_bytes"], process.memory_info().rss - before[0]))
        return now["in_flight_bytes"] == 0 and process.num_fds() <= before[1] + 2 and now

    with ExitStack() as careless:
        for text in [upload(4 * MIB) + "x"] * 50 + [STREAM] * 300:
            careless.enter_context(send_and_wait(strict, text))
        wait_until(lambda: settled() or peaks[-1][0] > 0.9 * OPEN_TO_LARGE)
        loader = batchwell.Client(strict.url, retry_for=60).loader("shapes", **options)
        assert digests(loader) == digests(client.loader("shapes", **options))
        wait_until(lambda: settled() or peaks[-1][0] == 0)
        after = metrics(strict)
    wait_until(settled)
    reserved, grown = map(max, zip(*peaks, strict=True))
    assert 0.9 * OPEN_TO_LARGE < reserved <= BUDGET
    assert grown < BUDGET + 64 * MIB  # the pool may keep that much idle
    assert after["dropped_connections_total stalled_reader"] > 0
    assert after["requests_total /postprocess 408"] > 0
    assert after["requests_total /datasets/{name}/stream 503"] > 0


@pytest.mark.parametrize("text", ["", "GET /health HTTP/1.1\r\nX: ", upload(MIB), upload(1 << 40)])
def test_a_trickled_request_is_cut(strict, text):
    with send_and_wait(strict, text) as connection, pytest.raises(ConnectionError):
        for _ in range(600):
            time.sleep(0.1)
            connection.sendall(b"x" if text else b"\n")


def test_endless_headers_are_cut(strict):
    with send_and_wait(strict, "GET / HTTP/1.1\r\nX: ") as connection, suppress(ConnectionError):
        connection.sendall(b"x" * 8 * MIB)
    wait_until(lambda: metrics(strict).get("dropped_connections_total long_headers"))


def test_a_slow_reader_that_makes_progress_is_kept(strict):
    with httpx.stream("GET", f"{strict.url}/datasets/shapes/batch?batch_size=5000") as response:
        for _ in response.iter_raw(MIB):  # for twice the stall timeout
            time.sleep(0.05)
    assert response.num_bytes_downloaded == int(response.headers["Content-Length"])


def test_each_limit_refuses_under_a_memory_cap(strict):
    """With 64 MiB to spare, allocating first would give a 503 or kill the service."""
    process = psutil.Process(strict.process.pid)
    was = process.rlimit(resource.RLIMIT_DATA)
    process.rlimit(resource.RLIMIT_DATA, (process.memory_info().data + 64 * MIB, was[1]))
    try:
        for query, cause in [
            ("batch?batch_size=10000&size=64", "response of"),
            ("stream?batch_size=10000", "response of"),
            ("batch?size=30000", "px a side"),
            ("preview?zoom=1000", "grid of"),
            ("preview?zoom=15", "bytes of memory"),
        ]:
            response = httpx.get(f"{strict.url}/datasets/shapes/{query}")
            assert (response.status_code, cause in response.json()["detail"]) == (413, True), query
        for nbytes in (257 * MIB, 200 * MIB):
            with send_and_wait(strict, upload(nbytes)) as connection:
                assert connection.recv(12) == b"HTTP/1.1 413"
    finally:
        process.rlimit(resource.RLIMIT_DATA, was)


def test_a_chunked_body_meets_the_limit_too(strict):
    parts = (bytes(MIB) for _ in range(40))
    assert httpx.post(f"{strict.url}/postprocess?dataset=shapes", content=parts).status_code == 413


def test_metrics_count_and_their_labels_are_bounded(strict):
    before = metrics(strict)
    size = len(httpx.get(f"{strict.url}/datasets/tiny/stream?batch_size=5&size=4").content)
    for number in range(5):
        httpx.get(f"{strict.url}/datasets/stray{number}/batch")
        httpx.get(f"{strict.url}/stray{number}")
    after = metrics(strict)
    assert after["samples_total tiny"] == 23
    assert after["sent_bytes_total"] > before["sent_bytes_total"] + size
    assert (
        after["requests_total /datasets/{name}/batch 404"] == after["requests_total other 404"] == 5
    )
    assert after["latency_seconds_count other"] == 5
    assert after["cache_bytes"] >= 23 * 48
    assert not [name for name in after if "stray" in name]


def test_connections_age_and_sigterm_drains_for_a_bounded_time(home):
    with ServiceProcess(home, drain_timeout=4, max_connection_age=1, stall_timeout=3600) as service:
        with httpx.Client(base_url=service.url) as http:
            wait_until(lambda: http.get("/health").headers.get("Connection") == "close")
        path = f"{service.url}/datasets/shapes/stream?count=30"
        with send_and_wait(service, STREAM) as stalled, httpx.stream("GET", path) as response:
            stalled.recv(1)
            service.process.send_signal(signal.SIGTERM)

            def refuses():
                try:
                    return not httpx.get(f"{service.url}/ready")
                except httpx.TransportError:
                    return True

            wait_until(refuses)
            assert len(response.read()) == int(response.headers["Content-Length"])
            assert service.process.wait(60) == 0
        assert "dropped: shutdown" in service.log
        assert "Traceback" not in service.log


def test_a_trainer_that_pauses_is_dropped_and_goes_on_quietly(strict, client, caplog):
    def drops():
        return metrics(strict).get("dropped_connections_total stalled_reader", 0)

    before = drops()
    options = {"recipe": "realnvp", "wire": "values", "batch_size": 1250, "prefetch": 1}
    batches = iter(batchwell.Client(strict.url, retry_for=0).loader("shapes", **options))
    first = digests([next(batches)])
    wait_until(lambda: drops() > before)
    assert first + digests(batches) == digests(client.loader("shapes", **options))
    assert not caplog.text


def test_an_abandoned_stream_frees_its_memory_without_waiting_for_a_stall(home):
    with ServiceProcess(home, stall_timeout=3600) as service:
        connection = Connection(service.url, ConnectionSettings(None, 60, True))
        with connection.ask("/datasets/shapes/stream", {"count": 79}, None) as answer:
            time.sleep(1)  # the window fills
            connection.interrupt()
            with pytest.raises(NetworkFault):  # and what had arrived is read after the shutdown
                answer.fill(memoryview(bytearray(200 * MIB)))
        connection.close()
        wait_until(lambda: metrics(service)["in_flight_bytes"] == 0, 20)
