import hashlib
import json
import shutil

import numpy as np
import pytest

from batchwell import DatasetUnavailable, InvalidInput
from batchwell_service.catalogue.drawn_shapes import generate_shapes
from batchwell_service.settings import Settings
from batchwell_service.store.checksums import seal_json
from batchwell_service.store.columns.summary import ImageSummary
from batchwell_service.store.store import Store
from tests.support.data import adopted, put, random_split, snapshot
from tests.support.processes import ROOT

SPLITS = {"train": random_split(30), "test": random_split(5, seed=1)}


def test_the_files_are_plain_npy_under_the_documented_fingerprint(tmp_path):
    fingerprint = put(tmp_path, "data", SPLITS)
    (path,) = tmp_path.glob("datasets/data/*/manifest.json")
    lines = ""
    for split, entry in sorted(json.loads(path.read_text())["splits"].items()):
        files = [entry["columns"][column]["files"]["values"] for column in ("image", "label")]
        arrays = [np.load(path.parent / file["path"]) for file in files]
        np.testing.assert_equal(arrays, list(SPLITS[split]))
        hashes = " ".join(hashlib.sha256(array.tobytes()).hexdigest() for array in arrays)
        lines += f"{split} {len(arrays[0])}x3x8x8 {hashes}\n"
    assert fingerprint == hashlib.sha256(lines.encode()).hexdigest()


@pytest.mark.parametrize("shape", [(3, 5, 7), (1, 300, 300)])
def test_statistics_equal_numpys_however_the_split_is_cut(shape):
    images, _ = random_split(9, shape)
    images |= 240  # bright enough to overflow a 32-bit sum of squares
    summary = ImageSummary(shape)
    for part in (slice(2), slice(2, None)):
        summary.add(images[part])
    x, stats = images / 255, summary.stats()
    assert stats.mean == pytest.approx(x.mean((0, 2, 3)), rel=1e-10)
    assert stats.std == pytest.approx(x.std((0, 2, 3)), rel=1e-10)
    assert stats.image_std == pytest.approx(x.std((2, 3), ddof=1).mean(0), rel=1e-9)


def test_a_failed_import_changes_nothing(tmp_path):
    put(tmp_path, "data", SPLITS)
    before = snapshot(tmp_path)
    with pytest.raises(InvalidInput, match="--replace"):
        put(tmp_path, "data", SPLITS)
    with pytest.raises(InvalidInput, match=r"1 channel\(s\) in val"):
        put(tmp_path, "data", {**SPLITS, "val": random_split(2, (1, 8, 8))}, replace=True)
    assert snapshot(tmp_path) == before


def test_remove_deletes_every_version_and_nothing_else(tmp_path):
    (tmp_path / "datasets/theirs/version-1").mkdir(parents=True)
    (tmp_path / "datasets/theirs/version-1/notes").write_text("not ours")
    before = snapshot(tmp_path)
    old = put(tmp_path, "data", SPLITS)
    put(tmp_path, "data", {"train": random_split(3)}, replace=True)
    store = Store(tmp_path)
    assert len(store.open("data", old).splits) == 2
    store.remove("data")
    assert store.open("data", old) is None
    assert snapshot(tmp_path) == before


def test_a_moved_store_with_unknown_keys_opens_and_a_newer_format_does_not(tmp_path):
    put(tmp_path / "first", "data", SPLITS)
    home = shutil.move(tmp_path / "first", tmp_path / "second")
    (path,) = home.glob("datasets/data/*/manifest.json")
    manifest = json.loads(path.read_text())
    del manifest["checksum"]
    path.write_bytes(seal_json(json.dumps({**manifest, "newer": 1})))
    assert np.array_equal(
        Store(home).open("data").split("test").column("image").values, SPLITS["test"][0]
    )
    path.write_text(json.dumps({**manifest, "format_version": 4}))
    with pytest.raises(DatasetUnavailable, match="upgrade batchwell"):
        Store(home).open("data")


def test_a_damaged_version_says_so(tmp_path):
    put(tmp_path, "data", SPLITS)
    (path,) = tmp_path.glob("datasets/data/*/train-images.npy")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(DatasetUnavailable, match="import it again"):
        Store(tmp_path).open("data").split("train").column("image")


def test_shapes_never_changes():
    assert (
        generate_shapes().manifest.fingerprint
        == "f6f8b6687023bc6257783b5515ddef9faa2e6107da59307492855e41b8c55fc4"
    )


def test_a_store_of_format_1_opens_whole(tmp_path):
    """Never rewrite this fixture: users hold stores like it."""
    store, old = (
        adopted(ROOT / "tests/fixtures/store-format-1", tmp_path),
        "da09d6d04a9c60670485eca3afbce812691f8993fd910a85ca2572a7ae93b208",
    )
    current, levels = store.open("pets"), np.arange(144, dtype=np.uint8).reshape(4, 3, 3, 4)
    assert (store.names(), current.manifest.class_names) == (["pets"], ["cat", "dog"])
    assert np.array_equal(current.split("train").column("image").values, levels[:3])
    assert np.array_equal(current.split("test").column("image").values, levels[3:])
    assert current.split("train").labels.tolist() == [0, 1, 1]
    assert current.split("test").stats().mean[0] == pytest.approx(113.5 / 255)
    assert current.manifest.provenance["layout"] == "image folders"
    assert np.array_equal(store.open("pets", old).split("train").column("image").values, levels[:3])


@pytest.mark.parametrize("listing", [None, "", "{", '{"versions": []}', "older"])
def test_writing_one_dataset_never_deletes_anothers_pixels(tmp_path, listing):
    """Its list is damaged, or is missing or out of date because it is still being copied in."""
    put(tmp_path, "theirs", SPLITS)
    path = tmp_path / "datasets/theirs/versions.json"
    older = path.read_text()
    put(tmp_path, "theirs", {"train": random_split(3)}, replace=True)
    path.unlink()
    if listing is not None:
        path.write_text(older if listing == "older" else listing)
    before = snapshot(path.parent)
    put(tmp_path, "data", SPLITS)
    Store(tmp_path).remove("data")
    assert snapshot(path.parent) == before


def test_importing_the_very_same_files_again_keeps_one_copy(tmp_path):
    for _ in range(2):
        put(tmp_path, "data", SPLITS, replace=True)
    assert len(list(tmp_path.glob("datasets/data/version-*"))) == 1


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: data.replace(b"}", b"(")])
def test_a_listing_notices_a_damaged_file(tmp_path, damage):
    put(tmp_path, "data", SPLITS)
    (path,) = tmp_path.glob("datasets/data/*/train-labels.npy")
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DatasetUnavailable, match=r"train-labels\.npy"):
        Store(tmp_path).manifest("data")


def test_the_next_import_finishes_a_remove_that_was_killed(tmp_path, monkeypatch):
    put(tmp_path, "data", SPLITS)
    with monkeypatch.context() as killed:
        killed.setattr("batchwell_service.store.store.delete_unlisted", lambda *_: None)
        Store(tmp_path).remove("data")
    assert Store(tmp_path).names() == []
    put(tmp_path, "other", SPLITS)
    assert [path.name for path in (tmp_path / "datasets").iterdir()] == ["other"]


def test_a_killed_remove_does_not_take_a_version_that_is_being_restored(tmp_path):
    put(tmp_path, "data", SPLITS)
    folder = tmp_path / "datasets/data"
    (folder / "versions.json").rename(folder / "removed.json")
    (restored := folder / f"version-{'0' * 32}").mkdir()
    put(tmp_path, "other", SPLITS)
    assert list(folder.iterdir()) == [restored]


def test_an_odd_folder_does_not_spoil_the_listing(tmp_path):
    for name in ("data", "empty"):
        put(tmp_path, name, SPLITS)
    shutil.copytree(tmp_path / "datasets/data", tmp_path / "datasets/data copy")
    (tmp_path / "datasets/empty/versions.json").write_text('{"versions": []}')
    library = Settings(home=tmp_path).library()
    states = {name: library.info(name).state for name in library.names()}
    assert (states["data"], states["empty"], "data copy" in states) == ("ready", "failed", False)
    library.store.remove("empty")
    assert not (tmp_path / "datasets/empty").exists()
