"""Imports from s3://, hf:// and http:// addresses."""

import gzip
import json
import os
import random
import shutil
import subprocess
import sys
import time
from email.utils import formatdate
from types import SimpleNamespace

import httpx
import pytest
from huggingface_hub import HfApi, HfFileSystem
from huggingface_hub.errors import RepositoryNotFoundError
from huggingface_hub.hf_api import RepoFile, RepoFolder

from batchwell import InvalidInput
from batchwell_service.ingest.files import http_download
from batchwell_service.ingest.files.remote_copy import copy_here
from batchwell_service.store.store import Store
from tests.support.data import random_split, snapshot
from tests.support.files import layouts
from tests.support.importing import run_import
from tests.support.network.mirror import Mirror
from tests.support.network.site import Site
from tests.support.processes import ISOLATED, ROOT, environment

SPLITS = {"train": random_split(20), "test": random_split(6, seed=1)}
OLD, NEW = (random.Random(seed).randbytes(1000) for seed in range(2))
MONDAY, TUESDAY = (formatdate(86400 * day, usegmt=True) for day in (4, 5))


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The seconds for which a download would have slept."""
    clock = SimpleNamespace(sleep=(seconds := []).append, time=time.time)
    monkeypatch.setattr(http_download, "time", clock)
    return seconds


@pytest.fixture
def copy(folder):
    return lambda address: copy_here(address, folder, 30, False)


@pytest.mark.slow
def test_a_real_s3_server_gives_what_the_folder_does(take_in, folder, tmp_path):
    if not shutil.which("weed") or subprocess.run([*ISOLATED, "true"]).returncode:
        pytest.skip("this needs SeaweedFS and a network namespace")
    layouts.image_folders(folder / "pets", SPLITS, "{split}/[a] é {number}.png")
    for split, (_, labels) in SPLITS.items():
        rows = (f"[a] é {n}.png,{label}\n" for n, label in enumerate(labels))
        layouts.write(folder / f"pets/{split}/labels.csv", "".join(rows))
    shutil.make_archive(folder / "pets", "zip", folder / "pets")
    result = subprocess.run(
        [*ISOLATED, sys.executable, "-m", "tests.ingest.s3", folder, tmp_path],
        env=environment(home=tmp_path / "remote"),
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    store, local = Store(tmp_path / "remote"), take_in(folder / "pets")
    assert (store.names(), len(local.class_names)) == (["pets", "pets.zip"], 10)
    assert {store.manifest(name).fingerprint for name in store.names()} == {local.fingerprint}
    assert store.manifest("pets").provenance["source"] == "s3://bucket/pets"
    assert os.listdir(tmp_path / "remote/.scratch") in ([], ["store.lock"])  # noqa: PTH208
    found = json.loads(result.stdout.splitlines()[-1])
    assert "s3://bucket/none has no files" in found["none"]
    assert found["whole after a cut"] and found["peak"] < 16 << 20
    assert "'bucket/changes' changed while it was being copied" in found["changes"]
    assert "check AWS_ACCESS_KEY_ID" in found["denied"] and "hunter2" not in found["denied"]


def test_an_http_address_keeps_its_secrets_and_a_cut_is_noticed(take_in, folder, tmp_path, capsys):
    layouts.keras(folder, SPLITS)
    with Mirror(folder) as mirror:
        address = mirror.url("{}/x/all.npz?signature=hunter2").replace("://", "://me:hunter2@")
        run_import(tmp_path / "works", address.format("works"))
        for manner, cause in (("truncates", "the connection broke"), ("forbids", "403")):
            with pytest.raises(InvalidInput, match=cause) as refusal:
                run_import(tmp_path / manner, address.format(manner))
            assert "hunter2" not in str(refusal.value)
            assert snapshot(tmp_path / manner) == {}
    assert mirror.headers[0]["Authorization"] == "Basic bWU6aHVudGVyMg=="
    (manifest,) = (tmp_path / "works").rglob("manifest.json")
    assert take_in(folder).fingerprint in manifest.read_text()
    assert "hunter2" not in f"{capsys.readouterr()} {manifest.read_text()}"


def test_only_silence_times_out(folder, tmp_path, monkeypatch):
    layouts.keras(folder, SPLITS)
    monkeypatch.setenv("BATCHWELL_DOWNLOAD_TIMEOUT", "0.05")
    with Mirror(folder) as mirror, pytest.raises(InvalidInput, match="it went silent"):
        run_import(tmp_path / "home", mirror.url("stalls/x/all.npz"))


@pytest.mark.parametrize("header", [("ETag", '"1"'), ("Last-Modified", MONDAY)])
def test_a_cut_file_goes_on_from_where_it_was(copy, header, pauses, monkeypatch):
    monkeypatch.setattr(http_download, "MAX_FILE_BYTES", 10)  # which is only for the catalogue
    with Site(OLD, [header], [{"cut": 100}] * 8 + [{"most": 50}]) as site:
        assert copy(f"{site.url}/file").read_bytes() == OLD
    starts = [*range(100, 900, 100), 850]
    assert site.asked("Range") == [None, *(f"bytes={start}-" for start in starts)]
    assert (set(site.asked("If-Range")[1:]), pauses) == ({header[1]}, [])


@pytest.mark.parametrize(
    ("before", "after", "turn"),
    [
        ({"ETag": '"1"'}, {"ETag": '"2"'}, {}),
        ({"ETag": '"1"'}, {"ETag": '"2"'}, {"careless": True}),
        ({"ETag": '"1"'}, {"ETag": '"2"'}, {"careless": True, "data": NEW[:50]}),
        ({"Last-Modified": MONDAY}, {"Last-Modified": TUESDAY}, {"careless": True}),
        ({"ETag": 'W/"1"'}, None, {}),
        ({"Last-Modified": formatdate(2**33, usegmt=True)}, None, {}),  # not before the Date
        ({}, None, {}),
    ],
)
def test_a_file_that_changed_is_never_spliced(copy, before, after, turn):
    turn = {"data": NEW, "headers": after or before} | turn
    with Site(OLD, before, [{"cut": 100}, turn]) as site:
        assert copy(f"{site.url}/file").read_bytes() == turn["data"]


def test_a_busy_server_is_waited_for(copy, pauses):
    def busy(status, after):
        return {"status": status, "headers": {"Retry-After": after}}

    soon = formatdate(time.time() + 500, usegmt=True)
    with Site(OLD, turns=[busy(503, "7"), busy(429, soon), busy(502, "?")]) as site:
        assert copy(f"{site.url}/file").read_bytes() == OLD
        assert pauses == [7, pytest.approx(470, abs=30), 2]
        for turns in ([busy(503, "86400")], [busy(503, "1")] * 6):
            site.turns += turns
            with pytest.raises(InvalidInput, match="503 Service Unavailable, with Retry-After"):
                copy(f"{site.url}/file")
            assert not site.turns


def test_the_address_is_sent_to_the_letter_and_through_the_proxy(copy, monkeypatch):
    path = "/a%2Fb/%7Ec+d.npz?disposition=filename%2A%3DUTF-8%27%27x&key=a%2Fb~c=&empty"
    with Site(OLD) as site:
        assert copy(site.url + path).name == "~c+d.npz"
        for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("http_proxy", site.url)
        # Loopback takes no proxy. With that rule off, the request line shows that one was used.
        monkeypatch.setattr("batchwell._core.proxies._LOOPBACK", ())
        assert copy(site.url + path).read_bytes() == OLD
    assert [asked for asked, _ in site.requests] == [path, site.url + path]


def test_an_encoded_answer_is_decoded_unless_the_file_is_a_gz(copy):
    headers = {"Content-Encoding": "gzip", "ETag": '"1"'}
    with Site(gzip.compress(OLD), headers, [{"cut": 500}]) as site:
        assert copy(f"{site.url}/file.npy").read_bytes() == OLD
        assert copy(f"{site.url}/file.gz").read_bytes() == site.data


@pytest.fixture
def hub(monkeypatch):
    """The real HfFileSystem over a made-up hub. Each of `faults` is raised for one file's copy."""
    files, faults = {"README.md": b"hello", "data/train-0.bin": OLD}, []

    def repo_info(_api, repo_id, **_):
        if repo_id != "owner/name":
            response = httpx.Response(401, request=httpx.Request("GET", "http://127.0.0.1"))
            raise RepositoryNotFoundError("no such repository", response=response)

    def list_repo_tree(_api, _repo_id, path_in_repo=None, recursive=False, **_):
        entries = [RepoFile(path=path, size=len(data), oid="0") for path, data in files.items()]
        for entry in [RepoFolder(path="data", oid="0"), *entries]:
            parent = entry.path.rpartition("/")[0]
            if parent == (path_in_repo or "") or (recursive and not path_in_repo):
                yield entry

    def pages(*arguments, **options):
        yield list(list_repo_tree(*arguments, **options)), True

    def get_file(system, file, place, **_):
        if faults:
            raise faults.pop()
        with open(place, "wb") as out:  # noqa: PTH123
            out.write(files[system.resolve_path(file).path_in_repo])

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr(HfApi, "repo_info", repo_info)
    monkeypatch.setattr(HfApi, "list_repo_tree", list_repo_tree)
    monkeypatch.setattr(HfApi, "_iter_repo_tree_pages", pages, raising=False)  # for a whole tree
    monkeypatch.setattr(HfFileSystem, "get_file", get_file)
    yield SimpleNamespace(files=files, faults=faults)
    HfFileSystem.clear_instance_cache()


@pytest.mark.parametrize("kind", ["models/", "datasets/", ""])
def test_a_repository_keeps_its_file_names(copy, hub, kind):
    root = copy(f"hf://{kind}owner/name")
    files = filter(lambda path: path.is_file(), root.rglob("*"))
    assert {str(path.relative_to(root)): path.read_bytes() for path in files} == hub.files
    assert (copy(f"hf://{kind}owner/name/data/") / "train-0.bin").read_bytes() == OLD
    assert copy(f"hf://{kind}owner/name/README.md").read_bytes() == b"hello"


def test_a_private_repository_and_a_pattern_name_their_ways_out(copy, hub):
    with pytest.raises(InvalidInput, match="for a private repository set HF_TOKEN"):
        copy("hf://datasets/owner/private")
    with pytest.raises(InvalidInput, match="not a pattern, so give the folder"):
        copy("hf://datasets/owner/name/data/*.bin")


def test_a_file_is_tried_again_and_only_a_denial_names_credentials(copy, hub):
    address, broken = "hf://datasets/owner/name/README.md", OSError("403.png: not completed")
    hub.faults += [broken] * 2
    assert copy(address).read_bytes() == b"hello"
    hub.faults += [broken] * 3
    with pytest.raises(InvalidInput, match=r"not completed\): check the address"):
        copy(address)
    hub.faults.append(OSError("403 Forbidden: https://127.0.0.1/x?token=hunter2"))
    with pytest.raises(InvalidInput, match=r"/x\): check HF_TOKEN"):
        copy(address)


def test_other_schemes_and_a_missing_extra(copy, monkeypatch):
    with pytest.raises(InvalidInput, match="give a path, or an s3://"):
        copy("ftp://127.0.0.1/x")
    monkeypatch.setitem(sys.modules, "fsspec", None)
    with pytest.raises(InvalidInput, match=r"pip install 'batchwell\[remote\]'"):
        copy("s3://bucket/x")
    with Site(OLD) as site:
        assert copy(f"{site.url}/file").read_bytes() == OLD
