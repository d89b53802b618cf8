"""Each guess about a source is told of, and has a flag that settles it."""

import hashlib
import json
import shutil

import numpy as np
import pytest

from batchwell import BatchwellError, InvalidInput
from tests.support.data import random_split, snapshot
from tests.support.files import layouts
from tests.support.files.layouts import encode, write
from tests.support.files.trees import assert_notes, placed, plant
from tests.support.processes import run_cli

COLOUR = {"train": random_split(10, (3, 32, 32)), "test": random_split(5, (3, 32, 32), seed=1)}


def test_an_ordinary_folder_has_no_warning(take_in, folder):
    plant(folder, "train/cat/1.png train/dog/1.png val/cat/1.png val/dog/1.png")
    for name in (
        "README.md",
        "LICENSE",
        "licence.txt",
        "SHA256SUMS",
        "train/cat/Thumbs.db",
        ".git/x",
    ):
        write(folder / name, "cat/1.png dog")
    assert take_in(folder).notes == []


@pytest.mark.parametrize(
    ("files", "warning", "flags", "expected"),
    [
        ("00000/0.png 01000/1000.png", "shard numbers", {"class_depth": 0}, "train: train:"),
        (
            "part_1/0.png part_2/0.png",
            "shard numbers",
            {"class_depth": 1},
            "train:part_1 train:part_2",
        ),
        (
            "a/abbey/0.png a/alley/in/0.png b/barn/0.png",
            "first letters",
            {"class_depth": 3},
            "train:abbey train:alley/in train:barn",
        ),
        ("1/0.png 2/0.png", "1 has the label 0", {"class_depth": 1}, "train:1 train:2"),
        ("images/0.png masks/0.png", "kinds of file", {"splits": ["train=*s"]}, "train: train:"),
        (
            "train/0.png query/0.png",
            "look like splits",
            {"splits": ["train=train", "q=query"]},
            "train: q:",
        ),
        (
            "bullet_train/0.png test_tube/0.png",
            "taken for splits",
            {"class_depth": 1},
            "train:bullet_train train:test_tube",
        ),
        (
            "extra_large/0.png small/0.png test_print/0.png",
            "look like splits",
            {"class_depth": 1},
            "train:extra_large train:small train:test_print",
        ),
        (
            "p/a/0.png p/b/0.png q/a/0.png q/b/0.png",
            "merge them",
            {"splits": ["train=p", "train=q"]},
            "train:a train:b train:a train:b",
        ),
        (
            "p/a/0.png p/b/0.png q/a/0.png q/b/0.png",
            "merge them",
            {"class_depth": 2},
            "train:p/a train:p/b train:q/a train:q/b",
        ),
    ],
)
def test_a_doubtful_tree_is_told_of_until_a_flag_settles_it(
    take_in, folder, files, warning, flags, expected
):
    names = plant(folder / "wrapper", files)
    assert_notes(take_in(folder), warning)
    assert (placed(stored := take_in(folder, **flags), names), stored.notes) == (expected, [])


@pytest.mark.parametrize(
    ("files", "flags", "expected"),
    [
        ("trainA/0.png trainB/0.png testA/0.png testB/0.png", {}, "train:A train:B test:A test:B"),
        (
            "a/train/0.png b/train/0.png b/test/0.png a/test/0.png",
            {"splits": ["train=*/train", "test=*/test"]},
            "train:a train:b test:b test:a",
        ),
        ("TrainData/0.png TestData/0.png", {}, "train: test:"),
        ("00000/0.png 00001/0.png", {}, "train:00000 train:00001"),
        (
            "train/cafe\u0301/0.png train/tea/0.png test/caf\xe9/0.png",
            {},
            "train:cafe\u0301 train:tea test:cafe\u0301",
        ),
        ("train/a/0.png test/a/0.png test/b/0.png", {"splits": ["all"]}, "all:a all:a all:b"),
        ("x/0.png x/1.png x/v/0.png", {"splits": ["val=x/v", "train=."]}, "train: train: val:"),
        (
            "cats/0.png dogs/0.png",
            {"splits": ["train=cats", "train=dogs"], "class_depth": 1},
            "train:cats train:dogs",
        ),
        (
            "a/0_t.png a/1_v.png b/0_t.png",
            {"splits": ["train=*_t.png", "val=*_v.png"], "class_depth": 1},
            "train:a val:a train:b",
        ),
    ],
)
def test_trees_that_need_no_warning(take_in, folder, files, flags, expected):
    names = plant(folder, files)
    assert (placed(stored := take_in(folder, **flags), names), stored.notes) == (expected, [])


def test_a_subpath_may_be_an_archive_or_lie_in_one(take_in, folder, tmp_path):
    names = plant(folder, "fit/a/0.png fit/b/0.png more/b/0.png rest/a/0.png")
    shutil.make_archive(folder / "more", "zip", folder / "more")
    shutil.rmtree(folder / "more")
    for source in (folder, type(folder)(shutil.make_archive(tmp_path / "all", "tar", folder))):
        stored = take_in(source, splits=["train=fit/", "test=more.zip"])
        assert placed(stored, names) == "train:a train:b test:b -"
        assert_notes(stored, "rest/a/0.png")


def test_subpaths_choose_among_a_layouts_files(take_in, folder):
    layouts.cifar10(folder, COLOUR)
    stored = take_in(folder, splits=["train=data_batch_?", "val=test_batch"])
    assert np.array_equal(stored.train.images, COLOUR["train"][0])
    stored = take_in(folder, splits=["val=data_batch_5"])
    assert np.array_equal(stored.val.labels, COLOUR["train"][1][8:])
    assert_notes(stored, "leaves out data_batch_1")


def test_a_layout_is_chosen_among_two(take_in, folder):
    layouts.npz(folder, {"train": COLOUR["train"]})
    layouts.parquet(folder, {"train": COLOUR["test"]})
    with pytest.raises(InvalidInput, match="--layout numpy-arrays or --layout parquet"):
        take_in(folder)
    assert_notes(stored := take_in(folder, layout="parquet"), "leaves out train.npz")
    assert np.array_equal(stored.train.images, COLOUR["test"][0])


def test_classes_from_another_dataset(take_in, folder):
    plant(folder / "full", "ant/0.png bee/0.png cat/0.png dog/0.png")
    plant(folder / "part", "bee/0.png dog/0.png")
    take_in(folder / "full", "full")
    stored = take_in(folder / "part", classes_from="full")
    assert (stored.train.labels.tolist(), len(stored.class_names)) == ([1, 3], 4)
    plant(folder / "part", "eel/0.png")
    with pytest.raises(InvalidInput, match="full has no class eel"):
        take_in(folder / "part", classes_from="full")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({"layout": "folders"}, "unknown.*image-folders"),
        ({"layout": "parquet"}, "nothing that can be read"),
        ({"layout": "parquet", "class_depth": 2}, "need --layout image-folders"),
        ({"splits": ["train", "test"]}, "NAME=SUBPATH for each"),
        ({"splits": ["train=nowhere"]}, "train=nowhere names no file"),
        ({"splits": ["train=a", "test=a"]}, "in both"),
        ({"splits": ["../x=a"]}, "cannot name a split"),
        ({"label_column": "kind"}, "no such column"),
        ({"classes_from": "other"}, "not in the store"),
    ],
)
def test_a_wrong_flag_is_refused(take_in, folder, flags, cause):
    plant(folder, "a/0.png b/0.png")
    with pytest.raises(InvalidInput, match=cause):
        take_in(folder, **flags)


def test_checks_of_the_result(take_in, folder):
    images, labels = random_split(12)
    for arrays, warning in [
        ({"x_train": images, "y_train": labels * 0}, "all labels are 0"),
        ({"x_train": images, "y_train": labels, "x_test": images}, "test has no labels"),
        (
            {"x_train": images, "y_train": labels, "x_test": images, "y_test": labels * 0},
            "placeholder",
        ),
        ({"images": images >> 4}, "fill only 0..15"),
        ({"images": images, "labels": np.array(["Cat", "cat"] * 6)}, "spelled alike"),
    ]:
        np.savez(folder / "all", **arrays)
        assert_notes(take_in(folder), warning)


@pytest.mark.slow
def test_the_command_and_its_dry_run(folder, tmp_path):
    plant(folder, "x/a/0.png x/b/0.png x/b/1.png y/0.png")
    write(folder / "z.png", encode(np.zeros((1, 3), "u1")))
    table = write(tmp_path / "table.csv", "f,p,q\ny/0.png,a,b\n")
    flags = [
        "--split",
        "train=x",
        "--split",
        f"val={folder}/y",
        "--labels",
        table,
        "--label-column",
        "q",
    ]
    dry = run_cli(tmp_path / "home", "import", "mine", folder, *flags, "--dry-run")
    assert snapshot(tmp_path / "home") == {}
    real = run_cli(tmp_path / "home", "import", "mine", folder, *flags, "--layout", "image-folders")
    assert "leaves out z.png" in dry.stderr and dry.stderr == real.stderr
    for row in ("splits           train 3, val 1", "classes          2: a, b"):
        assert row in dry.stdout and row in real.stdout
    assert "train            a 1, b 2\nval              b 1" in dry.stdout


def test_the_published_layouts(take_in, real_data):
    cases = json.loads((real_data / "imports/expected.json").read_text())
    assert cases
    for name, case in cases.items():
        try:
            stored = take_in(real_data / "imports" / name)
        except BatchwellError as error:
            assert case["must"] != "read" and "--" in str(error), name
            continue
        labels = {split: getattr(stored, split).labels.tolist() for split in stored.splits}
        right = (labels, stored.class_names) == (
            case["splits"],
            case.get("classes", stored.class_names),
        )
        assert right or (case["must"] != "read" and stored.notes), name
        for split, digest in case.get("pixels", {}).items():
            assert hashlib.sha256(getattr(stored, split).images.tobytes()).hexdigest() == digest
