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
    stored, theirs = take_in(folder), ImageFolder(folder)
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
    stored = take_in(folder)
    assert [each.labels.tolist() for each in (stored.train, stored.val, stored.test)] == [
        [0, 2],
        [2],
        [1],
    ]
    assert "cover.png" in stored.notes[0]
    assert "class b" in stored.notes[1]


def test_train_among_other_folders_is_a_class(take_in, folder):
    fill(folder, "bus/1.png", "train/1.png")
    assert take_in(folder).class_names == ["bus", "train"]


def test_links_are_followed_but_not_in_circles(take_in, folder, tmp_path):
    fill(tmp_path, "elsewhere/1.png", "source/a/1.png")
    (folder / "b").symlink_to(tmp_path / "elsewhere")
    (folder / "a/up").symlink_to(folder)
    assert take_in(folder).train.labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("files", "labels", "classes", "warning"),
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
            "train/m/images train/n/images val/images",
            {"train": [0, 1], "val": [-1]},
            "m n",
            "val has no labels",
        ),
        (
            ". data/train/a data/train/b data/test/b",
            {"train": [0, 1], "test": [1]},
            "a b",
            "left out",
        ),
        (
            "a b bullet_train c d test_tube",
            {"train": [0, 1, 2, 3, 4, 5]},
            "a b bullet_train c d test_tube",
            "",
        ),
        ("p1/pets/a p1/pets/b p2/pets/a p2/pets/b", {"train": [0, 0, 1, 1]}, "p1 p2", "merge them"),
        ("home/.cache/pets/a home/.cache/pets/b", {"train": [0, 1]}, "a b", ""),
    ],
)
def test_trees_as_people_publish_them(take_in, folder, files, labels, classes, warning):
    fill(folder, *(f"{each}/x.png" for each in files.split()))
    stored = take_in(folder)
    assert {split: getattr(stored, split).labels.tolist() for split in stored.splits} == labels
    assert stored.class_names == classes.split()
    assert [warning in each for each in stored.notes] == [True] * bool(warning)


@pytest.mark.parametrize("files", ["assets data/train/a data/test/a", "a b again/a again/b"])
def test_a_dataset_is_not_taken_for_a_class(take_in, folder, files):
    fill(folder, *(f"{each}/x.png" for each in files.split()))
    with pytest.raises(InvalidInput, match="would be one class"):
        take_in(folder)


@pytest.mark.parametrize("name", ["test.zip", "train/metadata.csv", "train/x.HEIC"])
def test_data_that_is_left_out_is_named(take_in, folder, name):
    fill(folder, *(f"train/{number}.png" for number in range(12)))
    write(folder / "train.zip", "already unpacked")
    write(folder / name, "data")
    (warning,) = take_in(folder).notes
    assert f"leaves out {name}: " in warning


def test_a_zip_with_no_suffix_and_no_flag_for_its_utf8_names(take_in, folder):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in ("@@@", "zebra"):
            archive.writestr(f"{name}/x.bmp", encode(np.zeros((1, 1), "u1"), "BMP"))
    data = file.getvalue().replace(b"@@@/", "犬/".encode())
    assert take_in(write(folder / "download", data)).class_names == ["zebra", "犬"]
