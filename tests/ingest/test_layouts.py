"""The same pixels give the same fingerprint, however they were saved."""

import pickle
import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image
from torchvision import datasets, transforms

from batchwell import InvalidInput
from batchwell_service.store.version import StoredVersion
from tests.support.data import random_split
from tests.support.files import layouts
from tests.support.files.layouts import encode, write


def sorted_split(count, shape, seed):
    images, labels = random_split(count, shape, seed)
    return images, np.sort(labels)  # image folders keep their classes together


pytestmark = pytest.mark.usefixtures("small_catalogue")

GREY = {"train": sorted_split(20, (1, 28, 28), 0), "test": sorted_split(10, (1, 28, 28), 1)}
COLOUR = {"train": sorted_split(20, (3, 32, 32), 2), "test": sorted_split(10, (3, 32, 32), 3)}
FINE = {split: (images, labels * 11) for split, (images, labels) in COLOUR.items()}
IMAGENET = {"train": COLOUR["train"], "val": COLOUR["test"]}
IMAGENET64 = {split: sorted_split(10, (3, 64, 64), len(split)) for split in IMAGENET}
STL = {split: sorted_split(4, (3, 96, 96), len(split)) for split in ("train", "test")}
TRAIN = {"train": COLOUR["train"]}


def unlabelled(splits):
    return {split: (images, np.full(len(images), -1)) for split, (images, _) in splits.items()}


def fingerprint(splits):
    return StoredVersion.in_memory("any", splits).manifest.fingerprint


def pack(folder, kind="zip", name=None):
    archive = shutil.make_archive(name or folder, kind, folder.parent, folder.name)
    shutil.rmtree(folder)
    return folder.with_name(archive.rpartition("/")[2])


def kaggle_idx(folder, splits):
    layouts.idx(folder, splits, "{0}-{1}-idx{2}-ubyte/{0}-{1}-idx{2}-ubyte")
    layouts.idx(folder, splits, "{0}-{1}.idx{2}-ubyte")


def van_den_oord(folder, splits):
    for split, name in (("train", "train_32x32"), ("val", "valid_32x32")):
        layouts.image_folders(folder / name, {split: splits[split]}, "{number:04}.png")
        pack(folder / name, "tar")


def zip_of_each_split(folder, splits):
    layouts.image_folders(folder, splits)
    for split in splits:
        pack(folder / split)


LAYOUTS = [
    ("mnist", GREY, layouts.idx),
    ("mnist", GREY, partial(layouts.idx, name="{0}-{1}-idx{2}-ubyte.gz")),
    ("fashion-mnist", GREY, partial(layouts.idx, name="{0}-{1}.idx{2}-ubyte")),
    ("mnist", GREY, kaggle_idx),
    ("mnist", GREY, layouts.csv),
    ("fashion-mnist", GREY, partial(layouts.csv, header=False)),
    *(
        ("mine", splits, writer)
        for splits in (GREY, COLOUR)
        for writer in (
            layouts.image_folders,
            layouts.keras,
            layouts.npz,
            layouts.npy,
            layouts.parquet,
            layouts.hdf5,
            layouts.listed,
            layouts.webdataset,
        )
    ),
    *(
        ("cifar10", COLOUR, partial(layouts.cifar10, dump=dump))
        for dump in (
            None,
            layouts.python2_pickle,
            *(partial(pickle.dumps, protocol=p) for p in (2, 4, 5)),
        )
    ),
    ("cifar100", FINE, layouts.cifar100),
    ("cifar100", FINE, partial(layouts.cifar100, dump=None)),
    ("cifar100", FINE, partial(layouts.parquet, image="img", label="fine_label")),
    ("svhn", {**COLOUR, "extra": COLOUR["test"]}, layouts.svhn),
    ("imagenet32", IMAGENET, layouts.chrabaszcz),
    ("imagenet64", IMAGENET64, partial(layouts.chrabaszcz, dump=None)),
    ("imagenet32", unlabelled(IMAGENET), van_den_oord),
    ("imagenet32", IMAGENET, layouts.image_folders),
    ("mine", COLOUR, zip_of_each_split),
    ("mine", COLOUR, layouts.save_to_disk),
    ("mine", COLOUR, partial(layouts.hdf5, images="X{split}", labels="{split}_set_y")),
    ("mine", unlabelled(COLOUR), layouts.lsun),
    ("mine", unlabelled(COLOUR), partial(layouts.webdataset, extra=lambda _: {})),
    ("mine", COLOUR, partial(layouts.webdataset, extra=lambda n: {"json": {"label": int(n)}})),
    ("mine", GREY, layouts.emnist),
    ("mine", STL, layouts.stl10),
    ("mine", TRAIN, partial(layouts.image_folders, name="{label}/{number:04}.png")),
    ("mine", TRAIN, layouts.image_folders),
    ("mine", {"test": COLOUR["test"]}, layouts.image_folders),
    ("mine", unlabelled(COLOUR), partial(layouts.image_folders, name="{split}/{number:04}.png")),
    ("celeba", unlabelled(TRAIN), partial(layouts.image_folders, name="{number:04}.png")),
    ("cifar10", TRAIN, layouts.edm),
    ("cifar10", unlabelled(TRAIN), layouts.edm),
]


@pytest.mark.parametrize("packing", [None, "zip", "tar", "gztar"])
@pytest.mark.parametrize(("name", "splits", "writer"), LAYOUTS)
def test_one_fingerprint(take_in, folder, name, splits, writer, packing):
    (folder / "my data/v2").mkdir(parents=True)
    writer(folder / "my data/v2", splits)
    write(folder / "README.txt", "notes")
    stored = take_in(pack(folder, packing) if packing else folder, name)
    assert stored.fingerprint == fingerprint(splits)
    assert bool(stored.class_names) == (next(iter(splits.values()))[1][0] >= 0)
    assert not [warning for warning in stored.notes if "leaves out" in warning]


@pytest.mark.parametrize(("name", "splits", "writer"), LAYOUTS)
def test_flags_and_the_account_work_in_every_layout(take_in, folder, name, splits, writer):
    writer(folder, splits)
    write(folder / "notes/more.xyz", "what is this?")
    stored = take_in(folder, splits=["all"], class_depth=0)
    every = np.concatenate([images for images, _ in splits.values()])
    assert (list(stored.splits), stored.class_names) == (["all"], [])
    assert sorted(map(bytes, stored.all.images)) == sorted(map(bytes, every))
    assert "leaves out notes/more.xyz" in " ".join(stored.notes)


def test_a_name_picks_its_dataset_from_torchvisions_root(take_in, folder):
    fashion = {"train": GREY["test"], "test": GREY["train"]}
    faces = {"train": COLOUR["test"]}
    layouts.idx(folder / "MNIST/raw", GREY)
    layouts.idx(folder / "MNIST/raw", GREY, "{0}-{1}-idx{2}-ubyte.gz")
    layouts.idx(folder / "FashionMNIST/raw", fashion)
    layouts.idx(folder / "KMNIST/raw", fashion)
    layouts.cifar10(folder / "cifar-10-batches-py", COLOUR)
    layouts.cifar100(folder / "cifar-100-python", FINE)
    layouts.svhn(folder, TRAIN)
    layouts.image_folders(folder / "celeba/img_align_celeba", faces, "{number:06}.png")
    layouts.image_folders(folder / "flowers", TRAIN)
    write(folder / "cifar-10-python.tar.gz", "half a download")
    expected = {"mnist": GREY, "fashion-mnist": fashion, "cifar10": COLOUR, "cifar100": FINE}
    for name, splits in {**expected, "svhn": TRAIN, "celeba": unlabelled(faces)}.items():
        assert take_in(folder, name).fingerprint == fingerprint(splits), name
    assert take_in(folder, "cifar100").class_names[99] == "fine 99"
    with pytest.raises(InvalidInput, match="both"):
        take_in(folder, "mine")


def test_torchvision_reads_our_svhn_as_we_do(take_in, folder, monkeypatch):
    images, _ = random_split(3, (3, 32, 32))
    layouts.svhn(folder, {"train": (images, np.array([0, 1, 9]))})
    monkeypatch.setattr(datasets.SVHN, "_check_integrity", lambda _: True)
    stored = take_in(folder / "train_32x32.mat", "svhn")
    assert stored.train.labels.tolist() == [0, 1, 9]
    assert np.array_equal(stored.train.images, datasets.SVHN(folder).data)


def test_the_manifest_says_which_imagenet(take_in, folder):
    layouts.chrabaszcz(folder / "a", IMAGENET)
    van_den_oord(folder / "b", IMAGENET)
    assert "Chrabaszcz" in take_in(folder / "a", "imagenet32").provenance["layout"]
    assert "van den Oord" in take_in(folder / "b", "imagenet32").provenance["layout"]


@pytest.mark.parametrize(
    ("folders", "partition", "flags", "box", "size"),
    [
        ("img_align_celeba", "list_eval_partition.txt", {}, (40, 15, 148, 148), 64),
        (
            "img_align_celeba/img_align_celeba",
            "list_eval_partition.csv",
            {},
            (40, 15, 148, 148),
            64,
        ),
        (
            "img_align_celeba",
            "list_eval_partition.txt",
            {"crop": (57, 25, 128, 128), "size": 32},
            (57, 25, 128, 128),
            32,
        ),
        ("faces", None, {}, (40, 15, 148, 148), 64),
    ],
)
def test_celeba(take_in, folder, folders, partition, flags, box, size):
    expected = []
    for number, pixels in enumerate(layouts.nhwc(random_split(4, (3, 218, 178))[0]), 1):
        with Image.open(
            write(folder / folders / f"{number:06}.jpg", encode(pixels, "JPEG"))
        ) as face:
            expected.append(transforms.functional.resized_crop(face, *box, size))
    rows = "000001.jpg 0\n000002.jpg 0\n000003.jpg 1\n000004.jpg 2\n"
    if partition:
        as_csv = "image_id,partition\n" + rows.replace(" ", ",")
        write(folder / partition, rows if partition.endswith("txt") else as_csv)
    stored = take_in(folder, "celeba", **flags)
    parts = [stored.train, stored.val, stored.test] if partition else [stored.train]
    assert [len(part.images) for part in parts] == ([2, 1, 1] if partition else [4])
    assert np.array_equal(
        layouts.nhwc(np.concatenate([part.images for part in parts])), np.stack(expected)
    )
    assert (stored.provenance["crop"], stored.provenance["size"]) == (list(box), size)


@pytest.mark.parametrize("shape", [(3, 19, 30), (1, 33, 20)])
@pytest.mark.parametrize("writer", [layouts.image_folders, layouts.npz])
def test_size_is_torchvisions_resize_and_centre_crop(take_in, folder, writer, shape):
    images, labels = random_split(3, shape)
    writer(folder, {"train": (images, labels)})
    steps = transforms.Compose([transforms.Resize(11), transforms.CenterCrop(11)])
    expected = [steps(Image.fromarray(pixels)) for pixels in layouts.nhwc(images)]
    assert np.array_equal(layouts.nhwc(take_in(folder, size=11).train.images), np.stack(expected))
    with pytest.raises(InvalidInput, match="--crop 30,0,9,9 reaches outside"):
        take_in(folder, crop=(30, 0, 9, 9))


def test_a_lone_array_file(take_in, folder):
    images, labels = COLOUR["train"]
    np.save(folder / "samples.npy", images)
    np.savez(folder / "pair.npz", layouts.nhwc(images), labels)
    assert take_in(folder / "samples.npy").fingerprint == fingerprint(unlabelled(TRAIN))
    assert take_in(folder / "pair.npz").fingerprint == fingerprint(TRAIN)


def test_parquet_names_its_classes(take_in, folder):
    layouts.parquet(folder, TRAIN, names="abcdefghijk")
    assert take_in(folder).class_names == list("abcdefghijk")


AS_SAVED = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "blank rows": lambda text: "\n" + text.replace("\n", "\n\n"),
    "title": lambda text: "Exported data, 2024\n" + text,
    "semicolons": lambda text: text.replace(",", ";"),
}


@pytest.mark.parametrize("change", AS_SAVED)
@pytest.mark.parametrize("kind", ["mnist", "celeba", "json"])
def test_text_as_users_save_it(take_in, folder, kind, change):
    if kind == "celeba":
        layouts.image_folders(folder / "img_align_celeba", TRAIN, "{number}.png")
        rows = "".join(f"{number}.png,{number % 3}\n" for number in range(20))
        write(folder / "list_eval_partition.csv", "image_id,partition\n" + rows)
    else:
        layouts.csv(folder, GREY) if kind == "mnist" else layouts.edm(folder, TRAIN)
    clean = take_in(folder).fingerprint
    for path in folder.glob("*.*"):
        write(path, AS_SAVED[change](path.read_text()))
    if kind == "json" and change in ("title", "semicolons"):
        with pytest.raises(InvalidInput, match=r"dataset.json is not valid JSON.*line"):
            take_in(folder)
    else:
        assert take_in(folder).fingerprint == clean


@pytest.mark.parametrize("writer", [layouts.csv, layouts.keras, layouts.parquet])
def test_a_few_illustrations_do_not_replace_the_data(take_in, folder, writer):
    writer(folder, GREY)
    layouts.image_folders(folder / "assets", {"any": random_split(6)})
    stored = take_in(folder)
    assert stored.fingerprint == fingerprint(GREY)
    assert "leaves out assets/" in stored.notes[0]


def test_a_list_of_labels_is_not_mnist(take_in, folder):
    zip_of_each_split(folder, COLOUR)
    write(folder / "train.csv", f"id,label\n0000.png,{COLOUR['train'][1][0]}\n")
    assert take_in(folder).fingerprint == fingerprint(COLOUR)


def test_arrays_that_are_named_by_their_files(take_in, folder):
    for kind, array in zip(("imgs", "labels"), TRAIN["train"], strict=True):
        np.savez(folder / f"k-train-{kind}", array)
    assert take_in(folder).fingerprint == fingerprint(TRAIN)


@pytest.mark.parametrize("stale", ["train-00000-of-00001", "noisy-train-00000-of-00002"])
def test_two_sets_of_shards_are_not_merged(take_in, folder, stale):
    layouts.parquet(folder, TRAIN)
    shutil.copy(folder / "train-00000-of-00002.parquet", folder / f"{stale}.parquet")
    with pytest.raises(InvalidInput, match="would be one split"):
        take_in(folder)
