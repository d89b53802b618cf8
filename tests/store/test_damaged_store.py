"""Stored files that rot, are cut, or are replaced, with and without a service on them."""

import json
import os
import shutil
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import psutil
import pytest
import safetensors.numpy

import batchwell
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.settings import Settings
from batchwell_service.store.store import Store
from tests.support.data import digests, put, random_split
from tests.support.files.photographs import photograph
from tests.support.processes import ROOT, ServiceProcess, run_cli, run_python, wait_until

SPLITS = {"train": random_split(3000, (3, 32, 32)), "test": random_split(5, (3, 32, 32), seed=1)}


def stored_file(home, name, file):
    (path,) = home.glob(f"datasets/{name}/*/{file}")
    path.chmod(0o644)
    return path


def overwrite(path, start, change):
    with path.open("r+b") as file:
        file.seek(start, os.SEEK_END)
        new = change(file.read())
        file.seek(start, os.SEEK_END)
        file.write(new)


def flip(path, at=-8):
    overwrite(path, at, lambda data: bytes([data[0] ^ 1]))


def zero_half(path):
    overwrite(path, -(path.stat().st_size // 2), lambda data: bytes(len(data)))


def edit_statistics(path):
    manifest = json.loads(path.read_text())
    manifest["splits"]["train"]["columns"]["image"]["stats"]["mean"][0] += 1e-6
    path.write_text(json.dumps(manifest))


@pytest.fixture(scope="module")
def every_format(tmp_path_factory):
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("files")
    put(home, "dense", {"train": random_split(30), "test": random_split(7)})
    for number in range(12):
        (folder / str(number % 2)).mkdir(exist_ok=True)
        name = f"{number % 2}/{number}.{'jpg' if number % 3 else 'png'}"
        photograph(30 + number, 40).save(folder / name)
    import_dataset(Store(home), "kept", folder)
    import_dataset(Store(home), "packed", folder, ops="Resize(20)")
    return home


@pytest.mark.slow
def test_whole_stores_verify_and_their_files_are_read_only(every_format, tmp_path):
    result = run_cli(every_format, "verify")
    assert (result.returncode, result.stdout.count("is whole")) == (0, 3)
    assert not [
        path for path in every_format.glob("*/*/version-*/*") if path.stat().st_mode & 0o222
    ]
    released = run_cli(
        shutil.copytree(ROOT / "tests/fixtures/store-format-1", tmp_path / "old"), "verify", "pets"
    )
    assert (released.returncode, released.stdout.count("is whole")) == (0, 2)
    assert "not in the store" in run_cli(every_format, "verify", "other").stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "damage", "cause"),
    [
        ("dense", "test-images.npy", flip, "test-images.npy (the block at byte 0 fails"),
        ("dense", "train-images.npy", zero_half, "train-images.npy (the block"),
        ("dense", "train-labels.npy", flip, "train-labels.npy (the block"),
        ("dense", "manifest.json", edit_statistics, "manifest.json"),
        ("dense", "checksums.bin", flip, "checksums.bin"),
        ("packed", "train-images.npy", flip, "train-images.npy (the block"),
        ("kept", "train-images.npy", flip, "its bytes have changed"),
        ("kept", "train-images.index.npy", flip, "index.npy (the block"),
    ],
)
def test_verify_finds_the_damage_and_goes_on(every_format, tmp_path, name, file, damage, cause):
    home = shutil.copytree(every_format, tmp_path / "home")
    damage(stored_file(home, name, file))
    result = run_cli(home, "verify")
    assert (result.returncode, result.stdout.count("is whole")) == (1, 2)
    assert cause in result.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file", "damage", "cause"),
    [
        ("arrays", "test-images.npy", flip, "the pixels of test"),
        ("arrays", "train-labels.npy", flip, "its labels or pixels"),
        ("arrays", "train-labels.npy", lambda path: flip(path, -2), "not among its classes"),
        ("pixels", "train-images.npy", flip, "the pixels of train"),
        ("files", "train-images.npy", flip, "its bytes have changed"),
        ("files", "train-labels.npy", flip, "its labels or pixels"),
        ("files", "train-index.npy", flip, "no longer decodes"),
    ],
)
def test_an_old_format_is_checked_against_its_fingerprint(tmp_path, name, file, damage, cause):
    home = shutil.copytree(ROOT / "tests/fixtures/release-0.2.0/store", tmp_path / "home")
    damage(stored_file(home, name, file))
    result = run_cli(home, "verify")
    assert (result.returncode, result.stdout.count("is whole")) == (1, 2)
    assert cause in result.stdout


@pytest.mark.filterwarnings("ignore")  # numpy's, about headers that it mends
def test_any_damaged_byte_of_a_header_is_harmless_or_named(tmp_path):
    put(tmp_path, "data", {"train": (expected := random_split(4))})
    path, library = (
        stored_file(tmp_path, "data", "train-images.npy"),
        Settings(home=tmp_path).library(),
    )
    whole = path.read_bytes() + bytes(64)
    for at in range(128):
        for byte in b"\x00\xff\n\\[,a7t":
            path.write_bytes(whole[:at] + bytes([byte]) + whole[at + 1 :])
            if library.info("data").state != "failed":
                assert np.array_equal(
                    Store(tmp_path).open("data").split("train").column("image").values, expected[0]
                )


@pytest.mark.slow
def test_a_file_that_is_cut_and_restored_under_a_service(tmp_path):
    put(tmp_path, "data", SPLITS)
    path = stored_file(tmp_path, "data", "train-images.npy")
    backup = shutil.copy(path, tmp_path / "backup")
    with ServiceProcess(tmp_path, max_in_flight_bytes=8 << 20) as service:
        client = batchwell.Client(service.url)
        options = {"batch_size": 200, "wire": "values", "prefetch": 0, "advance": False}
        expected = digests(client.loader("data", **options))
        batches = iter(loader := client.loader("data", **options))
        seen, process = digests([next(batches)]), psutil.Process(service.process.pid)
        wait_until(lambda: not process.cpu_percent(0.3))  # a cut in the middle of a read is fatal
        os.truncate(path, 200)
        with pytest.raises(batchwell.DatasetUnavailable, match="cut short"):
            for batch in batches:
                seen += digests([batch])
        assert len(list(client.loader("shapes", limit=10))) == 1
        shutil.copyfile(backup, path)
        assert seen + digests(loader) == expected
        assert "was changed while it was being served" in service.log
        assert "Traceback" not in service.log


@pytest.mark.slow
def test_a_pixel_that_changes_under_a_service_is_refused_until_a_new_import(tmp_path):
    put(tmp_path, "data", SPLITS)
    with ServiceProcess(tmp_path) as service, httpx.Client(base_url=service.url) as http:
        assert http.get("/datasets/data/batch").status_code == 200
        flip(stored_file(tmp_path, "data", "test-images.npy"))
        for _ in range(2):
            refused = http.get("/datasets/data/batch?split=test")
            assert (refused.status_code, "test-images.npy" in refused.text) == (424, True)
        assert http.get("/datasets/data/batch").status_code == 200
        assert http.get("/datasets/data").json()["state"] == "failed"
        put(tmp_path, "data", SPLITS, replace=True)
        assert http.get("/datasets/data/batch?split=test").status_code == 200
        assert http.get("/datasets/data").json()["state"] == "ready"


@pytest.mark.slow
def test_a_touch_stops_no_job_and_a_change_before_the_first_batch_is_noticed(tmp_path):
    for name in ("data", "unused"):
        put(tmp_path, name, SPLITS)
    with ServiceProcess(tmp_path) as service, ThreadPoolExecutor(1) as thread:
        client = batchwell.Client(service.url)
        dataset = client.dataset("data", ops="Resize(256), GaussianBlur(15), CenterCrop(4)")
        fetching = thread.submit(lambda: [dataset.__getitems__(range(200)) for _ in range(4)])
        for _ in range(10):
            time.sleep(0.1)
            os.utime(stored_file(tmp_path, "data", "train-images.npy"))
        assert len(fetching.result()) == 4
        flip(stored_file(tmp_path, "unused", "train-images.npy"))
        with pytest.raises(batchwell.DatasetUnavailable, match="fails its checksum"):
            list(client.loader("unused"))


@pytest.mark.slow
def test_a_restored_manifest_or_kept_file_is_served_again(every_format, tmp_path):
    home = shutil.copytree(every_format, tmp_path / "home")
    paths = (
        stored_file(home, "dense", "manifest.json"),
        stored_file(home, "kept", "train-images.npy"),
    )
    backups = [path.read_bytes() for path in paths]
    edit_statistics(paths[0])
    with ServiceProcess(home) as service:
        client = batchwell.Client(service.url)
        kept = client.loader("kept", ops="CenterCrop(8)", advance=False)
        expected = digests(kept)
        flip(paths[1])
        with pytest.raises(batchwell.DatasetUnavailable, match="bytes have changed"):
            list(kept)
        with pytest.raises(batchwell.DatasetUnavailable, match="fails its checksum"):
            client.stats("dense")
        for path, backup in zip(paths, backups, strict=True):
            path.write_bytes(backup)
        assert client.stats("dense")
        assert digests(kept) == expected


@pytest.mark.slow
def test_nothing_is_cached_from_damaged_files(tmp_path):
    put(tmp_path, "data", SPLITS)
    for file in ("test-images.npy", "test-labels.npy"):
        overwrite(stored_file(tmp_path, "data", file), -40, lambda _: bytes(40))
    put(tmp_path, "twin", SPLITS)  # which has the same fingerprint

    def served(service, name):
        options = {"split": "test", "size": 16, "classes": [0, 4]}
        return digests(batchwell.Client(service.url).loader(name, **options))

    with ServiceProcess(tmp_path) as service, ServiceProcess(tmp_path) as fresh:
        with pytest.raises(batchwell.DatasetUnavailable):
            served(service, "data")
        put(tmp_path, "data", SPLITS, replace=True)
        assert served(service, "data") == served(service, "twin") == served(fresh, "twin")


@pytest.mark.slow
def test_more_class_names_do_not_widen_a_running_jobs_labels(tmp_path):
    put(tmp_path, "data", SPLITS)
    with ServiceProcess(tmp_path) as service, httpx.Client(base_url=service.url) as http:
        client = batchwell.Client(service.url, retry_for=0)
        loader, dataset = (make("data", one_hot=True) for make in (client.loader, client.dataset))
        link = http.get("/datasets/data/batch?one_hot=true").links["next"]["url"]
        put(tmp_path, "data", SPLITS, list("abcdefghijkl"), replace=True)
        assert {labels.shape[1] for _, labels in loader} == {len(dataset[0][1])} == {10}
        following = safetensors.numpy.load(http.get(f"/datasets/data/batch{link}").content)
        assert following["labels"].shape[1] == 10
        assert next(iter(client.loader("data", one_hot=True))).labels.shape[1] == 12
        assert http.get("/datasets/data/batch?one_hot=true&class_count=9").status_code == 422


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="it only imitates Windows")
def test_importing_uses_nothing_that_windows_lacks(tmp_path):
    script = """
import os, pathlib, sys
import numpy as np, PIL.Image, filelock, numba, torch
del os.sysconf, os.preadv, os.posix_fadvise, os.sched_getaffinity
from batchwell._core import disk as _disk
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.upkeep.verifying import verify_versions
from batchwell_service.store import files
from batchwell_service.store.store import Store

def refuse_folders(event, arguments):
    ours = event == "open" and sys._getframe(1).f_globals is vars(_disk)
    if ours and os.path.isdir(arguments[0]):
        raise PermissionError("as on Windows")

sys.addaudithook(refuse_folders)
_disk.sys = files.sys = type("sys", (), {"platform": "win32"})
(folder := pathlib.Path("files")).mkdir()
for side in (8, 9):
    PIL.Image.new("RGB", (side, 8)).save(folder / f"{side}.png")
import_dataset(store := Store(pathlib.Path("home")), "mine", folder)
print(*verify_versions(store, "mine", lambda *_: None))
"""
    assert "is whole" in run_python("-c", script, cwd=tmp_path)
