import atexit
import gc
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import httpx
import pytest
import torch
from hypothesis import HealthCheck, settings

import batchwell
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.data import put, random_split
from tests.support.importing import read_back, refuse_then_settle
from tests.support.processes import ServiceProcess
from tests.support.references.old_pillow import resize_as_pillow_13_does

gc.set_threshold(50_000)  # imports make many objects, and few of them are garbage
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
torch.set_num_threads(1)
resize_as_pillow_13_does()

# The developer's own settings must not reach the tests, and no test may download.
for name in [name for name in os.environ if name.startswith("BATCHWELL_")]:
    if not name.startswith("BATCHWELL_TEST_"):
        del os.environ[name]
os.environ["BATCHWELL_OFFLINE"] = "1"
os.environ["XDG_STATE_HOME"] = tempfile.mkdtemp(prefix="batchwell-state-")  # for services' tokens
atexit.register(shutil.rmtree, os.environ["XDG_STATE_HOME"], ignore_errors=True)
os.environ["no_proxy"] = "127.0.0.1"

# Triton reads this as it is imported, so one run cannot both interpret and compile.
ON_GPU = bool(os.environ.get("BATCHWELL_TEST_GPU"))
os.environ["TRITON_INTERPRET"] = str(int(not ON_GPU))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("BATCHWELL_TEST_DATA"):
        pytest.skip("BATCHWELL_TEST_DATA does not name the folder of real datasets")
    return Path(os.environ["BATCHWELL_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def cifar10_files(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar10")
    subprocess.run([sys.executable, real_data / "unpack_cifar10.py", folder], check=True)
    return folder / "cifar-10-batches-bin"


@pytest.fixture(scope="session")
def engine():
    return Engine(CpuBackend(), ByteCache(64 << 20))


@pytest.fixture(autouse=True)
def unseeded():
    """A loader takes its seed from torch, so one test's must not reach the next."""
    torch.default_generator.manual_seed(2**63)


def pytest_collection_finish():
    """Each full collection would otherwise walk all that torch, Ray and the others have loaded."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not ON_GPU:
        pytest.skip("`make gpu-check` runs this")
    if item.get_closest_marker("triton") and (sys.platform, platform.machine()) != (
        "linux",
        "x86_64",
    ):
        pytest.importorskip("triton")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """CI must run every test that needs no GPU, so there a skip is a failure."""
    report = yield
    strict = os.environ.get("BATCHWELL_TEST_STRICT") and not item.get_closest_marker("gpu")
    if strict and report.skipped:
        report.outcome, report.longrepr = "failed", f"CI may not skip this: {call.excinfo.value}"
    return report


@pytest.fixture(scope="session")
def stored():
    """The arrays of the datasets that `service` holds."""
    return {
        "tiny": {"train": random_split(23), "test": random_split(11, seed=1)},
        "grey": {"train": random_split(40, (1, 7, 9))},
        "unlabelled": {"train": random_split(9, classes=0)},
    }


@pytest.fixture(scope="session")
def home(tmp_path_factory, stored):
    home = tmp_path_factory.mktemp("home")
    for name, splits in stored.items():
        put(home, name, splits)
    return home


@pytest.fixture(scope="session")
def service(home):
    with ServiceProcess(home) as service:
        yield service
        assert "Traceback" not in service.log, service.log


@pytest.fixture(scope="session")
def http(service):
    with httpx.Client(base_url=service.url, trust_env=False, timeout=60) as http:
        yield http


@pytest.fixture
def client(service):
    with batchwell.Client(service.url, retry_for=10) as client:
        yield client


@pytest.fixture
def take_in(tmp_path):
    """Import a path into a new store, and return the dataset."""

    def take_in(path, name="mine", **flags):
        import_dataset(Store(tmp_path / "home"), name, path, replace=True, **flags)
        return read_back(tmp_path / "home", name)

    return take_in


@pytest.fixture
def settle(tmp_path):
    """See the command refuse a path, take the way out that it names, and return the dataset."""
    return partial(refuse_then_settle, tmp_path / "settled")


@pytest.fixture
def small_catalogue(monkeypatch):
    """Lets a few made-up images pass under a catalogue name."""
    monkeypatch.setattr("batchwell_service.ingest.oddities.CATALOGUE", {})


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"
