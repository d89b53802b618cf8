"""What is particular to each format of arrays, columns, shards and databases."""

import gzip
import os
import sys
import warnings

import h5py
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from torchvision import datasets

from batchwell import InvalidInput
from tests.support.data import assert_holds, random_split
from tests.support.files import layouts
from tests.support.files.layouts import encode, nhwc, write
from tests.support.files.trees import assert_notes, plant
from tests.support.processes import run_cli

IMAGES, LABELS = random_split(12)
DIGITS = random_split(6, (1, 28, 28))


@pytest.mark.parametrize(
    "array",
    [
        IMAGES.astype("f4"),
        IMAGES.astype(">i8"),
        IMAGES / 255,
        (IMAGES / 255).astype("f2"),
        (IMAGES.astype("f4") * np.float32(1 / 255)).astype("f8"),
    ],
    ids=range(5),
)
def test_numbers_that_are_exact_levels(take_in, folder, array):
    np.save(folder / "x", array)
    assert np.array_equal(take_in(folder).train.images, IMAGES)


def test_the_whole_dataset_decides_the_scale_of_floats(take_in, folder):
    np.savez(folder / "all", x_train=IMAGES.astype("f4"), x_test=np.ones((1, 3, 8, 8), "f4"))
    assert take_in(folder).test.images.max() == 1


@pytest.mark.parametrize(
    "array",
    [(IMAGES + 0.3) / 256, IMAGES / 127.5 - 1, IMAGES * 0.999, IMAGES * 16.0 - 7],
    ids=range(4),
)
def test_the_advice_for_other_numbers_gives_them_back(take_in, folder, array):
    np.save(folder / "x", array)
    with pytest.raises(InvalidInput, match="not exact levels") as caught:
        take_in(folder)
    levels = eval(str(caught.value).rpartition("save ")[2], {"x": array})
    assert np.abs(levels - IMAGES.astype(int)).max() <= 1


def test_labels_as_names_one_hot_rows_and_several_findings(take_in, folder):
    for labels in (
        np.array(list("abcdefghij"))[[*range(10), 3, 1]],
        np.eye(10)[[*range(10), 3, 1]],
    ):
        np.savez(folder / "a", images=IMAGES, labels=labels)
        assert_holds(take_in(folder).train, IMAGES, [*range(10), 3, 1])
    np.savez(folder / "a", images=IMAGES, labels=np.ones((12, 3)), age=LABELS)
    assert take_in(folder).train.column("attributes").values.tolist() == [[1] * 3] * 12
    np.savez(folder / "a", images=IMAGES, labels=np.full((12, 3), 2), age=LABELS)
    with pytest.raises(InvalidInput, match=r"multi-label.*--class-depth 0"):
        take_in(folder)
    assert_holds(take_in(folder, class_depth=0).train, IMAGES, [-1] * 12)
    assert_holds(take_in(folder, label_column="age").train, IMAGES, LABELS)


@pytest.mark.parametrize("labels_in", ["each", "files", "one"])
def test_numbered_files_are_shards(take_in, folder, labels_in):
    for n in range(12):
        own = {"labels": LABELS[n : n + 1]} if labels_in == "each" else {}
        np.savez(folder / f"train_{n}", images=IMAGES[n : n + 1], **own)
        if labels_in == "files":
            np.save(folder / f"train_labels_{n}", LABELS[n : n + 1])
    if labels_in == "one":
        np.save(folder / "train_labels", LABELS)
    assert_holds(take_in(folder).train, IMAGES, LABELS)
    (folder / "train_4.npz").unlink()
    with pytest.raises(InvalidInput, match=r"missing between train_3.npz and train_5.npz"):
        take_in(folder)


def test_arrays_get_only_their_own_labels(take_in, folder):
    for name, array in {"a/images": IMAGES, "a/labels": LABELS, "b/images": ~IMAGES}.items():
        (folder / name).parent.mkdir(exist_ok=True)
        np.save(folder / name, array)
    stored = take_in(folder, splits=["train=a/images.npy", "test=b"])
    assert_holds(stored.train, IMAGES, LABELS)
    assert_holds(stored.test, ~IMAGES, [-1] * 12)
    with pytest.raises(InvalidInput, match="not clear which labels"):
        take_in(folder, splits=["train"])
    np.save(folder / "b/y", LABELS[::-1])
    assert take_in(folder, splits=["train"]).train.labels.tolist() == [*LABELS, *LABELS[::-1]]


def test_a_shard_does_not_borrow_anothers_labels(take_in, folder):
    for name, array in {"images_0": IMAGES, "images_1": IMAGES, "labels_0": LABELS}.items():
        np.save(folder / name, array)
    with pytest.raises(InvalidInput, match="not clear which labels"):
        take_in(folder)


def test_corruptions_share_their_labels(take_in, folder):
    for name, array in {
        "fog": nhwc(IMAGES),
        "jpeg_compression": nhwc(~IMAGES),
        "labels": LABELS,
    }.items():
        np.save(folder / name, array)
    assert_holds(take_in(folder).jpeg_compression, ~IMAGES, LABELS)
    assert_holds(take_in(folder, splits=["test=fog.npy"]).test, IMAGES, LABELS)
    (folder / "labels.npy").unlink()
    with pytest.raises(InvalidInput, match=r"fog.npy and jpeg.* one split.*--split"):
        take_in(folder)


def test_previews_do_not_replace_an_array_nor_features_the_images(take_in, settle, folder):
    plant(folder, [f"out/{n}.png" for n in range(25)])
    np.save(folder / "features", np.zeros((99, 512), "f4"))
    assert len(take_in(folder).train.images) == 25
    (folder / "features.npy").unlink()
    np.save(folder / "samples", random_split(40)[0])
    assert len(settle(folder, "such as out/0.png", "--exclude out").train.images) == 40
    assert len(settle(folder, "such as out/0.png", "--layout image-folders").train.images) == 25


def test_hdf5_with_a_file_for_each_array(take_in, folder):
    for key, array in (("x", nhwc(IMAGES)), ("y", LABELS.reshape(-1, 1, 1, 1))):
        with h5py.File(folder / f"patches_level_2_split_valid_{key}.h5", "w") as file:
            file[key] = array
    assert_holds(take_in(folder).val, IMAGES, LABELS)


def test_hdf5_reads_no_other_file(take_in, folder, tmp_path):
    secret = write(tmp_path / "secret", bytes(64))
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("images", (1, 8, 8), "u1", external=[(str(secret), 0, 64)])
    with pytest.raises(InvalidInput, match="lies in other files"):
        take_in(folder)


def test_a_models_weights_are_not_data(take_in, folder):
    plant(folder, "a/0.png b/0.png")
    with h5py.File(folder / "model.h5", "w") as file:
        file["conv/kernel:0"] = np.ones((3, 3, 3, 64), "f4")
    assert_notes(take_in(folder), "leaves out model.h5")


@pytest.mark.parametrize("suffix", ["npy", "npz", "h5"])
def test_a_damaged_file_does_not_hide_the_images_beside_it(take_in, folder, suffix):
    plant(folder, [f"{name}/{n}.png" for name in ("cat", "dog") for n in range(11)])
    write(folder / f"notes.{suffix}", b"damaged")
    assert_notes(take_in(folder), f"leaves out notes.{suffix}")


@pytest.mark.parametrize("suffix", ["npz", "h5"])
def test_a_files_only_array_takes_the_files_name(take_in, folder, suffix):
    for name, array in {"train_images": IMAGES, "train_labels": LABELS}.items():
        if suffix == "npz":
            np.savez(folder / name, array)
        else:
            with h5py.File(folder / f"{name}.h5", "w") as file:
                file["data"] = array
    assert take_in(folder).train.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("writer", "module", "extra"), [(layouts.hdf5, "h5py", "hdf5"), (layouts.lsun, "lmdb", "lmdb")]
)
def test_a_missing_extra_gives_the_command(take_in, folder, monkeypatch, writer, module, extra):
    writer(folder, {"train": (IMAGES, LABELS)})
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InvalidInput, match=rf"pip install 'batchwell\[{extra}\]'"):
        take_in(folder)


@pytest.mark.parametrize(
    ("writer", "file"),
    [
        (layouts.hdf5, "all.h5"),
        (layouts.lsun, "bedroom_train_lmdb/data.mdb"),
        (layouts.webdataset, "train-000001.tar"),
    ],
)
def test_a_file_that_is_cut_short(take_in, folder, writer, file):
    writer(folder, {"train": random_split(12, (3, 40, 40))})
    os.truncate(folder / file, (folder / file).stat().st_size // 2)
    with pytest.raises(InvalidInput, match=f"{file}.*fetch it again"):
        take_in(folder)


def test_lsun_is_read_as_torchvision_reads_it_and_left_unchanged(
    take_in, folder, monkeypatch, tmp_path
):
    layouts.lsun(folder, {"val": (IMAGES[:5], None)}, "tower")
    layouts.lsun(folder, {"val": (IMAGES[5:], None)}, "church_outdoor")
    for lock in list(folder.glob("*/lock.mdb")):
        lock.unlink()
    stored = take_in(folder)
    assert (stored.class_names, list(folder.glob("*/lock.mdb"))) == (
        ["church_outdoor", "tower"],
        [],
    )
    assert list(take_in(folder / "tower_val_lmdb").splits) == ["val"]
    monkeypatch.chdir(tmp_path)  # torchvision writes its list of keys here
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ResourceWarning)  # and leaves that file open
        images, labels = zip(
            *datasets.LSUN(str(folder), ["church_outdoor_val", "tower_val"]), strict=True
        )
    assert_holds(stored.val, np.stack(images).transpose(0, 3, 1, 2), labels)


def test_stl10_is_read_as_torchvision_reads_it(take_in, folder, monkeypatch):
    splits = {split: random_split(3, (3, 96, 96)) for split in ("train", "unlabeled")}
    layouts.stl10(folder / "stl10_binary", splits)
    monkeypatch.setattr(datasets.STL10, "_check_integrity", lambda _: True)
    assert_notes(stored := take_in(folder))
    for split in splits:
        theirs = datasets.STL10(folder, split)
        assert_holds(getattr(stored, split), theirs.data, theirs.labels)


def test_emnist_is_torchvisions_turned_upright(take_in, folder):
    for kind in ("letters", "digits"):
        layouts.emnist(folder / "EMNIST/raw", dict.fromkeys(("train", "test"), DIGITS), kind, "")
    write(
        folder / "emnist-letters-mapping.txt",
        "".join(f"{n} {64 + n} {96 + n}\n" for n in range(1, 27)),
    )
    with pytest.raises(InvalidInput, match="emnist-digits, emnist-letters"):
        take_in(folder)
    stored, theirs = take_in(folder, "emnist-letters"), datasets.EMNIST(folder, "letters")
    assert_holds(stored.train, theirs.data.mT[:, None], theirs.targets.tolist())
    assert [name.lower() for name in stored.class_names[1:]] == theirs.classes[1:]


PIXELS = [f"pixel{n}" for n in range(784)]


@pytest.mark.parametrize(
    ("name", "header", "order", "way_out"),
    [
        ("mnist_train_small.csv", [], "label levels", ""),
        ("train.csv.gz", [*PIXELS, "Class"], "levels label", ""),
        ("digits.csv", ["ID", "label", *PIXELS], "id label levels", ""),
        ("train.csv", ["", *PIXELS, "digit"], "id levels label", ""),
        ("train.csv", list(map(str, range(785))), "label levels", ""),
        ("train.csv", [], "levels label", "--label-column 785"),
        ("train.csv", ["id", *PIXELS], "id levels", ""),
        ("train.csv", [], "levels", ""),
        ("emnist-digits-train.csv", [], "label transposed", ""),
    ],
)
def test_rows_of_levels(take_in, settle, folder, name, header, order, way_out):
    images, labels = DIGITS[0].copy(), DIGITS[1]
    images[:, 0, 0, 0] = 0
    parts = {
        "label": labels,
        "id": np.arange(6) + 900,
        "levels": images,
        "transposed": images.swapaxes(2, 3),
    }
    rows = np.column_stack([parts[part].reshape(6, -1) for part in order.split()]).tolist()
    text = "".join(",".join(map(str, row)) + "\n" for row in [header, *rows] if row).encode()
    write(folder / name, gzip.compress(text) if name.endswith("gz") else text)
    assert_notes(
        stored := settle(folder, "no label column", way_out) if way_out else take_in(folder)
    )
    assert_holds(stored.train, images, labels if "label" in order else [-1] * 6)


def test_a_misspelt_label_column_of_rows_of_levels_is_refused(take_in, folder):
    rows = [["label", *PIXELS], *([label, *[9] * 784] for label in range(3))]
    write(folder / "train.csv", "".join(",".join(map(str, row)) + "\n" for row in rows).encode())
    with pytest.raises(InvalidInput, match="--label-column lable: give a heading"):
        take_in(folder, label_column="lable")


def write_parquet(path, **columns):
    columns = {"photo": [{"bytes": encode(each)} for each in nhwc(IMAGES[:3])], **columns}
    pyarrow.parquet.write_table(pyarrow.table(columns), path)


def test_each_parquet_file_has_its_own_classes(take_in, folder):
    layouts.parquet(folder, {"test": (IMAGES[:4], np.array([0, 1, 1, 0]))}, names=["fox", "dog"])
    layouts.parquet(
        folder, {"train": (IMAGES[:4], np.array([0, 1, 2, 0]))}, names=["dog", "cat", "fox"]
    )
    write_parquet(folder / "val.parquet", label=["fox", "-1", "cat"])
    stored = take_in(folder)
    assert stored.class_names == ["dog", "cat", "fox"]
    assert (stored.test.labels.tolist(), stored.val.labels.tolist()) == ([2, 0, 0, 2], [2, -1, 1])


def test_parquets_other_columns(take_in, folder):
    write_parquet(
        folder / "data.parquet",
        genre=[2, 0, 1],
        tags=[[1, 2], [], []],
        split=["test", "train", "train"],
    )
    assert_holds(take_in(folder, label_column="genre").train, IMAGES[1:3], [0, 1])
    with pytest.raises(InvalidInput, match="multi-label"):
        take_in(folder, label_column="tags")


@pytest.mark.parametrize("cell", ["/data/1.png", {"bytes": None, "path": "/data/1.png"}])
def test_parquet_that_holds_paths(take_in, folder, cell):
    write_parquet(folder / "data.parquet", photo=[cell])
    with pytest.raises(InvalidInput, match="path"):
        take_in(folder)


def test_a_sound_png_with_a_large_profile(take_in, folder):
    write(folder / "x.png", encode(nhwc(IMAGES)[0], icc_profile=bytes(2 << 20)))
    assert np.array_equal(take_in(folder).train.images, IMAGES[:1])


@pytest.mark.slow
def test_chrabaszczs_val_alone_says_how_its_classes_are_numbered(folder, tmp_path):
    np.savez(folder / "val_data", data=IMAGES.reshape(12, -1), labels=LABELS + 1)
    assert "val 12" in run_cli(tmp_path, "import", "small", folder).stdout
    assert "not the sorted WordNet ids of torchvision" in run_cli(tmp_path, "info", "small").stdout
