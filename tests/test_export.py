import tracemalloc
import zipfile

import numpy as np
import pytest
import torch
from PIL import Image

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


def test_50000_samples_take_bounded_memory(loader, tmp_path):
    batches = (np.full((1000, 3, 32, 32), n / 256 - 0.5, np.float32) for n in range(50))
    tracemalloc.start()
    loader.export(batches, tmp_path / "out.npz")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 64 << 20  # the samples are 614 MB, and their levels 154 MB
    assert np.array_equal(read_back(tmp_path / "out.npz")[:, 5, 5, 1], np.arange(50_000) // 1000)
