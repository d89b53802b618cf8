"""Doubts about folders, unused files and the finished result. Each has a way out that works."""

import dataclasses
import re
import shutil
import subprocess

import numpy as np
import pytest
import scipy.io
from PIL import Image

from batchwell import InvalidInput
from batchwell_service.ingest.published import CATALOGUE
from tests.support.data import random_split
from tests.support.files import layouts
from tests.support.files.layouts import encode, write
from tests.support.files.trees import assert_notes, placed, plant

PAIRS = "old/x7.png old/k2.png old/m5.png new/x7.png new/k2.png new/m5.png"
NESTED = "p/a/0.png p/b/0.png q/a/0.png q/b/0.png"
SPELLED = "train/cat/0.png train/dog/0.png val/Cats/0.png val/dog/0.png"
# The files, the cause, the way out, and where each file then is.
TREES = [
    ("00000/0.png 01000/1000.png", "shard numbers", "--class-depth 0", "train: train:"),
    ("part_1/0.png part_2/0.png", "shard", "--class-depth 1", "train:part_1 train:part_2"),
    (
        "a/abbey/0.png a/alley/in/0.png b/barn/0.png",
        "first letters",
        "--class-depth 3",
        "train:abbey train:alley/in train:barn",
    ),
    ("images/0.png gt/0.png", "kinds of file", "--exclude gt --class-depth 0", "train: -"),
    (
        "JPEGImages/0.png SegmentationObject/0.png",
        "kinds of file",
        "--exclude SegmentationObject --class-depth 0",
        "train: -",
    ),
    (
        "train/LR/0.png train/HR/0.png",
        "halves of pairs",
        "--exclude LR --class-depth 0",
        "- train:",
    ),
    ("A/0.png B/0.png", "halves of pairs", "--class-depth 1", "train:A train:B"),
    ("bus/0.png train/0.png", "like splits", "--class-depth 1", "train:bus train:train"),
    (PAIRS, "halves of pairs", "--class-depth 1", "train:old " * 3 + "train:new " * 3),
    ("train/0.png query/0.png", "like splits", "--split train=train --split q=query", "train: q:"),
    (
        "bullet_train/0.png test_tube/0.png",
        "splits or classes",
        "--class-depth 1",
        "train:bullet_train train:test_tube",
    ),
    (
        "train/0.png test/0.png truth/0.png",
        "truth/ lies beside",
        "--exclude truth",
        "train: test: -",
    ),
    (NESTED, "merge them", "--split train=p --split train=q", "train:a train:b train:a train:b"),
    (NESTED, "merge them", "--class-depth 2", "train:p/a train:p/b train:q/a train:q/b"),
    ("a/0.png b/0.png 7.png", "7.png, lie beside", "--exclude 7.png", "train:a train:b -"),
    (
        "0.png x/train/a/0.png x/test/a/0.png",
        "lie beside",
        "--exclude wrapper/0.png",
        "- train:a test:a",
    ),
    ("a/0.png b/0.png b/0_mask.png", "0_mask.png", "--exclude '*_mask*'", "train:a train:b -"),
    (SPELLED, "Cats=cat", "--rename-class Cats=cat", "train:cat train:dog val:cat val:dog"),
    (SPELLED, "Cats may be", "--distinct-classes", "train:cat train:dog val:Cats val:dog"),
    ("Cat/0.png cat/0.png", "Cat=cat", "--rename-class Cat=cat", "train:cat train:cat"),
    (
        "train/m/images/0.png train/n/images/0.png val/images/0.png",
        "val has no labels",
        "--unlabelled val",
        "train:m train:n val:",
    ),
    (
        ["a dog on a beach/0.png", "the cat in a hat/0.png"],
        "captions",
        "--class-depth 0",
        "train: train:",
    ),
]


@pytest.mark.parametrize(("files", "cause", "way_out", "expected"), TREES)
def test_a_doubtful_tree(settle, folder, files, cause, way_out, expected):
    names = plant(folder / "wrapper", files)
    assert placed(settle(folder, cause, way_out), names) == expected.strip()


@pytest.mark.parametrize(
    ("files", "note"),
    [
        ("1/0.png 2/0.png", "1 has the label 0"),
        ("train/a/0.png train/b/0.png test/0.png", "test has no labels"),
        ("train/good/0.png test/good/0.png test/crack/0.png", "no image of the class crack"),
        ("cover.png a/0.png b/0.png", "cover.png"),
    ],
)
def test_what_changes_no_result_is_a_note(take_in, folder, files, note):
    plant(folder, files)
    assert_notes(take_in(folder), note)


def test_classes_that_each_count_their_files_are_no_pairs(take_in, folder):
    plant(folder, [f"{name}/img_{n:03}.png" for name in ("cat", "dog") for n in range(1, 6)])
    assert take_in(folder).class_names == ["cat", "dog"]


@pytest.mark.parametrize(
    ("name", "kind", "pattern"),
    [
        ("a/1.jp2", "JPEG2000", "*.jp2"),
        ("a/1.tga", "TGA", "*.tga"),
        ("a/1.jpg_large", "JPEG", "*.jpg_large"),
        ("c/0", "PNG", "c/0"),
    ],
)
def test_an_image_with_an_unknown_suffix(settle, folder, name, kind, pattern):
    names = plant(folder, "a/0.png b/0.png")
    write(folder / name, encode(Image.new("RGB", (8, 8)), kind))
    stored = settle(folder, f"{name} is a .* image", f"--exclude '{pattern}'")
    assert placed(stored, names) == "train:a train:b"


def test_an_archive_of_other_images_is_a_doubt_and_a_packed_copy_is_none(settle, folder, tmp_path):
    names = plant(folder, "a/0.png b/1.png")
    subprocess.run(["tar", "czf", "download.tgz", "a", "b"], cwd=folder, check=True)
    plant(tmp_path / "more", "a/2.png")
    shutil.make_archive(folder / "more", "zip", tmp_path / "more")
    stored = settle(folder, "more.zip holds images", "--exclude more.zip")
    assert placed(stored, names) == "train:a train:b"
    assert_notes(stored, "leaves out download.tgz")


@pytest.mark.parametrize(
    ("name", "text", "cause", "way_out"),
    [
        ("labels.txt", "cat\ndog\n", "names none", "--exclude labels.txt"),
        ("sheet.xlsx", "PK", "hold labels", "--exclude sheet.xlsx"),
        ("data.json", '[{"id": 7, "label": 1}]', "hold labels", "--class-depth 0"),
        ("train_test_split.txt", "1 0\n2 1\n", "names none", "--exclude train_test_split.txt"),
        ("data.json", '{"x.png": "cat", "y.png": "dog"}', "hold labels", "--class-depth 0"),
        ("train.json", '[{"id": "x", "is": 1}, {"id": "y"}]', "hold labels", "--class-depth 0"),
        ("x.json", '{"label": "cat"}', "hold labels", "--exclude '*.json'"),
        ("val.json", "[]", "a split", "--exclude val.json"),
    ],
)
def test_a_table_that_was_not_read(settle, folder, name, text, cause, way_out):
    names = plant(folder, "x.png y.png")
    write(folder / name, text)
    assert placed(settle(folder, f"{name} seems to .*{cause}", way_out), names) == "train: train:"


HALF = "train/a/0.png train/a/1.png train/b/0.png train/b/1.png test/b/1.png"


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_an_archive_that_is_unpacked_only_in_part(settle, take_in, folder, kind, monkeypatch):
    monkeypatch.setattr("batchwell_service.ingest.source.peeking._MEMBERS", 4)
    names, whole = plant(folder, HALF), "train:a train:a train:b train:b test:b"
    shutil.make_archive(folder / "train", kind, folder, "train")
    assert placed(take_in(folder), names) == whole
    assert placed(take_in(folder, exclude=["a/0.png"]), names) == whole.replace("train:a", "-", 1)
    (folder / names[3]).unlink()
    way_out = f"--split train=train.{kind} --split test=test"
    assert placed(settle(folder, f"train.{kind} holds images", way_out), names) == whole


def test_a_class_that_is_still_packed(settle, folder):
    names = plant(folder, "cat/0.png dog/1.png fox/2.png")
    shutil.make_archive(folder / "fox", "zip", folder, "fox")
    shutil.rmtree(folder / "fox")
    named = "--split train=cat --split train=dog --split train=fox.zip"
    for stored in (
        settle(folder, "fox.zip holds", f"{named} --class-depth 1"),
        settle(folder, "one of several folders", "--class-depth 1", named),
    ):
        assert placed(stored, names) == "train:cat train:dog train:fox"


@pytest.mark.parametrize("name", ["train_2.7z", "more.part1.rar", "all.zip.001", "all.tar.zst"])
def test_an_archive_that_cannot_be_opened(settle, folder, name):
    plant(folder, "train/a/0.png train/b/1.png")
    write(folder / "train.7z", "unpacked already")
    write(folder / name, "sealed")
    assert_notes(settle(folder, f"{name} may hold images", f"--exclude {name}"), "train.7z")


# The files, the very flags that the message names, and where each file then is.
@pytest.mark.parametrize(
    ("files", "way_out", "expected"),
    [
        ("a/1.png a/masks/1.png b/2.png b/masks/2.png", "--exclude masks", "train:a - train:b -"),
        (
            "a/1.png a/gt/1_gt.png b/2.png b/gt/2_gt.png",
            "--column segmentation=gt:mask",
            "train:a - train:b -",
        ),
        ("t_1.png t_1_anno.png t_2.png t_3.png", "--exclude '*_anno*'", "train: - train: train:"),
        ("1.png 1_depth.png 2.png 2_depth.png", "--exclude '*_depth*'", "train: - train: -"),
        (
            "a/1.png a/1_flip.png b/2.png b/2_flip.png",
            "--class-depth 1",
            "train:a train:a train:b train:b",
        ),
        ("xray/1.png xray/2.png mask/1_mask.png", "--exclude mask", "train: train: -"),
        ("rain/1.png norain/1.png", "--column rain=rain:image", "- train:"),
        (
            "images/1.png annotations/trimaps/1.png",
            "--column segmentation=trimaps:mask",
            "train: -",
        ),
        (
            ["cat/1.png", "cat (1)/1.png", "dog/1.png"],
            "--exclude 'cat (1)'",
            "train:cat - train:dog",
        ),
        ("x/train/1.png x/test/2.png x/x/train/1.png", "--exclude x/x", "train: test: -"),
        ("train/a/1.png test/a/2.png a/3.png", "--exclude ./a", "train:a test:a -"),
        ("a/0.png b/1.png 0.png", "--exclude ./0.png", "train:a train:b -"),
        (
            "train/a/0.png train/b/1.png test/stuff/2.png",
            "--unlabelled test",
            "train:a train:b test:",
        ),
        (
            "train/0.png query/1.png gallery/2.png",
            "--class-depth 1",
            "train:train train:query train:gallery",
        ),
        ("train/a/0.png x/1.png y/2.png", "--class-depth 1", "train:train train:x train:y"),
    ],
)
def test_the_flag_as_the_message_spells_it(settle, folder, files, way_out, expected):
    names = plant(folder, files)
    stored = settle(folder, re.escape(way_out), way_out)
    assert placed(stored, names) == expected
    assert {*stored.class_names} == {each.partition(":")[2] for each in expected.split()} - {""}


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("bus/0.png car/1.png train/2.png", "train:bus train:car train:train"),
        ("train/a/0.png train/b/1.png test/test_images/2.png", "train:a train:b test:"),
        ("train/data/0.png test/data/1.png", "train: test:"),
        ("mask/0.png no_mask/1.png", "train:mask train:no_mask"),
    ],
)
def test_trees_that_leave_no_doubt(take_in, folder, files, expected):
    names = plant(folder, files)
    assert placed(take_in(folder), names) == expected


def test_gtsrbs_pictures_of_its_classes_are_left_out(take_in, folder):
    names = plant(folder, "Train/0/a.png Train/1/b.png Test/c.png Meta/0.png")
    for name, ids in {"Train": {0: 0, 1: 1}, "Test": {2: 1}, "Meta": {3: 0}}.items():
        rows = "".join(f"{label},{names[n]}\n" for n, label in ids.items())
        write(folder / f"{name}.csv", f"ClassId,Path\n{rows}")
    stored = take_in(folder)
    assert placed(stored, names) == "train:0 train:1 test:1 -"
    assert_notes(stored, "Meta/0.png")


@pytest.mark.parametrize("name", ["y_train.csv", "train.tsv", "y.txt"])
def test_a_table_beside_arrays_without_labels(settle, take_in, folder, name):
    np.save(folder / "x_train.npy", IMAGES)
    write(folder / name, "\n".join(map(str, LABELS)))
    assert not settle(folder, f"{name} seems .* y_train.npy", "--class-depth 0").class_names
    np.save(folder / "y_train.npy", LABELS)
    assert np.array_equal(take_in(folder).train.labels, LABELS)


def test_a_split_that_is_still_packed(settle, folder):
    plant(folder, "train/0.png train/1.png")
    write(folder / "train.zip", "already unpacked")
    write(folder / "test.zip", "half a download")
    assert list(settle(folder, "test.zip seems to hold", "--exclude test.zip").splits) == ["train"]


def test_the_table_that_the_message_asks_for_settles_it(settle, folder, tmp_path):
    names = plant(folder, "x.png y.png")
    scipy.io.savemat(folder / "truth.mat", {"labels": [2, 1]})
    table = write(tmp_path / "table.csv", "file,label,split\nx.png,b,train\ny.png,a,train\n")
    assert placed(settle(folder, "truth.mat", f"--labels {table}"), names) == "train:b train:a"


def test_doubts_about_labels_come_before_any_decoding(take_in, folder, monkeypatch):
    plant(folder, SPELLED)
    monkeypatch.setattr("PIL.Image.open", None)
    with pytest.raises(InvalidInput, match="Cats"):
        take_in(folder)


IMAGES, LABELS = random_split(12)
TAGS = ["haze", "haze road", "haze road farm", "farm road", "road", "haze farm"] * 2
CAPTIONS = [f"a photo of {number} boats" for number in range(12)]


@pytest.mark.parametrize(
    ("arrays", "cause", "way_out", "classes"),
    [
        ({"y_train": LABELS, "x_val": IMAGES}, "val has no", "--unlabelled val", LABELS.max() + 1),
        (
            {"y_train": LABELS, "x_test": IMAGES, "y_test": LABELS * 0},
            "placeholder",
            "--unlabelled test",
            LABELS.max() + 1,
        ),
        ({"y_train": ["Cat", "cat"] * 6}, "spelling", "--rename-class Cat=cat", 1),
        ({"y_train": TAGS}, "several labels", "--class-depth 0", 0),
        ({"y_train": TAGS}, "several labels", "--distinct-classes", 6),
        ({"y_train": CAPTIONS}, "captions", "--class-depth 0", 0),
    ],
)
def test_doubtful_labels_in_any_layout(settle, folder, arrays, cause, way_out, classes):
    np.savez(folder / "all", x_train=IMAGES, **arrays)
    stored = settle(folder, cause, way_out)
    assert len(stored.class_names) == classes
    assert all(getattr(stored, each).labels.max() == -1 for each in {*stored.splits} - {"train"})


def test_flat_levels_and_a_lone_class_are_notes(take_in, folder):
    np.savez(folder / "all", images=IMAGES >> 4, labels=LABELS * 0)
    assert_notes(take_in(folder), "fill only 0..15", "all labels are 0")


def test_other_data_under_a_catalogue_name(take_in, folder, monkeypatch):
    official = {"train": random_split(12, (3, 32, 32)), "test": random_split(5, (3, 32, 32))}
    mean = tuple(official["train"][0].mean((0, 2, 3)) / 255)
    entry = dataclasses.replace(CATALOGUE["cifar10"], counts={"train": 12, "test": 5}, mean=mean)
    monkeypatch.setitem(CATALOGUE, "cifar10", entry)
    images, labels = official["train"]
    for number, (name, train, cause) in enumerate(
        [
            ("x", (images[1:], labels[1:]), "train has 11 images"),
            ("x", (images[..., 1:], labels), r"the images are \(3, 32, 31\)"),
            ("x", (images ^ 1, labels), "another mean"),
            ("x", (images, labels + 5), "classes, not 10"),
            ("svhn", (images, labels), "named for svhn"),
        ]
    ):
        (source := folder / str(number) / name).mkdir(parents=True)
        layouts.npz(source, {"train": train})
        with pytest.raises(InvalidInput, match=f"{cause}.*import my-cifar10"):
            take_in(source, "cifar10")
        assert np.array_equal(take_in(source, "my-cifar10").train.images, train[0])
    (folder / "reversed").mkdir()
    layouts.npz(folder / "reversed", {"train": (images[::-1], labels[::-1])})
    assert_notes(take_in(folder / "reversed", "cifar10"), "also has the split test")
