"""`create`: whatever a dataset returns comes back to the bit, or is refused by its index."""

import io
from collections import namedtuple

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import datasets, tv_tensors
from torchvision import transforms as T

from batchwell import AlreadyExists, InvalidInput, StateMismatch, TooLarge
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from tests.support.columns import bits
from tests.support.data import dataset_of, random_split
from tests.support.files.photographs import photograph

LEVELS, LABELS = random_split(9, (3, 5, 7), classes=3)
PICTURES = [Image.fromarray(each.transpose(1, 2, 0)) for each in LEVELS]


def encoded(image, kind="PNG"):
    image.save(file := io.BytesIO(), kind)
    return file.getvalue()


def served(client, name, *columns, **options):
    recipe = {"recipe": "raw"} if not columns or "image" in columns else {}
    options = {"shuffle": False, "augment": False, "batch_size": 4096, **recipe, **options}
    (batch,) = client.loader(name, columns=columns or None, **options)
    return tuple(batch)


@pytest.mark.parametrize(
    "images",
    [
        PICTURES,
        [each.convert("RGBA") for each in PICTURES],
        list(map(encoded, PICTURES)),
        [*PICTURES[:4], *map(encoded, PICTURES[4:])],
        list(LEVELS),
        list(LEVELS.transpose(0, 2, 3, 1)),
        list(torch.tensor(LEVELS)),
        list(map(tv_tensors.Image, LEVELS)),
    ],
)
def test_every_form_of_an_image_gives_the_same_dataset(client, name, images):
    described = client.create(
        name, list(zip(images, LABELS, strict=True)), class_names=["a", "b", "c"]
    )
    assert described["fingerprint"] == dataset_of(LEVELS, LABELS).manifest.fingerprint
    assert (described["splits"], described["class_names"]) == ({"train": 9}, ["a", "b", "c"])
    assert [bits(each) for each in served(client, name)] == [bits(LEVELS), bits(LABELS)]


def test_files_are_kept_as_import_keeps_them(client, home, name, folder, tmp_path):
    paths = [folder / f"{number}.jpg" for number in range(5)]
    for number, path in enumerate(paths):
        photograph(30 + number, 40).convert("L" if number == 0 else "RGB").save(path)
    imported = import_dataset(Store(tmp_path / "other"), "same", folder)
    assert client.create(name, paths)["fingerprint"] == imported.fingerprint
    (stored,) = home.glob(f"datasets/{name}/*/train-images.npy")
    assert np.load(stored).tobytes() == b"".join(path.read_bytes() for path in paths)


def test_an_image_folder_and_its_subset_bring_their_classes(client, name, folder):
    for number, picture in enumerate(PICTURES):
        (folder / "xyz"[number % 3]).mkdir(exist_ok=True)
        picture.save(folder / "xyz"[number % 3] / f"{number}.png")
    stock = datasets.ImageFolder(folder)
    described = client.create(name, {"train": stock, "val": Subset(stock, [8, 0])}, workers=2)
    assert described["class_names"] == ["x", "y", "z"]
    for split, numbers in (("train", range(9)), ("val", [8, 0])):
        ours = client.dataset(name, split=split, transform=T.PILToTensor())
        for (image, label), number in zip(ours, numbers, strict=True):
            assert (bits(image), label) == (
                bits(T.PILToTensor()(stock[number][0])),
                stock[number][1],
            )
    (other := datasets.ImageFolder(folder)).classes = ["y", "z"]
    with pytest.raises(InvalidInput, match="numbers its classes"):
        client.create(name, {"train": stock, "val": other}, replace=True)


def test_a_dict_of_every_kind(client, name):
    def item(n):
        return {
            "images": PICTURES[n],
            "mask": tv_tensors.Mask(torch.full((5, 7), 250 + n)),
            "depth": np.full((5, 7), n, np.int16),
            "age": n / 3,
            "flag": n % 2 == 0,
            "pose": [n, 2 * n],
            "z": torch.full((2, 3), n / 7, dtype=torch.bfloat16),
            "tiny": torch.full((2,), n / 7).to(torch.float8_e5m2),
            "indices": torch.tensor(n, dtype=torch.int32),
            "a caption": ["", f'"{n}";\n猫'][: 1 + n % 2],
            "nan": np.float32("nan"),
        }

    options = {"kinds": {"depth": "mask"}, "variants": ["z"]}
    described = client.create(name, map(item, range(9)), **options)
    assert {c: (e["kind"], e["dtype"], e["variants"]) for c, e in described["columns"].items()} == {
        "image": ("image", "uint8", 1),
        "label": ("class", "int64", 1),
        "segmentation": ("mask", "uint16", 1),
        "depth": ("mask", "uint8", 1),
        "age": ("array", "float64", 1),
        "flag": ("array", "bool", 1),
        "pose": ("array", "int64", 1),
        "z": ("array", "bfloat16", 2),
        "tiny": ("array", "float8_e5m2", 1),
        "indices_2": ("array", "int32", 1),
        "a_caption": ("text", "str", 2),
        "nan": ("array", "float32", 1),
    }
    assert "'mask' is stored as segmentation" in described["notes"]
    stored = [column for column in described["columns"] if column != "label"]
    dataset = client.dataset(name, columns=stored, recipe="raw", indices=[1, 7], variant=1)
    for ours, n in zip(dataset, (1, 7), strict=True):
        expected = item(n) | {"images": LEVELS[n], "depth": np.full((5, 7), n)}
        expected |= {"z": expected["z"][1], "a caption": expected["a caption"][1]}
        assert list(map(bits, ours)) == list(map(bits, expected.values()))


def test_tuples_pairs_and_datasets_without_images(client, name):
    z, y = torch.randn(9, 4), torch.randn(9)
    client.create(name, TensorDataset(z, y), columns=["z", "label"])
    assert list(map(bits, served(client, name, "z", "label"))) == [bits(z), bits(y)]
    client.create(name, list(zip(PICTURES, y.tolist(), strict=True)), replace=True)
    assert (
        served(client, name)[1].tolist()
        == y.tolist()
        == [t.item() for _, t in client.dataset(name)]
    )
    client.create(name, [(each, f"picture {n}") for n, each in enumerate(PICTURES)], replace=True)
    assert served(client, name)[1] == [f"picture {n}" for n in range(9)]
    masks = [tv_tensors.Mask(each[:1]) for each in LEVELS]
    client.create(name, list(zip(PICTURES, masks, strict=True)), replace=True)
    assert served(client, name, "segmentation")[0].tolist() == LEVELS[:, 0].tolist()
    client.create(name, [namedtuple("Item", "a b")(1, "x")], replace=True)
    assert client.dataset(name, columns=["b"])[0] == ("x",)


def test_a_palette_gives_a_masks_ids(client, name):
    (mask := Image.fromarray(LEVELS[0, 0])).putpalette(bytes(range(256))[::-1] * 3)
    for value in (mask, encoded(mask)):
        client.create(name, [(PICTURES[0], value)], columns=["image", "mask"], replace=True)
        assert served(client, name, "segmentation")[0].tolist() == [LEVELS[0, 0].tolist()]


def test_a_source_that_reuses_its_buffer(client, name):
    class Stream(IterableDataset):
        def __iter__(self):
            buffer = torch.zeros(3)
            return ({"z": buffer.fill_(n), "y": buffer.numpy()} for n in range(50))

    client.create(name, Stream())
    assert [each[:, 0].tolist() for each in served(client, name, "z", "y")] == [[*range(50)]] * 2


def test_hugging_faces_datasets_keep_their_files_dtypes_and_class_names(client, home, name):
    import datasets as hf

    files = [encoded(photograph(20 + n, 30), "JPEG") for n in range(4)]
    features = hf.Features(
        image=hf.Image(),
        label=hf.ClassLabel(names=["cat", "dog"]),
        coat=hf.ClassLabel(names=["short", "long", "none"]),
        z=hf.Sequence(hf.Value("float32")),
        grid=hf.Array2D((2, 2), "int16"),
        text=hf.Value("string"),
    )
    z = np.random.default_rng(0).random((4, 3), np.float32)
    columns = {"image": [{"bytes": each, "path": None} for each in files], "label": [1, 0, 0, 1]}
    columns |= {
        "coat": [2, 1, 0, 0],
        "z": z,
        "grid": np.arange(16).reshape(4, 2, 2),
        "text": list("abcd"),
    }
    stock = hf.Dataset.from_dict(columns, features)
    described = client.create(name, hf.DatasetDict(train=stock, test=stock.to_iterable_dataset()))
    assert (described["class_names"], described["columns"]["coat"]["names"][1]) == (
        ["cat", "dog"],
        "long",
    )
    (stored,) = home.glob(f"datasets/{name}/*/train-images.npy")
    assert np.load(stored).tobytes() == b"".join(files)
    for split in ("train", "test"):
        ours = client.dataset(name, split=split, columns=list(features), transform=T.PILToTensor())
        for n, (image, label, coat, row, grid, text) in enumerate(ours):
            assert bits(image) == bits(T.PILToTensor()(stock[n]["image"]))
            assert (label, coat, text) == tuple(stock[n][key] for key in ("label", "coat", "text"))
            assert (bits(row), grid.dtype, grid.tolist()) == (
                bits(z[n]),
                torch.int16,
                stock[n]["grid"],
            )


class Transformed:
    def __init__(self, transform):
        self._transform = transform

    def __len__(self):
        return len(PICTURES)

    def __getitem__(self, index):
        return self._transform(PICTURES[index]), 0


def with_one(value, usual=1.0):
    return [{"a": value if n == 5 else usual} for n in range(7)]


@pytest.mark.parametrize(
    ("dataset", "options", "cause"),
    [
        (Transformed(T.ToTensor()), {}, "without its transform"),
        (Transformed(T.RandomHorizontalFlip()), {}, "differs when it is read again"),
        (with_one(1), {}, r"a in sample 5 of train: it is int64 \(\), and the first is float64"),
        (iter(with_one([1.0, 2.0])), {}, r"sample 5 .* float64 \(2,\)"),
        (with_one(None), {}, "sample 5 of train: it is NoneType"),
        (with_one(3, "text"), {}, "sample 5 .* give a string"),
        (with_one("\ud800", "text"), {}, "sample 5 .* surrogate"),
        (with_one([[1], [1, 2]]), {}, "several lengths"),
        (with_one(b"no image", encoded(PICTURES[0])), {}, "a in sample 5 of train .*no image"),
        (with_one(encoded(PICTURES[0])[:60], encoded(PICTURES[0])), {}, "a in sample 5 of train"),
        ([{"a": 1}, {"b": 1}], {}, r"sample 1 of train has \['b'\]"),
        ([(PICTURES[0], 1, 2)], {}, "name them"),
        ([(PICTURES[0], PICTURES[0])], {}, "name them"),
        ([(PICTURES[0], -2)], {}, "class id"),
        ([(PICTURES[0], 10**6)], {}, "sample 0 .* below 1,000,000"),
        ([np.zeros((4, 5, 4), np.uint8)], {}, "1 or 3 channels"),
        ([Image.fromarray(np.full((4, 4), 4000, np.uint16))], {}, "declare no depth"),
        ([], {}, "no samples"),
        ("/data/pets", {}, "batchwell import"),
        (DataLoader(PICTURES), {}, r"\.dataset"),
        ({"../up": PICTURES}, {}, "cannot name a split"),
        (PICTURES, {"kinds": {"seg": "mask"}}, "names 'seg'"),
        (PICTURES, {"kinds": {"image": "picture"}}, "use image, mask"),
        (PICTURES, {"variants": ["image"]}, "only arrays and text"),
        (PICTURES, {"columns": "image"}, "give a list"),
        (iter(PICTURES), {"workers": 1}, "workers need"),
    ],
)
def test_what_is_refused_leaves_nothing(client, home, name, dataset, options, cause):
    before = set(home.glob(".scratch/draft-*"))
    with pytest.raises(InvalidInput, match=cause):
        client.create(name, dataset, **options)
    assert name not in Store(home).names()
    assert set(home.glob(".scratch/draft-*")) == before


def test_values_past_the_limits_are_refused_before_they_are_copied(client, name):
    for value in (
        np.broadcast_to(np.float32(0), 1 << 40),
        torch.zeros(1).expand(1 << 40),
        "x" * 2**21,
    ):
        with pytest.raises(TooLarge, match="limit of"):
            client.create(name, [{"a": value}])


def test_a_name_is_replaced_only_if_asked_and_a_catalogue_name_holds_its_dataset(client, name):
    first = client.create(name, PICTURES, key=1)
    assert client.create(name, PICTURES, key=1) == first
    for key in (None, 2):
        with pytest.raises(AlreadyExists, match="replace=True"):
            client.create(name, PICTURES, key=key)
    running = client.loader(name, recipe="raw", shuffle=False)
    assert client.create(name, PICTURES[:2], replace=True)["splits"] == {"train": 2}
    assert [bits(images) for images, _ in running] == [bits(LEVELS)]
    with pytest.raises(InvalidInput, match="not the official mnist"):
        client.create("mnist", PICTURES)


class Failing:
    def __init__(self, value, fails_at=None, count=40):
        self.value, self.fails_at, self.count, self.read = value, fails_at, count, []

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        if index == self.fails_at:
            raise OSError("the disk is gone")
        self.read.append(index)
        return {"z": np.array([self.value, index])}


@pytest.mark.parametrize(("keys", "goes_on"), [("aa", True), ("ab", False), ((None, None), False)])
def test_it_goes_on_only_under_an_equal_key(client, name, keys, goes_on):
    with pytest.raises(OSError, match="gone"):
        client.create(name, Failing(1, fails_at=33), key=keys[0])
    if goes_on:
        with pytest.raises(StateMismatch, match="discard"):
            client.create(name, Failing(2, count=41), key=keys[1])
    client.create(name, Failing(2), key=keys[1])
    expected = [[1 if goes_on and n < 32 else 2, n] for n in range(40)]
    assert served(client, name, "z")[0].tolist() == expected


def test_splits_of_other_kinds_and_joined_datasets_of_other_classes_are_refused(client, name):
    with pytest.raises(InvalidInput, match=r"x is uint8 \(8, 8\) in train, and image in test"):
        levels = np.zeros((8, 8), np.uint8)
        client.create(name, {"train": [{"x": levels}], "test": [{"x": Image.fromarray(levels)}]})
    halves = [TensorDataset(torch.zeros(1, 8, 8).byte(), torch.tensor([n])) for n in range(2)]
    halves[0].classes, halves[1].classes = ["cat", "dog"], ["dog", "cat"]
    with pytest.raises(InvalidInput, match="the same classes"):
        client.create(name, halves[0] + halves[1])
    halves[1].classes = halves[0].classes
    assert client.create(name, halves[0] + halves[1])["class_names"] == ["cat", "dog"]
