import base64
import dataclasses
import hashlib
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from torchvision import datasets

import batchwell
from batchwell_service.catalogue.download import Downloader
from batchwell_service.catalogue.library import Library
from batchwell_service.ingest.files import http_download
from batchwell_service.ingest.published import CATALOGUE
from batchwell_service.settings import Settings
from batchwell_service.store.checksums import seal_json
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.store import Store
from tests.support.data import random_split, snapshot
from tests.support.files import layouts
from tests.support.network.mirror import Mirror
from tests.support.processes import ServiceProcess, run_cli, wait_until

pytestmark = pytest.mark.slow

BAD = ["forbids", "stalls", "truncates", "lies", "floods"]


@pytest.fixture
def mirror(folder, tmp_path, monkeypatch, small_catalogue):
    """Serves a small stand-in for CIFAR-10's archive, whose hash the catalogue now pins."""
    splits = {split: random_split(50, (3, 32, 32)) for split in ("train", "test")}
    layouts.cifar10(folder / "cifar-10-batches-py", splits)
    shutil.make_archive(tmp_path / "cifar-10-python", "gztar", folder)
    file = tmp_path / "cifar-10-python.tar.gz"
    md5s = {file.name: hashlib.md5(file.read_bytes()).hexdigest()}
    entry = dataclasses.replace(CATALOGUE["cifar10"], md5s=md5s, mirrors=())
    monkeypatch.setitem(CATALOGUE, "cifar10", entry)
    with Mirror(tmp_path) as mirror:
        yield mirror


def library_of(tmp_path, mirror, *manners, timeout=0.3):
    return Library(
        Store(tmp_path / "home"), Downloader(False, [*map(mirror.url, manners)], timeout)
    )


def outcome(library):
    try:
        return library.get("cifar10")
    except batchwell.Busy:
        return None


def test_the_pins_are_torchvisions():
    for name, theirs in (("mnist", datasets.MNIST), ("fashion-mnist", datasets.FashionMNIST)):
        assert CATALOGUE[name].md5s == dict(theirs.resources)
        assert next(x for x in theirs.mirrors if "lecun" not in x) == CATALOGUE[name].mirrors[0]
        assert "lecun" not in repr(CATALOGUE[name])  # the page is empty
    pins = {e.mirrors[0] + file: md5 for e in CATALOGUE.values() for file, md5 in e.md5s.items()}
    for theirs in (datasets.CIFAR10, datasets.CIFAR100):
        assert pins[theirs.url] == theirs.tgz_md5
    for url, _, md5 in map(datasets.SVHN.split_list.get, ("train", "test")):
        assert pins[url] == md5


def test_each_bad_mirror_gives_way_to_the_next(mirror, tmp_path):
    reports = []
    library = library_of(tmp_path, mirror, *BAD, "works")
    assert len(library.pull("cifar", lambda *report: reports.append(report)).splits) == 2
    assert list(dict.fromkeys(mirror.requests)) == [*BAD, "works"]
    assert reports[-1] == ((tmp_path / "cifar-10-python.tar.gz").stat().st_size,) * 2


def test_a_cut_download_goes_on_from_where_it_was(mirror, tmp_path):
    size = (tmp_path / "cifar-10-python.tar.gz").stat().st_size
    library_of(tmp_path, mirror, "cuts").pull("cifar", lambda *_: None)
    starts = [size // 2 + n * (size // 4) for n in range(2)]
    assert [each["Range"] for each in mirror.headers[:3]] == [
        None,
        *(f"bytes={n}-" for n in starts),
    ]


@pytest.mark.parametrize("start", ["right", "wrong"])
def test_a_later_run_goes_on_too(mirror, tmp_path, start):
    with pytest.raises(batchwell.DatasetUnavailable):
        library_of(tmp_path, mirror, "truncates").pull("cifar", lambda *_: None)
    (part,) = (tmp_path / "home").rglob("*.tar.gz")
    if start == "wrong":
        part.write_bytes(part.read_bytes()[::-1])
    asked = [f"bytes={part.stat().st_size}-", *[None] * (start == "wrong")]
    mirror.headers.clear()
    library_of(tmp_path, mirror, "works").pull("cifar", lambda *_: None)
    assert ([each["Range"] for each in mirror.headers], part.exists()) == (asked, False)


def test_the_limit_counts_the_bytes_of_a_chunked_download(mirror, tmp_path, monkeypatch):
    size, library = (
        (tmp_path / "cifar-10-python.tar.gz").stat().st_size,
        library_of(tmp_path, mirror, "dribbles", timeout=30),
    )
    monkeypatch.setattr(http_download, "MAX_FILE_BYTES", size - 1)
    with pytest.raises(batchwell.DatasetUnavailable, match="past the limit"):
        library.pull("cifar", lambda *_: None)
    monkeypatch.setattr(http_download, "MAX_FILE_BYTES", size)
    assert library.pull("cifar", lambda *_: None).name == "cifar10"


@pytest.mark.parametrize("password", ["hunter2", "hun,ter/2@x#", "hun%40ter2"])
def test_a_mirrors_password_reaches_only_the_mirror(mirror, tmp_path, caplog, password):
    def library(*manners):
        urls = (mirror.url(manner).replace("://", f"://me:{password}@") for manner in manners)
        return Settings(home=tmp_path / "home", offline=False, mirrors=", ".join(urls)).library()

    caplog.set_level("DEBUG")
    with pytest.raises(batchwell.DatasetUnavailable, match="403") as caught:
        library("forbids", "lies").pull("cifar", lambda *_: None)
    library("forbids", "works").pull("cifar", lambda *_: None)
    (manifest,) = (tmp_path / "home").rglob("manifest.json")
    assert "me:" not in (shown := f"{caught.value} {caplog.text} {manifest.read_text()}")
    assert "hun" not in shown.replace("chunk", "")
    login = f"me:{password.replace('%40', '@')}".encode()
    assert mirror.headers[-1]["Authorization"] == f"Basic {base64.b64encode(login).decode()}"
    text = Manifest.model_validate_json(manifest.read_text()).model_dump_json(indent=2)
    manifest.write_bytes(seal_json(text.replace("://", f"://me:{password}@")))  # as 0.1.0 had it
    assert library().info("cifar10").provenance["source"] == mirror.url("works/cifar10/")


def test_a_failure_keeps_nothing_and_a_later_request_tries_again(mirror, tmp_path):
    library = library_of(tmp_path, mirror, *BAD)
    with pytest.raises(
        batchwell.DatasetUnavailable, match=r"(?s)403.*MD5.*batchwell import cifar10"
    ):
        wait_until(lambda: outcome(library))
    assert (library.info("cifar10").state, snapshot(tmp_path / "home")) == ("failed", {})
    library._downloader.mirrors.insert(0, mirror.url("works"))

    def retried():
        with pytest.raises(batchwell.BatchwellError) as caught:
            library.get("cifar10")
        return caught.type is batchwell.Busy

    wait_until(retried)
    assert wait_until(lambda: outcome(library)).name == "cifar10"


def test_requests_and_replicas_download_once(mirror, tmp_path):
    replicas = [library_of(tmp_path, mirror, "held", timeout=60) for _ in range(3)]
    assert [outcome(library) for library in replicas * 4] == [None] * 12
    wait_until(lambda: any(library.info("cifar10").progress.done for library in replicas))
    mirror.release.set()
    with ThreadPoolExecutor(12) as threads:
        found = threads.map(lambda library: wait_until(lambda: outcome(library)), replicas * 4)
    assert len({dataset.manifest.fingerprint for dataset in found}) == 1
    assert mirror.requests == ["held"]


def test_what_may_not_be_downloaded_says_how_to_import_it(tmp_path):
    assert "terms" in run_cli(tmp_path, "pull", "celeba").stderr
    assert "BATCHWELL_OFFLINE" in run_cli(tmp_path, "pull", "mnist").stderr


def test_first_use_of_the_real_mnist_waits_behind_a_bar(real_data, tmp_path, capsys):
    with Mirror(real_data / "mnist") as mirror:
        settings = {"offline": 0, "mirrors": mirror.url("held"), "prepare_wait": 0.3}
        with ServiceProcess(tmp_path / "a", **settings) as service:
            response = httpx.get(f"{service.url}/datasets/mnist/batch")
            assert (response.status_code, response.headers["Retry-After"]) == (503, "1")
            assert "done" in response.json()["progress"]
            assert httpx.get(f"{service.url}/datasets/mnist").json()["state"] == "preparing"
            threading.Timer(2, mirror.release.set).start()
            loader = batchwell.Client(service.url, retry_for=0).loader("mnist")
        assert len(loader.dataset) == 60_000
        assert "preparing the dataset" in capsys.readouterr().err
        assert loader.fingerprint in run_cli(tmp_path / "b", "pull", "mnist", **settings).stdout
