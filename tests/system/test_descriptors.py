"""A service that may open only 1,024 files."""

import resource
import shutil
import socket
from contextlib import ExitStack

import httpx
import psutil
import pytest

import batchwell
from tests.support.data import digests, put, random_split
from tests.support.processes import COMMAND, ServiceProcess

pytestmark = pytest.mark.slow

NAMES = [f"set{number}" for number in range(500)]


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    home = tmp_path_factory.mktemp("many")
    put(home, NAMES[0], {"train": random_split(20), "test": random_split(2)})
    for name in NAMES[1:]:
        shutil.copytree(home / "datasets" / NAMES[0], home / "datasets" / name)
    command = ("sh", "-c", 'ulimit -n 1024 && exec "$@"', "limited", *COMMAND)
    with ServiceProcess(home, command, stall_timeout=3600, prepare_wait=0) as service:
        yield service
        assert "Traceback" not in service.log, service.log


def test_500_datasets_are_listed_without_a_map_and_can_all_be_read(limited):
    with batchwell.Client(limited.url, retry_for=0) as client:
        states = {each["name"]: each["state"] for each in client.datasets()}
        assert {states[name] for name in NAMES} == {"ready"}
        maps = psutil.Process(limited.process.pid).memory_maps()
        assert not [each.path for each in maps if each.path.endswith(".npy")]
        assert {len(client.dataset(name)) for name in NAMES} == {20}


def test_a_trainer_goes_on_among_1100_idle_connections(limited):
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))
    with batchwell.Client(limited.url, retry_for=20) as client, ExitStack() as idle:
        expected = digests(client.loader("set1", batch_size=5))
        loader = client.loader("set1", batch_size=5)
        for _ in range(1100):
            idle.enter_context(socket.create_connection(("127.0.0.1", limited.port)))
        assert digests(loader) == expected
        assert digests(client.loader("set2", batch_size=5)) == expected


@pytest.mark.parametrize("path", ["/datasets", "/datasets/set3", "/datasets/set3/batch"])
def test_a_lack_of_descriptors_is_a_503_that_passes(limited, path):
    service = psutil.Process(limited.process.pid)
    with httpx.Client(base_url=limited.url) as http:
        http.get(path).raise_for_status()
        service.rlimit(psutil.RLIMIT_NOFILE, (3, 1024))
        try:
            refused = http.get(path)
        finally:
            service.rlimit(psutil.RLIMIT_NOFILE, (1024, 1024))
        assert (refused.status_code, refused.headers["Retry-After"]) == (503, "1")
        assert "remove" not in refused.text
        assert http.get(path).status_code == 200
