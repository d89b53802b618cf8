"""Each drop-in, used as its codebase's training script uses it."""

import pickle
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.utils.data import DataLoader
from torchvision import datasets
from torchvision.transforms import Compose, PILToTensor
from torchvision.transforms import functional as F

import batchwell
from batchwell_service import embedded
from batchwell_service.engine.presets import _CLASSIC
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.store import Store
from examples.drop_in import crown_ibp, d3pm, glow, realnvp, score_sde
from tests.support.data import put, random_split
from tests.support.files.photographs import KINDS, write_kinds

COLOUR = {"train": random_split(4040, (3, 32, 32)), "test": random_split(20, (3, 32, 32), seed=1)}
GREY = {split: random_split(20, (1, 28, 28)) for split in ("train", "test")}
TRAIN, TEST = (torch.from_numpy(COLOUR[split][0]) for split in COLOUR)
CIFAR = [0.4914, 0.4822, 0.4465], [0.2023, 0.1994, 0.2010]


@pytest.fixture(scope="module", autouse=True)
def _service(tmp_path_factory):
    home = tmp_path_factory.mktemp("drop-in")
    for name in ("cifar10", "svhn", "mnist", "fashion-mnist"):
        put(home, name, GREY if "mnist" in name else COLOUR)
    put(home, "long-test", {split: random_split(130) for split in COLOUR})
    for name, count in (("celeba", 12_780), ("imagenet32", 31_159), ("imagenet64", 31_159)):
        put(home, name, {"train": random_split(count, (3, 2, 2), classes=0)})
    photos = tmp_path_factory.mktemp("photos")
    for split in ("train", "test"):
        write_kinds(photos / split)
    import_dataset(Store(home), "photos", photos)
    with embedded(home) as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHWELL_URL", url)
        yield


def first(dataset, count=20):
    return next(iter(DataLoader(dataset, count)))


def count_flipped(images, originals):
    same, flipped = ((images == each).flatten(1).all(1) for each in (originals, originals.flip(3)))
    assert (same | flipped).all()
    return flipped.sum()


def sde_args(**flags):
    names = "horizontal_flip uniform_dequantize gaussian_dequantize data_centered logit_transform"
    given = {"dataset": "CIFAR10", "batch_size": 20, "workers": 2, "img_size": 32, "clamp": True}
    return SimpleNamespace(**dict.fromkeys(names.split(), False) | given | flags)


@pytest.mark.parametrize(
    ("flags", "step"),
    [
        ({}, lambda x: x),
        ({"data_centered": True, "logit_transform": True}, lambda x: 2 * x - 1),
        ({"logit_transform": True}, lambda x: torch.logit(0.95 - 0.9 * x)),
    ],
)
def test_score_sde(flags, step):
    args = sde_args(horizontal_flip=True, **flags)
    train, test = score_sde.get_dataset(args)
    batch, ((x, _),) = next(iter(train)), test
    assert 0 < count_flipped(batch.images, TRAIN[batch.indices] / 255) < 20
    assert torch.equal(x, TEST / 255)
    processor = score_sde.data_processor(args, "cpu")
    torch.testing.assert_close(y := processor.preprocess(x), F.normalize(step(x), *CIFAR))
    torch.testing.assert_close(processor.postprocess(y), x)


def test_score_sde_adds_noise_once_and_resizes_both_splits():
    args = sde_args(uniform_dequantize=True, img_size=16)
    ((x, _),) = score_sde.get_dataset(args)[1]
    assert torch.equal(x, (x * 255).round() / 255)
    processor = score_sde.data_processor(args, "cpu")
    noise = processor.postprocess(processor.preprocess(x)) * 256 - x * 255
    assert noise.shape == (20, 3, 16, 16)
    assert -1e-3 < noise.min() < 0.01 < 0.99 < noise.max() < 1.001


@pytest.mark.parametrize("bits", [8, 5])
@pytest.mark.parametrize("get", [glow.get_CIFAR10, glow.get_SVHN])
def test_glow(monkeypatch, get, bits):
    monkeypatch.setattr(glow, "n_bits", bits)
    shape, classes, train, test = get(True, "unused", False)
    x, y = first(test)
    assert (shape, classes, len(train)) == ((32, 32, 3), 10, 4040)
    assert torch.equal(x, (TEST >> 8 - bits) / 2**bits - 0.5)
    assert torch.equal(x, glow.preprocess(TEST / 255))
    assert torch.equal(y, torch.nn.functional.one_hot(torch.arange(20) % 10))
    assert torch.equal(glow.postprocess(x), TEST >> 8 - bits << 8 - bits)
    assert not torch.equal(first(train)[0], glow.preprocess(TRAIN[:20] / 255))
    assert torch.equal(first(get(False, "", True)[2])[0], glow.preprocess(TRAIN[:20] / 255))


def test_d3pm():
    train, test = d3pm.get_train_data(SimpleNamespace(dataset=SimpleNamespace(name="cifar10")))
    torch.testing.assert_close(first(test)[0], TEST.float(), rtol=0, atol=0)
    assert 0 < count_flipped(first(train, 64)[0], TRAIN[:64]) < 64


def test_crown_ibp():
    options = {"normalize_input": True, "num_examples": 12, "test_batch_size": 12}
    train, test = crown_ibp.loaders["cifar"](5, shuffle_train=False, **options)
    assert (train.batch_size, test.batch_size, len(train.dataset), len(train)) == (5, 12, 12, 3)
    assert (test.mean, test.std) == CIFAR
    expected = F.normalize(TRAIN[:12] / 255, *CIFAR)
    assert torch.equal(torch.cat([images for images, _ in train]), expected)
    moments = expected.mean((0, 2, 3)), expected.std((0, 2, 3), correction=0)
    torch.testing.assert_close(crown_ibp.get_stats(train), moments)

    train, test = crown_ibp.loaders["svhn"](20, False, train_random_transform=True)
    assert (train.mean, train.std, train.recipe.flip) == ([0, 0, 0], [1, 1, 1], False)
    assert not torch.equal(next(iter(train)).images, TRAIN[:20] / 255)
    assert torch.equal(next(iter(test)).images, TEST / 255)
    for name in ("mnist", "fashion-mnist"):
        train, _ = crown_ibp.loaders[name](20, False, False, True, train_random_transform=True)
        assert torch.equal(next(iter(train)).images, torch.from_numpy(GREY["train"][0]) / 255)


def test_realnvp():
    train, val, info = realnvp.load("cifar10")
    assert (len(train), len(val), vars(info)) == (
        40,
        4000,
        {"name": "cifar10", "channel": 3, "size": 32},
    )
    assert [len(realnvp.load(name)[0]) for name in ("celeba", "imnet32", "imnet64")] == [10] * 3
    x, _ = first(val)
    assert torch.equal(x, first(val)[0])
    y, log_det = realnvp.logit_transform(x)
    softplus = torch.nn.functional.softplus
    expected = softplus(y) + softplus(-y) + torch.tensor(0.9).log()
    torch.testing.assert_close(log_det, expected.sum((1, 2, 3)))
    back, zero = realnvp.logit_transform(y, reverse=True)
    noise = back * 256 - x * 255
    assert (zero, -1e-3 < noise.min() < 0.01 < 0.99 < noise.max() < 1.001) == (0, True)


def test_images_of_mixed_sizes_are_cropped_to_the_scripts_size():
    args = sde_args(dataset="photos", img_size=16, data_centered=True)
    ((x, _),) = score_sde.get_dataset(args)[1]
    assert score_sde.data_processor(args, "cpu").preprocess(x).shape == (len(KINDS), 3, 16, 16)
    _, test = d3pm.get_train_data(
        SimpleNamespace(dataset=SimpleNamespace(name="photos", resolution=16))
    )
    assert torch.equal(first(test)[0], (x * 255).round())


@pytest.mark.parametrize(
    "load", [lambda: crown_ibp.cifar_loaders(20), lambda: score_sde.get_dataset(sde_args())]
)
def test_the_order_follows_the_scripts_seed(load):
    def order(seed):
        torch.manual_seed(seed)
        return next(iter(load()[0])).indices.tolist()

    assert order(1) == order(1) != order(2)


def test_crown_ibps_named_loaders():
    for load in (crown_ibp.loaders["mnist"], partial(crown_ibp.mnist_loaders, datasets.MNIST)):
        train, test = load(5, True, True, False, 12, 6)
        assert (train.name, len(train.dataset), test.batch_size) == ("mnist", 12, 6)
        one, two = ([batch.indices.tolist() for batch in test] for _ in range(2))
        assert one != two
    assert crown_ibp.mnist_loaders(datasets.FashionMNIST, 5)[0].name == "fashion-mnist"
    assert crown_ibp.svhn_loaders(5)[0].name == "svhn"


def test_score_sdes_other_names():
    args = sde_args(img_size=(12, 16))
    ((x, _),) = score_sde.get_dataset(args)[1]
    assert torch.equal(x[0], F.to_tensor(F.resize(F.to_pil_image(TEST[0]), (12, 16))))
    processor = score_sde.data_processor(args, "cpu").eval()
    assert (processor.args, processor.alpha) == (args, 0.95)
    noise = score_sde.uniform_dequantize(x, nvals=32) * 32 - x * 31
    assert -1e-3 < noise.min() < 0.01 < 0.99 < noise.max() < 1.001


@pytest.mark.parametrize("name", ["mnist", "cifar10", "cifar100", "svhn"])
def test_score_sdes_constants_are_the_published_ones(name):
    processor = score_sde.data_processor(sde_args(dataset=name), "cpu")
    torch.testing.assert_close([processor.mean, processor.std], [*torch.tensor(_CLASSIC[name])])


def test_score_sdes_processor_reads_its_settings_at_each_call(monkeypatch):
    monkeypatch.setitem(score_sde.mean, "cifar10", [0.1, 0.2, 0.3])
    args, x = sde_args(normalize_image=True), TEST / 255
    processor = score_sde.data_processor(args, "cpu")

    def check(expected):
        torch.testing.assert_close(processor.preprocess(x), expected)
        torch.testing.assert_close(processor.postprocess(expected), x)

    check(F.normalize(x, [0.1, 0.2, 0.3], score_sde.std["cifar10"]))
    processor.mean = torch.ones(3)
    processor.std.fill_(4)
    args.data_centered = True
    check((2 * x - 2) / 4)
    processor.args = sde_args(logit_transform=True, normalize_image=False)
    processor.alpha = 0.2
    check(torch.logit(0.2 + 0.6 * x))
    assert processor.postprocess(x + 9).max() == 1
    processor.args.clamp = False
    assert processor.postprocess(x + 9).min() > 1


def test_score_sde_does_not_normalize_when_told_not_to():
    processor = score_sde.data_processor(sde_args(normalize_image=False), "cpu")
    assert torch.equal(processor.preprocess(TEST / 255), TEST / 255)


def test_d3pms_subset_cuts_both_sets(monkeypatch):
    monkeypatch.setattr(d3pm, "TRAINSUBSET", 1)
    sets = d3pm.get_train_data(SimpleNamespace(dataset=SimpleNamespace(name="long-test")))
    assert [each.indices for each in sets] == [list(range(128))] * 2


def test_d3pms_transforms():
    _, test = d3pm.get_train_data(SimpleNamespace(dataset=SimpleNamespace(name="cifar10")))
    crop, reshape = d3pm.CropTransform(bbox=(1, 2, 6, 9)), d3pm.ReshapeTransform(new_size=(3, -1))
    test.transform = Compose([crop, PILToTensor(), reshape])
    assert torch.equal(first(test)[0], TEST[:, :, 2:9, 1:6].flatten(2))


def test_realnvps_splits_index_into_their_dataset():
    train, val, _ = realnvp.load("cifar10")
    whole = train.dataset
    assert val.dataset is whole
    assert sorted(train.indices + val.indices) == list(range(len(whole))) == list(range(4040))
    assert [whole.targets[index] for index in train.indices] == train.targets
    assert 0 < count_flipped(first(whole, 64)[0], TRAIN[:64] / 255) < 64
    assert torch.equal(first(pickle.loads(pickle.dumps(val)))[0], TRAIN[val.indices[:20]] / 255)
    with pytest.raises(batchwell.InvalidInput, match="would change nothing"):
        whole.transform = PILToTensor()


def test_the_other_codebases_other_names():
    info = pickle.loads(pickle.dumps(realnvp.load(dataset="cifar10")[2]))
    assert (type(info), vars(info)) == (realnvp.DataInfo, vars(realnvp.DataInfo("cifar10", 3, 32)))
    assert glow.one_hot_encode(2).tolist() == [0, 0, 1, 0, 0, 0, 0, 0, 0, 0]
    for levels in (TEST[0, 0], TEST[0, 0, 0, 0], TEST[None]):
        assert torch.equal(glow.postprocess(levels / 256 - 0.5), levels)
        assert torch.equal(glow.preprocess(levels / 255), levels / 256 - 0.5)
