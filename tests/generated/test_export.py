import tracemalloc
import zipfile
from itertools import islice

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset

import batchwell


@pytest.fixture
def loader(client):
    return client.loader("tiny", split="test", recipe="glow", batch_size=4)


def read_back(path):
    if path.suffix == ".npz":
        with np.load(path) as archive:
            return archive["arr_0"]
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            archive.extractall(path := path.with_suffix(""))
    return np.stack([np.array(Image.open(file)) for file in sorted(path.iterdir())])


@pytest.mark.parametrize("name", ["out.npz", "out.zip", "new/folder"])
@pytest.mark.parametrize(
    "form",
    [
        lambda loader: loader,
        lambda loader: (images.numpy() for images, _ in loader),
        lambda loader: torch.cat([images for images, _ in loader]).requires_grad_(),
        lambda loader: [image for image, _ in loader.dataset],
    ],
)
def test_the_pixels_come_back_and_nothing_is_overwritten(loader, stored, tmp_path, name, form):
    assert loader.export(form(loader), tmp_path / name) == 11
    with pytest.raises(FileExistsError):
        loader.export(torch.zeros(1, 3, 8, 8), tmp_path / name)
    assert np.array_equal(
        read_back(tmp_path / name).transpose(0, 3, 1, 2), stored["tiny"]["test"][0]
    )


@pytest.mark.parametrize(
    ("samples", "name", "cause"),
    [
        ([], "out.npz", "no samples"),
        ([torch.zeros(2, 3, 8, 8), torch.zeros(2, 3, 4, 4)], "out.zip", "one C, H and W"),
        (torch.zeros(2, 8, 8, 3), "out", "channels first"),
        (torch.zeros(2, 3, 8, 8), "out.npy", ".npz or .zip"),
    ],
)
def test_a_failed_export_leaves_nothing(loader, tmp_path, samples, name, cause):
    with pytest.raises(batchwell.InvalidInput, match=cause):
        loader.export(samples, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_50000_samples_take_bounded_memory(loader, tmp_path):
    batches = (np.full((1000, 3, 32, 32), n / 256 - 0.5, np.float32) for n in range(50))
    tracemalloc.start()
    loader.export(batches, tmp_path / "out.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 64 << 20  # the samples are 614 MB, and their levels 154 MB
    assert np.array_equal(read_back(tmp_path / "out.npz")[:, 5, 5, 1], np.arange(50_000) // 1000)


@pytest.mark.parametrize("name", ["out.npz", "out"])
def test_a_path_that_another_rank_is_writing_is_refused_before_any_sample(loader, tmp_path, name):
    def never():
        pytest.fail("a sample was made")
        yield

    def first_rank():
        with pytest.raises(FileExistsError, match="use collect"):
            loader.export(never(), tmp_path / name)
        yield torch.zeros(2, 3, 8, 8)

    assert loader.export(first_rank(), tmp_path / name) == 2
    with pytest.raises(FileExistsError, match="never overwrites"):
        loader.export(never(), tmp_path / name)


@pytest.mark.parametrize("name", ["out.npz", "out.zip", "out"])
@pytest.mark.parametrize(
    "options",
    [
        {"recipe": "realnvp", "gaussian": 0.1, "pad_crop": 2, "dtype": "float16"},
        {"recipe": "glow", "weights": "balanced", "rank": 1, "world_size": 2, "axes": "NHWC"},
        {"ops": "RandomHorizontalFlip(), RandomVerticalFlip(0.9)", "endless": True},
    ],
)
def test_a_train_loaders_reference_is_the_stored_images(client, stored, tmp_path, options, name):
    assert client.loader("tiny", **options).export_reference(tmp_path / name) == 23
    assert np.array_equal(
        read_back(tmp_path / name).transpose(0, 3, 1, 2), stored["tiny"]["train"][0]
    )


@pytest.mark.parametrize(
    "options",
    [
        {"bits": 3},
        {"bits": 5, "dequantize": "uniform", "logit": 0.05},
        {"bits": 1, "dtype": "uint8", "size": 5},
        {"classes": [1, 4], "limit": 5},
        {"split": "holdout", "holdout": 6},
        {"ops": "Resize(9), CenterCrop(6), Grayscale()"},
    ],
)
@pytest.mark.parametrize("name", ["tiny", "grey"])
def test_a_reference_is_what_a_perfect_model_would_export(client, tmp_path, name, options):
    loader = client.loader(name, **options, shuffle=False)
    loader.export(loader, tmp_path / "samples.npz")
    client.dataset(name, **options).export_reference(tmp_path / "real.npz")
    assert (tmp_path / "real.npz").read_bytes() == (tmp_path / "samples.npz").read_bytes()


def test_a_reference_sorts_a_list_and_refuses_other_randomness(client, stored, tmp_path):
    client.loader("tiny", indices=[7, 2, 5]).export_reference(tmp_path / "out")
    expected = stored["tiny"]["train"][0][[2, 5, 7]]
    assert np.array_equal(read_back(tmp_path / "out").transpose(0, 3, 1, 2), expected)
    for ops in (
        "RandomCrop(8, 2)",
        "RandomApply([RandomHorizontalFlip()])",
        "RandomErasing()",
    ):
        with pytest.raises(batchwell.InvalidInput, match="these ops are random"):
            client.loader("tiny", ops=ops).export_reference(tmp_path / "other")
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    client.loader("tiny", indices=[7, 2, 5], ops="RandomVerticalFlip(1)").export_reference(
        tmp_path / "flipped"
    )
    assert np.array_equal(
        read_back(tmp_path / "flipped").transpose(0, 3, 1, 2), expected[:, :, ::-1]
    )


def test_mistakes_that_would_give_a_wrong_file_or_none(client, loader, tmp_path):
    with pytest.raises(batchwell.InvalidInput, match="never ends"):
        loader.export(client.loader("tiny", endless=True), tmp_path / "endless")
    loader.collect(tmp_path / "out.npz", 5).add([0], torch.zeros(3, 8, 8))
    with pytest.raises(FileExistsError, match="is being collected"):
        loader.export(torch.zeros(5, 3, 8, 8), tmp_path / "out.npz")


def noise(*shape):
    return torch.randn(shape or (16, 3, 8, 8), generator=torch.Generator().manual_seed(0))


def strokes(paper, ink):
    """Like MNIST: a twelfth of the pixels are ink."""
    return torch.where(noise() > 1.4, float(ink), float(paper))


def with_one(value):
    return noise().put(torch.tensor(777), torch.tensor(value))


@pytest.mark.parametrize(
    ("recipe", "samples", "cause"),
    [
        ("ddpm", with_one(torch.nan), "NaN or infinite"),
        ("d3pm", with_one(torch.inf).bfloat16(), "NaN or infinite"),
        ("realnvp", with_one(-torch.inf), "NaN or infinite"),
        ("plain", strokes(0, 255), "give levels as uint8"),
        ("ddpm", strokes(0, 255).long(), "give levels as uint8"),
        ("ddpm", (noise() * 0.6 + 1) * 127.5, "give levels as uint8"),
        ("standard", strokes(3, 60).half(), "give levels as uint8"),
        ("realnvp", noise().sigmoid() * 255, "give levels as uint8"),
    ],
)
def test_values_that_would_be_black_or_white_are_refused(client, tmp_path, recipe, samples, cause):
    loader = client.loader("tiny", recipe=recipe)
    for name in ("out.npz", "out"):
        with pytest.raises(batchwell.InvalidInput, match=cause):
            loader.export(samples, tmp_path / name)
    with pytest.raises(batchwell.InvalidInput, match=cause):
        loader.collect(tmp_path / "out.zip", 16).add(range(16), samples)
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and path.stat().st_size]
    assert np.asarray(loader.grid(samples)).shape == (22, 82, 3)


@pytest.mark.parametrize("recipe", ["plain", "ddpm", "standard", "glow", "realnvp", "d3pm"])
def test_untrained_and_saturated_samples_are_taken(client, tmp_path, recipe):
    loader = client.loader("tiny", recipe=recipe)
    one_exploded = torch.cat([noise()[1:], noise()[:1].abs() * 50])
    batches = [
        noise(),
        10 * noise(),
        80 * noise(),
        strokes(-1.1, 1.2),
        strokes(-6, 7),
        one_exploded,
    ]
    assert loader.export(batches, tmp_path / "out.npz") == 96


@pytest.mark.parametrize(
    "options", [{"recipe": "d3pm"}, {"recipe": "raw"}, {"mean": [0.0], "std": [1 / 255]}]
)
def test_floats_of_0_to_255_are_taken_where_that_is_the_range(client, tmp_path, options):
    client.loader("tiny", **options).export(strokes(0, 255), tmp_path / "out.npz")
    assert np.array_equal(read_back(tmp_path / "out.npz"), strokes(0, 255).permute(0, 2, 3, 1))


@pytest.mark.parametrize(
    "form",
    [
        lambda train: train,
        lambda train: train.dataset,
        lambda train: DataLoader(train.dataset, 4),
        lambda train: islice(DataLoader(train.dataset, 4), 2),
        lambda train: DataLoader(Subset(train.dataset, [1]), collate_fn=lambda items: items[0][0]),
        lambda train: islice(train, 2),
        lambda train: (batch for batch in train),
    ],
)
@pytest.mark.parametrize("options", [{"recipe": "ddpm"}, {"ops": "RandomCrop(8, 2)"}])
def test_augmented_real_images_are_not_exported(client, loader, tmp_path, options, form):
    train = client.loader("tiny", batch_size=4, **options)
    for exporter in (train, loader):
        with pytest.raises(batchwell.InvalidInput, match="export_reference"):
            exporter.export(form(train), tmp_path / "real")
    assert not list(tmp_path.iterdir())


def test_what_is_made_of_a_train_loader_or_comes_from_another_is_exported(client, tmp_path):
    train, test = (client.loader("tiny", split=each, recipe="ddpm") for each in ("train", "test"))
    assert train.export((images / 2 for images, _ in train), tmp_path / "halved") == 23
    assert train.export(islice(test, 1), tmp_path / "test") == 11
    with pytest.raises(batchwell.InvalidInput, match="export_reference"):
        train.export(list(train), tmp_path / "listed")


def test_without_locks_an_export_still_overwrites_nothing(loader, tmp_path, monkeypatch):
    def no_locks(*_):
        raise OSError("No locks available")

    def slower_rank():
        loader.export(torch.zeros(2, 3, 8, 8), tmp_path / "out.npz")
        yield torch.zeros(5, 3, 8, 8)

    monkeypatch.setattr("fcntl.flock", no_locks)
    with pytest.raises(FileExistsError):
        loader.export(slower_rank(), tmp_path / "out.npz")
    assert len(read_back(tmp_path / "out.npz")) == 2
