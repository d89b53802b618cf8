"""WebDataset shards, as its own library and the tar program write them, and EDM's archives."""

import os
import shutil
import subprocess
from itertools import product

import numpy as np
import pytest
from webdataset import ShardWriter

from batchwell import InvalidInput
from tests.support.data import assert_holds, random_split
from tests.support.files import layouts
from tests.support.files.layouts import encode, nhwc, write
from tests.support.files.trees import assert_notes

IMAGES, LABELS = random_split(6)[0], [2, 0, 1, 1, 0, 2]
PNGS = [encode(pixels) for pixels in nhwc(IMAGES)]
MASK = encode(np.eye(8, dtype=np.uint8))


def write_shards(folder, members, name="train-%06d.tar", key="{:04}"):
    """`members` gives those of the nth sample. A shard has two samples."""
    with ShardWriter(str(folder / name), maxcount=2, verbose=0) as writer:
        for n in range(len(IMAGES)):
            writer.write({"__key__": key.format(n), **members(n)})


def labelled(n):
    return {"png": PNGS[n], "cls": LABELS[n]}


def tar(folder, files, name="train-000000.tar"):
    for file, data in files.items():
        write(folder.parent / "loose" / file, data)
    subprocess.run(["tar", "-cf", folder / name, *files], cwd=folder.parent / "loose", check=True)


def labelled_in_json(n):
    return {"png": PNGS[n], "json": {"label": LABELS[n]}}


@pytest.mark.parametrize(
    ("key", "members"),
    [
        *product(
            ["cat.{}", "a/v1.2/{}", "{}.a.com", "1_jpg.rf.9f{}"], [labelled, labelled_in_json]
        ),
        ("www.site{}.com", labelled),
    ],
)
def test_keys_with_dots(take_in, folder, key, members):
    write_shards(folder, members, key=key)
    assert_notes(stored := take_in(folder))
    assert_holds(stored.train, IMAGES, LABELS)


def test_members_that_are_not_neighbours(take_in, folder):
    labels = {f"./{n}.cls": f"{LABELS[n]}\n" for n in range(6)[::-1]}
    tar(folder, {f"./{n}.png": PNGS[n] for n in range(6)} | labels | {"classes.txt": "a\nb\nc"})
    assert_notes(stored := take_in(folder), "left out: 1 .txt")
    assert_holds(stored.train, IMAGES, LABELS)


def test_a_link_is_not_taken_for_an_empty_image(take_in, folder):
    os.link(write(folder.parent / "loose/0.png", PNGS[0]), folder.parent / "loose/1.png")
    tar(folder, {"0.png": PNGS[0], "0.cls": "0", "1.png": PNGS[0], "1.cls": "1"})
    with pytest.raises(InvalidInput, match=r"1.png in .* is a link.*--hard-dereference"):
        take_in(folder, skip_bad=True)


@pytest.mark.parametrize(
    ("other", "image", "column"),
    [("mask.png", "rgb.png", "rgb"), ("jpg", "png", ".png"), ("0.png", "1.png", "1.png")],
)
def test_several_images_in_a_sample(settle, folder, other, image, column):
    write_shards(folder, lambda n: {other: MASK, image: PNGS[n], "cls": LABELS[n]})
    stored = settle(folder, f"several images, .{other}, .{image}", f"--image-column {column}")
    assert_holds(stored.train, IMAGES, LABELS)
    assert len(stored.columns.keys() - {"image", "label", "path"}) == 1


@pytest.mark.parametrize("others", [{}, {"mask.png": MASK}])
@pytest.mark.parametrize("arrays", [IMAGES, nhwc(IMAGES)], ids=["CHW", "HWC"])
def test_images_as_arrays(settle, folder, arrays, others):
    write_shards(folder, lambda n: {"npy": arrays[n], "cls": LABELS[n], **others})
    assert_holds(settle(folder, r"\.npy", "--image-column npy").train, IMAGES, LABELS)


@pytest.mark.parametrize(
    ("odd", "cause"),
    [
        ({"cls": 1}, "no image, such as 0003 in train-000001.tar"),
        ({"cls": 1, "heic": b"\0\0\0\x18ftypheic\xff"}, r"0003 in .*\.heic"),
        ({"png": PNGS[3]}, "1 sample.* no label, such as 0003 in train-000001.tar"),
    ],
)
def test_a_sample_that_lacks_its_partner(settle, folder, odd, cause):
    write_shards(folder, lambda n: odd if n == 3 else labelled(n))
    stored = settle(folder, cause, "--skip-bad")
    assert_holds(stored.train, np.delete(IMAGES, 3, 0), np.delete(LABELS, 3))
    assert_notes(stored, "left out 1 sample")


@pytest.mark.parametrize(
    ("members", "column"),
    [
        (lambda label: {"json": {"species_id": label, "width": 8}}, "species_id"),
        (lambda label: {"json": {"painter": "abc"[label]}}, "painter"),
        (lambda label: {"txt": str(label)}, "txt"),
    ],
)
def test_a_label_under_another_name(settle, folder, members, column):
    write_shards(folder, lambda n: {"png": PNGS[n], **members(LABELS[n])})
    stored = settle(folder, f"takes one of {column}[.]", f"--label-column {column}")
    assert_holds(stored.train, IMAGES, LABELS)
    assert_holds(settle(folder, column, "--class-depth 0").train, IMAGES, [-1] * 6)


def test_labels_come_from_one_field(settle, folder):
    def members(n):
        return {"png": PNGS[n], "json": {"category": LABELS[n]} | ({"label": 7} if n else {})}

    write_shards(folder, members)
    stored = settle(folder, "label leaves 1 sample.* no label", "--label-column category")
    assert_holds(stored.train, IMAGES, LABELS)


def test_img2datasets_captions_and_notes_are_no_labels(take_in, folder):
    def members(n):
        facts = {"key": f"{n:09}", "status": "success", "error_message": None, "original_width": 8}
        return {"png": PNGS[n], "txt": "a cat", "json": {"caption": "a cat", **facts}}

    write_shards(folder, members, "%05d.tar")
    assert_notes(stored := take_in(folder), "error_message are left out", "stored as caption_2")
    assert_holds(stored.train, IMAGES, [-1] * 6)


def test_a_json_may_give_the_split(take_in, folder):
    def members(n):
        return {**labelled(n), "json": {"split": "train" if n < 4 else "test"}}

    write_shards(folder, members, "%d.tar")
    assert_holds(take_in(folder).test, IMAGES[4:], LABELS[4:])


def test_class_folders_in_a_shard(settle, folder):
    keys = [f"{'ab'[n // 3]}/{n}" for n in range(6)]
    images = {f"{key}.png": png for key, png in zip(keys, PNGS, strict=True)}
    tar(folder, images | {f"{key}.txt": "a caption" for key in keys})
    stored = settle(folder, "several folders", "--layout image-folders")
    assert_holds(stored.train, IMAGES, [0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("train-%06d.tar", "between train-000000.tar and train-000002.tar"),
        ("train-%d-of-3.tar", "train-1-of-3.tar is missing"),
    ],
)
def test_a_missing_shard(settle, folder, name, cause):
    write_shards(folder, labelled, name)
    (folder / (name % 1)).unlink()
    stored = settle(folder, cause, "--split train=train-*")
    assert_holds(stored.train, IMAGES[[0, 1, 4, 5]], LABELS[:2] + LABELS[4:])


def test_two_series_in_one_split(settle, folder):
    write_shards(folder, labelled, "clean-%03d.tar")
    write_shards(folder, labelled, "noisy-%03d.tar")
    cause = "clean-000.tar and noisy-000.tar would be one split"
    assert settle(folder, cause, "--split train").train.labels.tolist() == LABELS * 2
    assert_holds(settle(folder, cause, "--split a=clean* --split b=noisy*").b, IMAGES, LABELS)


def edm_zip(folder, name, rows):
    layouts.edm(folder / name, {"train": (IMAGES[rows], np.array(LABELS)[rows])})
    shutil.make_archive(folder / name, "zip", folder / name)
    shutil.rmtree(folder / name)


@pytest.mark.parametrize("name", ["{}", "cifar10-{}-32x32", "data/{}_set"])
def test_an_edm_archive_for_each_split(take_in, folder, name):
    edm_zip(folder, name.format("train"), slice(3))
    edm_zip(folder, name.format("val"), slice(3, 6))
    assert_notes(stored := take_in(folder))
    assert_holds(stored.train, IMAGES[:3], LABELS[:3])
    assert_holds(stored.val, IMAGES[3:], LABELS[3:])
    assert list(take_in(folder / f"{name.format('val')}.zip").splits) == ["val"]


def test_edm_archives_that_name_no_split(settle, folder):
    edm_zip(folder, "cats", slice(3))
    edm_zip(folder, "more", slice(3, 6))
    stored = settle(folder, "cats/ and more/", "--split train=cats.zip --split test=more.zip")
    assert_holds(stored.test, IMAGES[3:], LABELS[3:])


def test_shards_of_nothing_but_arrays(settle, folder):
    write_shards(folder, lambda n: {"npy": IMAGES[n, 0]})
    assert_holds(settle(folder, r"\.npy", "--image-column npy").train, IMAGES[:, :1], [-1] * 6)


def test_the_first_shards_are_missing(settle, folder):
    write_shards(folder, labelled)
    (folder / "train-000000.tar").rename(folder / "train-000003.tar")
    (folder / "train-000001.tar").unlink()
    assert len(settle(folder, "before train-000002.tar", "--split train=.").train.images) == 4


def test_a_tar_whose_labels_come_after_many_images(settle, folder):
    images = {f"{n}.png": PNGS[n % 6] for n in range(66)}
    tar(folder, images | {f"{n}.cls": str(LABELS[n % 6]) for n in range(66)}, "all.tar")
    stored = settle(folder, r"0\.cls labels the image", "--layout webdataset")
    assert stored.train.labels.tolist() == LABELS * 11
