"""Doubts about parquet, Arrow, HDF5 and numpy files, as those formats' own libraries write them."""

import sys

import datasets
import h5py
import numpy as np
import pyarrow
import pyarrow.ipc
import pyarrow.parquet
import pytest

from batchwell import InvalidInput
from batchwell_service.ingest.arrays import named
from tests.support.data import assert_holds, random_split
from tests.support.files.layouts import encode, nhwc
from tests.support.files.trees import assert_notes, plant

IMAGES, LABELS = random_split(6)[0], [0, 0, 1, 1, 2, 2]
PNGS = [encode(pixels) for pixels in nhwc(IMAGES)]
NO_LABELS = [-1] * 6


def hub_dataset(features=(), **columns):
    rows = datasets.Dataset.from_dict({"image": [{"bytes": png} for png in PNGS], **columns})
    for name, feature in {"image": datasets.Image(), **dict(features)}.items():
        rows = rows.cast_column(name, feature)
    return rows


def write_parquet(path, **columns):
    pyarrow.parquet.write_table(pyarrow.table({"image": PNGS, **columns}), path)


def write_hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


def write_npz(path, **arrays):
    with path.with_suffix(".npz").open("wb") as file:
        np.savez(file, **arrays)


@pytest.mark.parametrize("saved", ["to_parquet", "save_to_disk"])
def test_several_columns_of_images(take_in, folder, saved):
    edges = [{"bytes": png} for png in PNGS[::-1]]
    rows = hub_dataset({"edges": datasets.Image()}, edges=edges, label=LABELS)
    getattr(rows, saved)(folder / "train.parquet" if saved == "to_parquet" else folder)
    assert_holds((stored := take_in(folder)).train, IMAGES, LABELS)
    assert np.array_equal(stored.train.column("edges").values, IMAGES[::-1])
    assert_holds((stored := take_in(folder, image_column="edges")).train, IMAGES[::-1], LABELS)
    assert_notes(stored, "'image' is stored as image_2")


def test_other_bytes_captions_and_sizes_are_no_images_or_labels(take_in, settle, folder):
    texts = [f"a photo of {n} cats" for n in range(6)]
    write_parquet(
        folder / "a.parquet", digest=[b"\xff"] * 6, text=texts, id=range(6), width=[8] * 6
    )
    assert_notes(stored := take_in(folder), "digest are left out")
    assert_holds(stored.train, IMAGES, NO_LABELS)
    write_parquet(folder / "a.parquet", photo=PNGS[::-1])
    assert_holds(settle(folder, "image, photo", "--image-column image").train, IMAGES, NO_LABELS)


@pytest.mark.parametrize("feature", [datasets.ClassLabel(names=["c", "b", "a"]), None])
def test_columns_that_could_be_the_label(settle, folder, feature):
    features = dict.fromkeys(("artist", "genre"), feature) if feature else {}
    hub_dataset(features, artist=LABELS[::-1], genre=LABELS).to_parquet(folder / "a.parquet")
    stored = settle(folder, "takes one of artist, genre[.]", "--label-column genre")
    assert_holds(stored.train, IMAGES, LABELS)
    assert_holds(settle(folder, "genre", "--class-depth 0").train, IMAGES, NO_LABELS)


@pytest.mark.parametrize(
    ("file", "column", "cells"),
    [
        ("a", "split", [0, 0, 0, 0, 1, 2]),
        ("a", "is_train", [True, False] * 3),
        ("a", "split", ["train", "test", None] * 2),
        ("test", "origin", ["train", "test"] * 3),
    ],
)
def test_a_column_that_leaves_the_splits_in_doubt(settle, folder, file, column, cells):
    write_parquet(folder / f"{file}.parquet", label=LABELS, **{column: cells})
    assert_holds(settle(folder, f"its column {column} holds", "--split all").all, IMAGES, LABELS)


def test_splits_as_a_class_label(take_in, folder):
    feature = datasets.ClassLabel(names=["test", "train"])
    hub_dataset({"split": feature}, split=[1, 0] * 3).to_parquet(folder / "a.parquet")
    assert_holds(take_in(folder).test, IMAGES[1::2], [-1] * 3)


def test_parquet_files_that_are_no_series(settle, folder):
    for name in ("cats", "dogs"):
        write_parquet(folder / f"{name}.parquet", label=LABELS)
    stored = settle(folder, "cats.parquet and dogs.parquet", "--split train")
    assert stored.train.labels.tolist() == LABELS * 2


@pytest.mark.parametrize("kind", ["binary", "binary_view"])
def test_arrows_file_format(take_in, folder, kind):
    if not hasattr(pyarrow, kind):
        pytest.skip("binary_view came with pyarrow 16")
    table = pyarrow.table({"image": pyarrow.array(PNGS, getattr(pyarrow, kind)()), "label": LABELS})
    with pyarrow.ipc.new_file(folder / "test.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=4)
    assert_holds(take_in(folder).test, IMAGES, LABELS)


def test_hive_folders_are_columns(take_in, folder):
    names = np.array(["big cat", "car", "train"])[LABELS]
    table = pyarrow.table({"image": PNGS, "label": names, "split": ["train", "test"] * 3})
    pyarrow.parquet.write_to_dataset(table, folder, ["split", "label"])
    stored = take_in(folder)
    assert stored.class_names == ["big cat", "car", "train"]
    assert_holds(stored.train, IMAGES[::2], [0, 1, 2])
    assert_holds(stored.test, IMAGES[1::2], [0, 1, 2])


def test_hdf5s_soft_and_hard_links_are_followed(take_in, folder):
    with h5py.File(folder / "a.h5", "w") as file:
        file.update({"test/images": IMAGES, "test/labels": LABELS, "train/images": ~IMAGES})
        file["train/labels"], file["train/top"] = file["test/labels"], file
        file["val"] = h5py.SoftLink("/test")
    assert_holds((stored := take_in(folder)).val, IMAGES, LABELS)
    assert_holds(stored.train, ~IMAGES, LABELS)


@pytest.mark.parametrize("way", ["external", "soft", "broken"])
def test_hdf5s_links_to_other_files_are_not(settle, folder, tmp_path, way):
    write_hdf5(tmp_path / "other.h5", images=IMAGES)
    outside = h5py.ExternalLink(str(tmp_path / "other.h5"), "/")
    links = {"test": outside} if way == "external" else {"test": h5py.SoftLink("/z/images")}
    write_hdf5(folder / "a.h5", train=IMAGES, **links, **({"z": outside} if way == "soft" else {}))
    stored = settle(folder, "test in a.h5.* lies in other files", "--skip-bad")
    assert list(stored.splits) == ["train"]
    assert_notes(stored, "test in a.h5")


def test_a_plug_in_filter_is_named(take_in, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with h5py.File(folder / "a.h5", "w") as file:
        array = file.create_dataset(
            "images", (1, 8, 8), "u1", compression=32001, allow_unknown_filter=True
        )
        array.id.write_direct_chunk((0, 0, 0), bytes(20))
    with pytest.raises(InvalidInput, match=r"images in a.h5 .* 32001.*pip install hdf5plugin"):
        take_in(folder)


@pytest.mark.parametrize(("cap", "starts"), [(1 << 20, [0, 4]), (3 * 192, [0, 2, 4])])
def test_hdf5s_chunks_are_read_whole_or_in_equal_parts(take_in, folder, monkeypatch, cap, starts):
    with h5py.File(folder / "a.h5", "w") as file:
        file.create_dataset("images", data=IMAGES, chunks=(4, 1, 4, 4), compression="gzip")
    reads, read = [], h5py.Dataset.__getitem__
    monkeypatch.setattr(named, "CHUNK_BYTES", IMAGES[0].nbytes)
    monkeypatch.setattr(named, "_MAX_SLAB_BYTES", cap)
    monkeypatch.setattr(
        h5py.Dataset, "__getitem__", lambda self, rows: reads.append(rows.start) or read(self, rows)
    )
    assert_holds(take_in(folder).train, IMAGES, NO_LABELS)
    assert reads == starts


@pytest.mark.parametrize("save", [write_hdf5, write_npz])
@pytest.mark.parametrize("names", ["images masks", "image image_depth", "lr hr"])
def test_several_arrays_of_images(settle, folder, save, names):
    first, second = names.split()
    for split in ("train", "test"):
        save(folder / f"{split}.h5", **{first: IMAGES, second: ~IMAGES, "labels": LABELS})
    for name, images in ((first, IMAGES), (second, ~IMAGES)):
        stored = settle(folder, f"{second}|no array holds", f"--image-column {name}")
        assert_holds(stored.test, images, LABELS)


def test_giving_the_split_does_not_join_images_and_masks(settle, folder):
    write_npz(folder / "a", image=IMAGES, image_mask=~IMAGES)
    stored = settle(folder, "image_mask", "--image-column image", given="--split test")
    assert_holds(stored.test, IMAGES, NO_LABELS)


def test_arrays_that_could_be_labels_or_splits(take_in, settle, folder):
    others = {"boxes": np.ones((6, 2, 4)), "mean": IMAGES.mean(0), "id": np.arange(6)}
    write_hdf5(folder / "a.h5", images=IMAGES, **others)
    assert_notes(take_in(folder), "boxes in a.h5, id in a.h5, mean in a.h5 are left out")
    write_hdf5(folder / "a.h5", images=IMAGES, ans=LABELS, **others)
    assert_holds(settle(folder, "takes one of ans[.]", "--label-column ans").train, IMAGES, LABELS)
    write_hdf5(folder / "a.h5", images=IMAGES, labels=LABELS, test_idx=[1, 4])
    assert_holds(settle(folder, "test_idx in a.h5", "--split all").all, IMAGES, LABELS)


def test_a_fourth_channel(take_in, settle, folder):
    pixels = np.concatenate([nhwc(IMAGES), np.full((6, 8, 8, 1), 255, np.uint8)], axis=3)
    np.save(folder / "x", pixels)
    assert_holds(take_in(folder).train, IMAGES, NO_LABELS)
    pixels[5, 7, 7, 3] = 9
    np.save(folder / "x", pixels)
    assert_holds(settle(folder, "fourth channel", "--drop-bands").train, IMAGES, NO_LABELS)


@pytest.mark.parametrize("name", ["{}/{}.npz", "{}/{}_0512x0512_flux.npz", "cache/{}/{}.npz"])
def test_cached_latents_do_not_replace_their_images(take_in, folder, name):
    for image in plant(folder, "cat/a.png cat/b.png dog/c.png dog/d.png"):
        (path := folder / name.format(*image[:-4].split("/"))).parent.mkdir(
            exist_ok=True, parents=True
        )
        np.savez(path, latents=np.ones((4, 8, 8), "f4"), original_size=[64, 64])
    assert take_in(folder).train.labels.tolist() == [0, 0, 1, 1]


def test_an_array_for_each_colour_image_is_not_three_grey_ones(take_in, folder):
    for number, image in enumerate(IMAGES):
        np.save(folder / str(number), image)
    with pytest.raises(InvalidInput, match="single CHW image"):
        take_in(folder)
