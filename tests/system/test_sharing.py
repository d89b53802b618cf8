"""Many jobs on one service: who goes first, and whose memory is given up."""

import re
import select
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import httpx
import pytest

import batchwell
from batchwell._core.cores import usable_cores
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.files.photographs import photograph
from tests.support.network.careless import metrics, send_and_wait
from tests.support.network.crowd import PeakMemory, ask_cheaply, in_lock_step, start_costly
from tests.support.processes import ServiceProcess, wait_until

MIB = 1 << 20


@pytest.mark.slow
def test_refusals_and_a_small_batch_overtake_costly_work_which_stops_with_its_client(home):
    with ServiceProcess(home, threads=1) as service, httpx.Client(base_url=service.url) as http:
        with ExitStack() as stack:
            costly = start_costly(service, stack)
            wait_until(lambda: metrics(service).get("samples_total shapes") == 164)
            for what, expected, status in ask_cheaply(http):
                assert status == expected, what
            assert select.select(costly[:4], [], [], 0)[0] == []  # none has had its answer
        wait_until(lambda: metrics(service)["in_flight_bytes"] == 0)
        stopped = {name for name in metrics(service) if re.fullmatch(".*_total .* 499", name)}
        assert len(stopped) == 3  # /postprocess, /batch and /stream
        assert "Traceback" not in service.log


WITHOUT_A_COLLECTOR = """
import gc, os, runpy, signal, weakref
from batchwell_service.engine.job import Job

alive, initialize = weakref.WeakValueDictionary(), Job.__init__

def count_and_initialize(job, *arguments, **options):
    alive[id(job)] = job
    initialize(job, *arguments, **options)

Job.__init__ = count_and_initialize
gc.disable()
signal.signal(signal.SIGUSR1, lambda *_: os.write(2, b"%d jobs are alive\\n" % len(alive)))
runpy.run_module("batchwell_service", run_name="__main__")
"""


@pytest.mark.slow
def test_finished_and_abandoned_requests_are_freed_without_the_garbage_collector(home):
    def jobs_alive():
        start = len(service.log)
        service.process.send_signal(signal.SIGUSR1)
        return int(wait_until(lambda: re.search(r"(\d+) jobs are alive", service.log[start:]))[1])

    command = (sys.executable, "-c", WITHOUT_A_COLLECTOR)
    with ServiceProcess(home, command, threads=2) as service:
        with ExitStack() as stack:
            start_costly(service, stack)
            wait_until(lambda: jobs_alive() >= 3)
            assert httpx.get(f"{service.url}/datasets/shapes/stream?count=3", timeout=60).is_success
            query = "batch_size=8&count=999&ops=Resize(512),GaussianBlur(15),CenterCrop(8)"
            request = f"GET /datasets/shapes/stream?{query} HTTP/1.1\r\nHost: localhost\r\n\r\n"
            reader = stack.enter_context(send_and_wait(service, request))
            assert len(reader.makefile("rb").read(40_000)) == 40_000  # it is reading ahead by now
        wait_until(lambda: jobs_alive() == 0, seconds=30)


@pytest.fixture(scope="module")
def photo_home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number in range(48):
        photograph(300 + number, 400).save(folder / f"{number}.jpg")
    import_dataset(Store(home := tmp_path_factory.mktemp("home")), "photos", folder)
    return home


@pytest.mark.slow
@pytest.mark.parametrize(
    ("budget", "name", "options"),
    [
        (13, "shapes", {"recipe": "realnvp", "batch_size": 256, "indices": [*range(10_000)] * 3}),
        (64, "photos", {"recipe": "imagenet", "batch_size": 16, "indices": [*range(48)] * 20}),
    ],
)
def test_twelve_ranks_in_lock_step_share_a_small_budget(photo_home, budget, name, options):
    def run(service):
        client = batchwell.Client(service.url, retry_for=120, timeout=120)
        shared = {"world_size": 12, "wire": "values", "prefetch": 0, "framework": "numpy"}
        return in_lock_step([client.loader(name, rank=n, **shared, **options) for n in range(12)])

    with ServiceProcess(photo_home) as roomy:
        expected = run(roomy)
    limits = {"max_in_flight_bytes": budget * MIB, "cache_bytes": MIB, "stall_timeout": 3600}
    with ServiceProcess(photo_home, threads=2, **limits) as service:
        list(batchwell.Client(service.url).loader(name, recipe=options["recipe"], limit=1))
        peak = PeakMemory(service.process.pid)
        assert run(service) == expected
        assert peak.nbytes < (budget + 1) * MIB
        assert not [name for name in metrics(service) if name.startswith("dropped")]
        wait_until(lambda: metrics(service)["in_flight_bytes"] == 0)
        assert "cut" not in service.log


@pytest.mark.slow
def test_resizing_is_inside_the_budget(home):
    limits = {"max_in_flight_bytes": 128 * MIB, "cache_bytes": 0, "budget_wait": 60}
    with ServiceProcess(home, **limits) as service, ThreadPoolExecutor(2) as threads:
        peak, url = PeakMemory(service.process.pid), f"{service.url}/datasets/shapes/batch"

        def ask(count):
            return httpx.get(f"{url}?recipe=raw&size=1024&batch_size={count}", timeout=120)

        assert [each.status_code for each in threads.map(ask, [16, 16])] == [200, 200]
        assert 90 * MIB < peak.nbytes < 128 * MIB
        assert "bytes of memory" in ask(30).json()["detail"]


@pytest.mark.slow
def test_large_requests_leave_room_for_small_ones(home):
    with ServiceProcess(home, max_in_flight_bytes=200 * MIB) as service, ExitStack() as stack:
        large = "GET /datasets/shapes/batch?batch_size=2110 HTTP/1.1\r\nHost: localhost\r\n\r\n"
        readers = [stack.enter_context(send_and_wait(service, large)) for _ in range(8)]
        assert sorted(each.recv(12)[-3:] for each in readers) == [b"200"] * 7 + [b"503"]
        assert httpx.get(f"{service.url}/datasets/shapes/batch?batch_size=250").status_code == 200


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "250000 100000"}, 3),
        ({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"}, 48),
        (
            {
                "proc/self/cgroup": "0::/slurm/job/step",
                "sys/fs/cgroup/slurm/job/step/cpu.max": "max 100000",
                "sys/fs/cgroup/slurm/job/cpu.max": "400000 100000",
            },
            4,
        ),
        (
            {
                "proc/self/cgroup": "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f",
                "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "50000",
                "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
            },
            1,
        ),
        ({}, 48),
    ],
)
def test_cores_follow_the_affinity_and_any_quota(tmp_path, monkeypatch, files, cores):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(48), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_cores(tmp_path) == cores
