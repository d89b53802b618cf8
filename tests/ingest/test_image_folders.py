"""Folders of pictures, as they really are."""

import io
import zipfile

import numpy as np
import pytest
from torchvision.datasets import ImageFolder

from batchwell import InvalidInput
from tests.support.data import random_split
from tests.support.files import layouts
from tests.support.files.layouts import encode, write
from tests.support.files.trees import assert_notes

VEHICLES = ["bike", "boat", "bus", "car", "plane", "train"]
NOISE = layouts.nhwc(random_split(20, (3, 40, 40))[0])


def fill(folder, *names):
    for name, pixels in zip(names, NOISE, strict=False):
        write(folder / name, encode(pixels))


def pixels_of(stored):
    return layouts.nhwc(stored.train.images)


def test_the_order_is_image_folders(take_in, folder):
    names = (
        "b/2.png b/10.png b/B.png b/a/z.png b/a-b/y.png b/a/c/x.png a b/x.JPG a/é ü.JPEG B/x.png"
    )
    fill(folder, *names.replace("a b", "a_b").replace("é ü", "éü").split(), "a b/é ü.png")
    stored, theirs = take_in(folder, distinct_classes=True), ImageFolder(folder)
    assert (stored.class_names, stored.train.labels.tolist()) == (theirs.classes, theirs.targets)
    assert np.array_equal(pixels_of(stored), np.stack([picture for picture, _ in theirs]))


def test_junk_is_not_data_and_a_hidden_parent_is_no_matter(take_in, folder):
    data = folder / ".cache/data"
    fill(data, "a/x.jpg", "b/x.jpg", ".ipynb_checkpoints/x.jpg", "__MACOSX/a/x.jpg", "a/._x.jpg")
    for name in (".DS_Store", "Thumbs.db", "notes.txt", "fid_stats.npz"):
        write(data / "a" / name, "junk")
    for path in (data, folder):
        stored = take_in(path)
        assert (stored.class_names, stored.train.labels.tolist()) == (["a", "b"], [0, 1])


def test_splits_share_class_ids_however_they_are_spelled(take_in, folder):
    fill(
        folder, "Train/a/1.png", "Train/c/1.png", "VALIDATION/c/1.png", "test/b/1.png", "cover.png"
    )
    stored = take_in(folder, distinct_classes=True)
    assert [each.labels.tolist() for each in (stored.train, stored.val, stored.test)] == [
        [0, 2],
        [2],
        [1],
    ]
    assert_notes(stored, "cover.png", "class b")


def test_train_among_other_folders_is_a_class(take_in, folder):
    fill(folder, *(f"{name}/1.png" for name in VEHICLES))
    assert take_in(folder).class_names == VEHICLES


def test_links_are_followed_but_not_in_circles(take_in, folder, tmp_path):
    fill(tmp_path, "elsewhere/1.png", "source/a/1.png")
    (folder / "b").symlink_to(tmp_path / "elsewhere")
    (folder / "a/up").symlink_to(folder)
    assert take_in(folder).train.labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("files", "labels", "classes", "note"),
    [
        ("training_set/a training_set/b test_set/b", {"train": [0, 1], "test": [1]}, "a b", ""),
        (
            "seg_train/seg_train/a seg_train/seg_train/b seg_test/seg_test/b seg_pred/seg_pred",
            {"train": [0, 1], "test": [1], "seg_pred": [-1]},
            "a b",
            "seg_pred has no labels",
        ),
        ("train/a train/b test1", {"train": [0, 1], "test": [-1]}, "a b", "test has no labels"),
        (
            "a b bullet_train c d test_tube",
            {"train": [0, 1, 2, 3, 4, 5]},
            "a b bullet_train c d test_tube",
            "",
        ),
        ("home/.cache/pets/a home/.cache/pets/b", {"train": [0, 1]}, "a b", ""),
    ],
)
def test_trees_as_people_publish_them(take_in, folder, files, labels, classes, note):
    fill(folder, *(f"{each}/x.png" for each in files.split()))
    stored = take_in(folder)
    assert {split: getattr(stored, split).labels.tolist() for split in stored.splits} == labels
    assert stored.class_names == classes.split()
    assert [note in each for each in stored.notes] == [True] * bool(note)


@pytest.mark.parametrize("files", ["assets data/train/a data/test/a", "a b again/a again/b"])
def test_a_dataset_is_not_taken_for_a_class(take_in, folder, files):
    fill(folder, *(f"{each}/x.png" for each in files.split()))
    with pytest.raises(InvalidInput, match="would be one class"):
        take_in(folder)


def test_a_zip_with_no_suffix_and_no_flag_for_its_utf8_names(take_in, folder):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in ("@@@", "zebra"):
            archive.writestr(f"{name}/x.bmp", encode(np.zeros((1, 1), "u1"), "BMP"))
    data = file.getvalue().replace(b"@@@/", "犬/".encode())
    assert take_in(write(folder / "download", data)).class_names == ["zebra", "犬"]
