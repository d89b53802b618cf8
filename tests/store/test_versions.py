"""What `--replace` keeps, what a fingerprint pins, and who may open or delete a store."""

import os
import pty
import subprocess
import uuid

import numpy as np
import pytest
import safetensors.numpy
from torchvision import transforms as T

from batchwell import DatasetUnavailable
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from batchwell_service.upkeep.verifying import verify_versions
from tests.support.data import put, random_split, snapshot
from tests.support.files.photographs import photograph
from tests.support.processes import COMMAND, environment

PETS = {"train": random_split(12, classes=2)}


@pytest.fixture
def name(home):
    """A name in the shared service's store, which is free again afterwards."""
    yield (name := uuid.uuid4().hex)
    Store(home).remove(name)


def indices(loader):
    return sorted(index for batch in loader for index in batch.indices.tolist())


def test_the_same_pixels_delete_no_kept_file(tmp_path, folder):
    for number in range(3):
        photograph(30, 40 + number).resize((40, 30)).save(folder / f"{number}.jpg")
    store = Store(tmp_path / "home")
    kept = import_dataset(store, "mine", folder, keep_files=True)
    before = snapshot(original := store.open("mine").folder)
    pixels = import_dataset(store, "mine", folder, replace=True)
    assert kept.fingerprint == pixels.fingerprint
    assert snapshot(original) == before != {}
    assert store.open("mine", kept.fingerprint).split("train").column("image").values.ndim == 4
    assert len(verify_versions(store, "mine", lambda *_: None)) == 2


def test_a_pin_keeps_its_class_names_and_a_new_loader_gets_the_new_ones(client, home, name):
    fingerprint = put(home, name, PETS, ["cat", "dog"])
    running = client.loader(name, classes=["cat"])
    for names in (["bird", "fish"], ["dog", "cat"]):
        put(home, name, PETS, names, replace=True)
    pinned = client.loader(name, classes=["cat"], fingerprint=fingerprint)
    assert (pinned.class_names, indices(pinned)) == (["cat", "dog"], [*range(0, 12, 2)])
    assert indices(running) == indices(pinned)
    new = client.loader(name, classes=["cat"])
    assert (new.class_names, indices(new)) == (["dog", "cat"], [*range(1, 12, 2)])


def test_every_view_of_a_new_loader_has_the_new_class_names(client, home, name):
    for names in (["cat", "dog"], ["dog", "cat", "eel"]):
        put(home, name, PETS, names, replace=True)
    options = {"classes": ["cat"], "one_hot": True}
    views = client.loader(name, views=2, flip=True, **options)
    assert [each.labels.tolist() for each in views] == [[[0, 1, 0]] * 6]
    dataset = client.dataset(name, **options)
    dataset.transform = T.ToTensor()  # which plans again
    assert (dataset.classes, dataset[0][1].tolist()) == (["dog", "cat", "eel"], [0, 1, 0])


def test_the_link_to_the_next_batch_keeps_to_the_same_classes(http, home, name):
    for names in (["cat", "dog"], ["dog", "cat"]):
        put(home, name, PETS, names, replace=True)
    first = http.get(path := f"/datasets/{name}/batch", params={"classes": "cat", "batch_size": 3})
    for response in (first, http.get(path + first.links["next"]["url"])):
        assert safetensors.numpy.load(response.content)["labels"].tolist() == [1] * 3


def test_a_new_loader_may_use_classes_that_the_oldest_version_lacks(client, http, home, name):
    fingerprint = put(home, name, PETS, ["cat", "dog"])
    put(home, name, PETS, ["cat", "dog", "eel"], replace=True)
    (batch,) = client.loader(name, classes=["dog", "eel"], one_hot=True)
    assert batch.labels.tolist() == [[0, 1, 0]] * 6
    labels = http.get(f"/datasets/{name}/labels?classes=1,2&fingerprint={fingerprint}")
    assert safetensors.numpy.load(labels.content)["labels"].tolist() == [1] * 6
    assert (
        next(iter(client.loader(name, one_hot=True, fingerprint=fingerprint))).labels.shape[1] == 2
    )
    for classes in ("1,3", "eel", "cat,2"):
        refused = http.get(f"/datasets/{name}/plan?classes={classes}&fingerprint={fingerprint}")
        assert refused.status_code == 422


def test_one_hot_labels_of_a_version_that_first_had_no_classes(client, home, name):
    for names in ([], ["cat", "dog"]):
        put(home, name, {"train": random_split(3, classes=0)}, names, replace=True)
    assert [each.labels.tolist() for each in client.loader(name, one_hot=True)] == [[[0, 0]] * 3]


@pytest.mark.parametrize("file", ["train-images.npy", "manifest.json"])
def test_importing_again_mends_damage_that_left_no_trace_for_pins_too(tmp_path, file):
    def damaged():
        findings = verify_versions(store, "pets", lambda *_: None)
        return [isinstance(each, DatasetUnavailable) for each in findings]

    fingerprint, store = put(tmp_path, "pets", PETS, ["cat", "dog"]), Store(tmp_path)
    (path,) = tmp_path.glob(f"datasets/pets/*/{file}")
    path.chmod(0o600)
    path.write_bytes(path.read_bytes()[:-9] + bytes(9))
    assert damaged() == [True]
    put(tmp_path, "pets", PETS, ["cat", "dog"], replace=True)
    assert np.array_equal(
        store.open("pets", fingerprint).split("train").column("image").values, PETS["train"][0]
    )
    assert (damaged(), path.exists()) == ([False, False], True)


def test_a_new_store_is_private_and_a_folder_that_exists_keeps_its_mode(tmp_path):
    (shared := tmp_path / "shared").mkdir()
    shared.chmod(0o775)
    for home, mode in ((tmp_path / "new/home", 0o700), (shared, 0o775)):
        put(home, "pets", PETS)
        assert home.stat().st_mode & 0o777 == mode


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "typed", "left"), [([], b"\n", ["pets"]), ([], b"y\n", []), (["--yes"], b"n\n", [])]
)
def test_on_a_terminal_remove_asks_first(tmp_path, flags, typed, left):
    put(tmp_path, "pets", PETS)
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    command = [*COMMAND, "remove", "pets", *flags]
    result = subprocess.run(
        command, env=environment(home=tmp_path), stdin=terminal, capture_output=True, timeout=60
    )
    for descriptor in (keyboard, terminal):
        os.close(descriptor)
    assert (Store(tmp_path).names(), result.returncode) == (left, len(left))
    assert (os.fsencode(tmp_path) in result.stderr) == (not flags)
