"""The same cells give the same labels and splits in a CSV, in parquet and in WebDataset shards."""

import h5py
import numpy as np
import pandas
import pytest
from webdataset import TarWriter

from batchwell import InvalidInput
from tests.support.files.layouts import encode, write
from tests.support.files.trees import placed, plant

FOUR = range(4)


def png(number):
    return encode(np.array([[number, 0, 255]], np.uint8))


def as_csv(folder, name, numbers, **columns):
    files = [write(folder / f"p{n}.png", png(n)).name for n in numbers]
    pandas.DataFrame({"file": files, **columns}).to_csv(folder / f"{name}.csv", index=False)


def as_parquet(folder, name, numbers, **columns):
    frame = pandas.DataFrame({"image": map(png, numbers), **columns})
    frame.to_parquet(folder / f"{name}.parquet")


def as_shard(folder, name, numbers, **columns):
    with TarWriter(str(folder / f"{name}-000000.tar")) as writer:
        for place, n in enumerate(numbers):
            fields = {key: cells[place] for key, cells in columns.items()}
            writer.write({"__key__": str(n), "png": png(n), "json": fields})


every_way = pytest.mark.parametrize("save", [as_csv, as_parquet, as_shard])
ABAB = "train:a train:b train:a train:b"
AS_WRITTEN = "--label-column class --distinct-classes"


@every_way
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"species": [*"abab"]}, ABAB),
        ({"a": [1, 0, 1, 0], "b": [0, 1, 0, 1], "fold": [0, 0, 1, 1]}, ABAB),
        (
            {"cap": [1, 0, 0, 1], "label": [0, 1, 0, 0], "jar": [0, 0, 1, 0]},
            "train:cap train:label train:jar train:cap",
        ),
        (
            {"label": [*"abab"], "split": ["train", "train", "test_seen", "test_seen"]},
            "train:a train:b test_seen:a test_seen:b",
        ),
    ],
    ids=range(4),
)
def test_what_needs_no_flag(take_in, folder, save, columns, expected):
    save(folder, "train", FOUR, **columns)
    assert placed(take_in(folder), FOUR) == expected


@every_way
@pytest.mark.parametrize(
    ("columns", "cause", "way_out", "classes"),
    [
        ({"label": [-1, 1, 1, -1]}, "are -1 and 1", "--label-column label", "-1 1 1 -1"),
        ({"label": ["a", None, "b", "a"]}, "1 (image|sample)", "--skip-bad", "a - b a"),
        ({"class": ["EU", "NA", "SA", "NA"]}, "2 (image|sample)", AS_WRITTEN, "EU NA SA NA"),
        ({"class": ["3.1", "3.10"] * 2}, "no class", AS_WRITTEN, "3.1 3.10 3.1 3.10"),
        ({"label": ["0", "None", "2", "10"]}, "None is not", "--label-column label", "0 None 2 10"),
        ({"grade": [*"abab"]}, "one of grade", "--label-column grade", "a b a b"),
        (
            {"label": [*"abab"], "official_split": [0, 0, 1, 1]},
            "column official_split",
            "--split train",
            "a b a b",
        ),
        (
            {"labels": ["a,x", "b,y", "a,y", "b,x"]},
            "several labels",
            "--distinct-classes",
            "a,x b,y a,y b,x",
        ),
        ({"label": ["cat", "cat."] * 2}, "spelling", "--rename-class cat.=cat", "cat " * 4),
        ({"label": ["ﬁsh", "fish"] * 2}, "spelling", "--rename-class ﬁsh=fish", "fish " * 4),
        (
            {"label": [*"abab"], "stage": ["tr", "te"] * 2},
            "column stage",
            "--split train",
            "a b " * 2,
        ),
    ],
    ids=range(11),
)
def test_a_doubt_and_its_way_out(settle, folder, save, columns, cause, way_out, classes):
    save(folder, "data", FOUR, **columns)
    expected = [name if name == "-" else f"train:{name}" for name in classes.split()]
    assert placed(settle(folder, cause, way_out), FOUR).split() == expected


@every_way
@pytest.mark.parametrize("in_test", [{"label": [0, 1], "class_name": [*"ab"]}, {"label": [*"ab"]}])
def test_ids_go_by_their_names(take_in, folder, save, in_test):
    save(folder, "train", [0, 1], label=[1, 0], class_name=[*"ab"])
    save(folder, "test", [2, 3], **in_test)
    stored = take_in(folder)
    assert placed(stored, FOUR) == "train:a train:b test:a test:b"
    assert stored.class_names == ["b", "a"]


@every_way
def test_ids_are_not_matched_with_names_by_guess(take_in, folder, save):
    save(folder, "train", [0, 1], label=[1, 0])
    save(folder, "test", [2, 3], label=[*"ab"])
    with pytest.raises(InvalidInput, match=r"train.* has class ids that it does not name"):
        take_in(folder)
    with pytest.raises(InvalidInput, match=r"no such column. Take one of (file, )?label,"):
        take_in(folder, label_column="lable")


@pytest.mark.parametrize("save", [as_parquet, as_shard])
def test_a_label_within_a_record(settle, folder, save):
    save(folder, "train", FOUR, meta=[{"label": name, "by": "me"} for name in "abab"])
    assert placed(settle(folder, "one of meta.label[.]", "--label-column meta.label"), FOUR) == ABAB


def test_a_column_that_cuts_across_the_folders(settle, folder):
    files = plant(folder, "ann/0.png ann/1.png bob/2.png bob/3.png")
    pandas.DataFrame({"path": files, "grade": [*"abab"]}).to_csv(folder / "train.csv")
    assert placed(settle(folder, "one of grade", "--label-column grade"), FOUR) == ABAB
    assert settle(folder, "one of grade", "--class-depth 1").class_names == ["ann", "bob"]


def test_the_parts_of_a_download_are_no_classes(take_in, folder):
    plant(folder, [f"HAM_images_part_{n // 2 + 1}/ISIC_{n}.png" for n in FOUR])
    write(folder / "metadata.csv", "image_id,dx\nISIC_0,a\nISIC_1,b\nISIC_2,a\nISIC_3,b\n")
    assert placed(take_in(folder), FOUR) == ABAB


def test_exclude_explains_only_the_rows_that_it_names(take_in, settle, folder):
    as_csv(folder, "train", FOUR, label=[*"abab"])
    assert placed(take_in(folder, exclude=["p3.png"]), FOUR) == "train:a train:b train:a -"
    (folder / "p3.png").rename(folder / "notes.md")
    settle(folder, "1 row.*p3.png", "--skip-bad", given="--exclude notes.md")


@pytest.mark.parametrize(
    ("header", "second"), [("", "tiger shark"), ("file label\n", "great dane")]
)
def test_names_of_two_words_in_a_list(take_in, folder, header, second):
    plant(folder, "a.png b.png")
    write(folder / "labels.txt", f"{header}a.png great white\nb.png {second}\n")
    write(folder / "log.jsonl", "{}\n")
    assert placed(take_in(folder), range(2)) == f"train:great white train:{second}"


def test_numbered_classes_with_and_without_zeros(settle, folder):
    plant(folder, "train/00/a.png train/1/b.png test/0/c.png test/1/d.png")
    stored = settle(folder, "another spelling", "--rename-class 0=00")
    assert stored.train.labels.tolist() == stored.test.labels.tolist() == [0, 1]


IMAGES = np.arange(4 * 64, dtype="u1").reshape(4, 8, 8)


@pytest.mark.parametrize(("name", "labels"), [("y", [-1, 1] * 2), ("ans", [0.0, 1.0] * 2)])
def test_arrays_of_signs_and_of_whole_floats(settle, folder, name, labels):
    np.savez(folder / "a", x=IMAGES, **{name: labels})
    assert settle(folder, name, f"--label-column {name}").train.labels.tolist() == [0, 1] * 2


@pytest.mark.parametrize(
    ("names", "cause", "way_out"),
    [
        ("class_0 class_1", "each hold one class", "--class-depth 0"),
        ("train_003 train_004", "missing before train_003", "--split train=."),
        ("a1_b0 a2_b1", "not named as shards", "--split train"),
    ],
)
def test_arrays_that_are_no_whole_series(settle, folder, names, cause, way_out):
    for name in names.split():
        np.save(folder / name, IMAGES)
    assert settle(folder, cause, way_out).splits == {"train": 8}


def test_a_group_for_each_class(settle, folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.update({"cat/images": IMAGES, "dog/images": ~IMAGES})
    stored = settle(folder, "--image-column cat/images", "--image-column cat/images")
    assert np.array_equal(stored.train.images[:, 0], IMAGES)


def test_a_shard_that_is_there_twice(take_in, folder):
    for name in ("00000-of-00002-aaaa1111", "00000-of-00002-bbbb2222"):
        as_parquet(folder, f"train-{name}", FOUR)
    with pytest.raises(InvalidInput, match=r"train-00001-of-00002\.parquet is missing"):
        take_in(folder)
    as_parquet(folder, "train-00001-of-00002-aaaa1111", FOUR)
    with pytest.raises(InvalidInput, match="one of 2 shards, and there are 3"):
        take_in(folder)


def test_whole_numbers_among_measurements_are_not_taken_for_labels(settle, folder):
    as_csv(folder, "labels", FOUR, score=[0.5, 1.5, 2.5, 0.1], count=[1, 0, 1, 0])
    stored = settle(folder, "one of count", "--label-column count")
    assert placed(stored, FOUR) == "train:1 train:0 train:1 train:0"
