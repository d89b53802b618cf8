"""What every back end must do, checked against `Processor`, torchvision and the written spec."""

import numpy as np
import PIL
import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms

from batchwell import Processor, Recipe
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from batchwell_service.engine.presets import PRESETS
from tests.support.data import dataset_of, make_batch, make_job, random_split
from tests.support.gpu import TRITON_DEVICES, philox_in_numpy, triton_engine
from tests.support.references import spec
from tests.support.references.replay import draws_of
from tests.support.strategies import epochs, recipes, seeds, shapes

ALL_DTYPES = ("float32", "float32", "float16", "bfloat16", "uint8")


@pytest.fixture(
    scope="module",
    params=[
        "numba",
        *(
            pytest.param((device, room), marks=mark, id=f"{mark.name}-{where}")
            for device, mark in TRITON_DEVICES.items()
            for where, room in (("resident", 1 << 30), ("gathered", 0))
        ),
    ],
)
def backend(request, engine):
    return engine if request.param == "numba" else triton_engine(*request.param)


@pytest.fixture(
    params=["numba", *(pytest.param(each, marks=mark) for each, mark in TRITON_DEVICES.items())],
)
def backends(request, engine, monkeypatch):
    """Draws a kernel's ways to reach a split."""
    if request.param == "numba":
        return st.just(engine)
    if request.param == "cpu":
        monkeypatch.setattr("triton.language.philox", philox_in_numpy)
    return st.sampled_from([triton_engine(request.param, room) for room in (1 << 30, 0)])


def assert_follows_the_definition(backend, images, recipe, seed=0, epoch=0):
    dataset = dataset_of(images)
    recipe = make_job(backend, dataset, recipe).image.finish.recipe
    batch = make_batch(backend, dataset, recipe, seed=seed, epoch=epoch)
    samples = [(index, seed, epoch) for index in batch["indices"].tolist()]
    levels = np.stack([spec.augmented(images[each[0]], recipe, *each) for each in samples])
    processor = Processor(recipe)
    if not recipe.noisy:
        y, log_det = processor.preprocess(torch.from_numpy(levels))
        assert batch["images"].dtype == y.dtype
        assert torch.equal(batch["images"], y)
        torch.testing.assert_close(batch["log_det"], log_det, rtol=1e-5, atol=1e-4)
        pixels = make_batch(backend, dataset, recipe, "pixels", seed=seed, epoch=epoch)
        assert np.array_equal(pixels["pixels"], levels)
        return

    wide = make_batch(backend, dataset, recipe, seed=seed, epoch=epoch, dtype="float32")
    assert torch.equal(batch["images"], wide["images"].to(getattr(torch, recipe.dtype)))
    pairs = zip(levels, samples, strict=True)
    x = torch.tensor(np.stack([spec.unit_values(each, recipe, *key) for each, key in pairs]))
    # x is promised to 1e-6, so y and the log-det must lie among what x +- 1e-6 would give.
    slack = 1e-6 if recipe.gaussian else 0
    ys, slopes = map(
        torch.stack, zip(*(processor.stretch(x + d) for d in (-slack, slack)), strict=True)
    )
    rounding = 4e-7 * (1 + ys.abs().amax(0) + 5 * slopes.exp().amin(0).clamp(max=100))
    assert (wide["images"] >= ys.amin(0) - rounding).all()
    assert (wide["images"] <= ys.amax(0) + rounding).all()
    rounding = 1e-6 * (1 + slopes.abs().amax(0))
    assert (batch["log_det"] >= (slopes.amin(0) - rounding).sum((1, 2, 3))).all()
    assert (batch["log_det"] <= (slopes.amax(0) + rounding).sum((1, 2, 3))).all()


@settings(max_examples=150)
@given(st.data(), shapes, seeds, epochs)
def test_kernel_equals_processor(backends, data, shape, seed, epoch):
    recipe, backend = data.draw(recipes(shape[0], ALL_DTYPES)), data.draw(backends)
    assert_follows_the_definition(backend, random_split(3, shape)[0], recipe, seed, epoch)


@pytest.mark.parametrize("shape", [(3, 32, 32), (1, 28, 28), (3, 17, 70)])
@pytest.mark.parametrize("preset", [name for name in PRESETS if not PRESETS[name].ops])
def test_presets_equal_processor(backend, preset, shape):
    assert_follows_the_definition(backend, random_split(4, shape)[0], preset, seed=3, epoch=1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("high", [1e-7, 1e-4, 1, 60000])
def test_narrow_types_round_once_down_to_subnormals(backend, dtype, high):
    recipe = Recipe(dequantize="uniform", low=-high, high=high, dtype=dtype)
    dataset = dataset_of(random_split(4, (3, 32, 32))[0])
    wide = make_batch(backend, dataset, recipe, dtype="float32")["images"]
    assert torch.equal(
        make_batch(backend, dataset, recipe)["images"], wide.to(getattr(torch, dtype))
    )


@settings(max_examples=25)
@given(st.data(), shapes, seeds, st.integers(1, 5), st.integers(1, 3), st.booleans())
def test_a_samples_values_do_not_depend_on_its_batch(
    backends, data, shape, seed, batch_size, world_size, shuffle
):
    recipe, backend = data.draw(recipes(shape[0], ALL_DTYPES)), data.draw(backends)
    dataset = dataset_of(random_split(15, shape)[0])
    whole = make_batch(backend, dataset, recipe, seed=seed, shuffle=False)
    part = make_batch(
        backend,
        dataset,
        recipe,
        seed=seed,
        shuffle=shuffle,
        batch_size=batch_size,
        world_size=world_size,
        rank=data.draw(st.integers(0, world_size - 1)),
        classes=data.draw(st.sampled_from([None, [1, 3, 4]])),
    )
    for name in ("images", "log_det", "labels"):
        assert torch.equal(part[name], whole[name][part["indices"]])


def through_pil(images, *steps):
    pictures = (Image.fromarray(each.transpose(1, 2, 0).squeeze()) for each in images)
    return torch.stack([transforms.Compose(steps)(picture) for picture in pictures])


CIFAR = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)


@pytest.mark.parametrize(
    ("name", "channels", "preset", "last_step"),
    [
        ("cifar10", 3, "plain", lambda x: x),
        ("cifar10", 3, "standard", transforms.Normalize(*CIFAR)),
        ("cifar10", 3, "crown-ibp", transforms.Normalize(*CIFAR)),
        ("cifar10", 3, "ddpm", transforms.Normalize(0.5, 0.5)),
        ("cifar10", 3, "d3pm", lambda x: (x * 255).round()),
        ("cifar10", 3, "glow", lambda x: x * 255 / 256 - 0.5),
        ("mnist", 1, "standard", transforms.Normalize(0.1307, 0.3081)),
        ("mnist", 1, "crown-ibp", lambda x: x),
    ],
)
def test_values_equal_torchvision_to_the_bit(backend, name, channels, preset, last_step):
    images = np.tile(np.arange(256, dtype=np.uint8).reshape(16, 16), (2, channels, 1, 1))
    batch = make_batch(backend, dataset_of(images, name=name), preset, augment=False)
    assert torch.equal(batch["images"], through_pil(images, transforms.ToTensor(), last_step))


@settings(max_examples=60)
@given(st.sampled_from([1, 3]), st.integers(2, 70), st.integers(2, 70), st.integers(1, 24))
def test_size_equals_pillow_to_the_bit(backend, channels, height, width, size):
    assume(
        height < 1.5 * width or int(PIL.__version__.split(".")[0]) >= 13
    )  # see kernels/resample.py
    images, _ = random_split(2, (channels, height, width))
    batch = make_batch(backend, dataset_of(images), size=size, shuffle=False)
    expected = through_pil(images, transforms.Resize(size), transforms.ToTensor())
    assert torch.equal(batch["images"], expected)


def test_golden_noise(backend):
    """These never change: published seeds depend on them."""
    dataset = dataset_of(np.zeros((3, 1, 2, 5), np.uint8))
    options = {"seed": 2**40 + 7, "epoch": 3, "positions": [2]}
    uniform = make_batch(backend, dataset, dequantize="uniform", **options)["images"]
    assert (uniform.flatten() * 2**24).tolist() == [
        59958,
        59723,
        47723,
        22501,
        17595,
        54432,
        62121,
        24655,
        63056,
        871,
    ]
    gaussian = make_batch(backend, dataset, gaussian=1, **options)["images"]
    expected = [
        -0.03804,
        0.4022482,
        -0.8700733,
        -1.8004373,
        0.3349895,
        1.0340646,
        -1.3818461,
        0.1653762,
        -1.2454721,
        1.6922464,
    ]
    assert gaussian.flatten().tolist() == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("fields", "places"),
    [
        ({"flip": True}, [533, 522, 533, 533, 533, 522, 533, 533]),
        ({"pad_crop": 4}, [523, 589, 615, 622, 458, 649, 646, 425]),
        ({"translate": 0.1}, [523, 588, 584, 589, 458, 617, 615, 457]),
    ],
)
def test_golden_augmentation(backend, fields, places):
    images = np.zeros((8, 1, 32, 32), np.uint8)
    images[:, :, 16, 10] = 1
    options = {"seed": 2**40 + 7, "epoch": 3, "shuffle": False}
    batch = make_batch(backend, dataset_of(images), "raw", **options, **fields)
    assert batch["images"].flatten(1).argmax(1).tolist() == places


def test_a_resized_split_gives_the_same_cached_or_not():
    dataset, results = dataset_of(random_split(30)[0]), []
    for room, used in ((0, 0), (5000, 30 * (3 * 6 * 6 + 1))):
        engine = Engine(CpuBackend(), cache := ByteCache(room))
        requests = [{"size": size, "epoch": epoch} for epoch in range(4) for size in (6, 5)]
        results.append([make_batch(engine, dataset, batch_size=12, **each) for each in requests])
        assert cache.used_bytes == used  # the second size does not push out the first
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize(
    "fields", [{}, {"dtype": "float16"}, {"dequantize": "uniform", "logit": 0.05}]
)
def test_after_ops_it_finishes_their_output_as_it_would_a_stored_image(backend, engine, fields):
    ops, dataset = "RandomResizedCrop((9, 14)), RandAugment()", dataset_of(random_split(6)[0])
    fields = {"flip": True, "pad_crop": 1, "mean": 0.5, "std": 2, "shuffle": False, **fields}
    levels = make_batch(engine, dataset, "raw", ops=ops, shuffle=False)["images"].numpy()
    expected = make_batch(backend, dataset_of(levels), **fields)
    erasing = {"ops": f"{ops}, RandomErasing(1, value=(1, -2.5, 3))", **fields}
    for image, sample in zip(
        expected["images"], draws_of(engine, dataset, "plain", **erasing), strict=True
    ):
        (i, j, h, w, v) = dict(sample["calls"])["erase"].values()
        image[:, i : i + h, j : j + w] = torch.tensor(v)
    torch.testing.assert_close(make_batch(backend, dataset, **erasing), expected, rtol=0, atol=0)


def test_a_list_keys_by_place_and_an_endless_batch_by_each_samples_epoch(backend):
    images, recipe = random_split(4)[0], Recipe(flip=True, pad_crop=2, dtype="uint8")
    options = {"indices": [3, 3, 1], "shuffle": False, "endless": True, "view": 2, "seed": 5}
    batch = make_batch(backend, dataset_of(images), recipe, batch_size=7, **options)
    samples = [(options["indices"][n % 3], n % 3, spec.view_seed(5, 2), n // 3) for n in range(7)]
    expected = [spec.augmented(images[index], recipe, *key) for index, *key in samples]
    assert np.array_equal(batch["images"], expected)
