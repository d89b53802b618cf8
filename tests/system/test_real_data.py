"""The real CIFAR-10 and MNIST, from their files to a trainer and back to pixels."""

import gzip
import io
import shutil
from pathlib import Path

import httpx
import numpy as np
import pytest
import torch
from torchvision.datasets import mnist

import batchwell
from tests.support.processes import ServiceProcess, run_cli

pytestmark = pytest.mark.slow

PUBLISHED = {
    "cifar10": {
        "mean": [0.491400, 0.482158, 0.446531],
        "std": [0.247032, 0.243485, 0.261588],
        "image_std": [0.202301, 0.199413, 0.200962],
    },
    "mnist": {"mean": [0.130660], "std": [0.308108], "image_std": [0.301504]},
}


@pytest.fixture(scope="module")
def service(real_data, cifar10_files, tmp_path_factory):
    home = tmp_path_factory.mktemp("real")
    for name, path in (("cifar10", cifar10_files), ("mnist", real_data / "mnist")):
        assert run_cli(home, "import", name, path).returncode == 0
    with ServiceProcess(home) as service:
        yield service


@pytest.mark.parametrize("name", PUBLISHED)
def test_statistics(client, name):
    for statistic, values in client.stats(name).items():
        assert values == pytest.approx(PUBLISHED[name][statistic], abs=5e-7)


@pytest.mark.parametrize(("split", "files"), [("train", "data_batch_*"), ("test", "test_batch*")])
def test_every_cifar10_image_comes_back(service, client, cifar10_files, split, files):
    records = [np.fromfile(path, "u1") for path in sorted(cifar10_files.glob(files))]
    records = np.concatenate(records).reshape(-1, 3073)
    options = {"split": split, "recipe": "realnvp", "flip": False, "batch_size": 2000}
    loader = client.loader("cifar10", **options)
    seen, wrong = [], 0
    for batch in loader:
        expected = records[batch.indices]
        assert np.array_equal(batch.labels, expected[:, 0])
        error = loader.processor.to_uint8(batch.images).flatten(1).int().numpy() - expected[:, 1:]
        assert np.abs(error).max() <= 1
        wrong += np.count_nonzero(error)
        seen += batch.indices.tolist()
    assert sorted(seen) == list(range(len(records)))
    assert wrong <= 1e-4 * records.size

    with httpx.Client(base_url=service.url, trust_env=False) as http:
        query = f"recipe=standard&split={split}&shuffle=false"
        body = http.get(f"/datasets/cifar10/batch?{query}").content
        back = http.post("/postprocess?dataset=cifar10&recipe=standard&format=npz", content=body)
    pixels = np.load(io.BytesIO(back.content))["arr_0"].transpose(0, 3, 1, 2)
    assert np.array_equal(pixels.reshape(128, -1), records[:128, 1:])


@pytest.mark.parametrize(("split", "prefix"), [("train", "train"), ("test", "t10k")])
def test_mnist_equals_torchvisions_reading(service, real_data, tmp_path, split, prefix):
    for kind in ("images-idx3", "labels-idx1"):
        packed = (real_data / "mnist" / f"{prefix}-{kind}-ubyte.gz").read_bytes()
        (tmp_path / kind).write_bytes(gzip.decompress(packed))
    options = {"split": split, "recipe": "raw", "shuffle": False, "batch_size": 60_000}
    ((images, labels),) = batchwell.Client(service.url).loader("mnist", **options)
    assert torch.equal(images[:, 0], mnist.read_image_file(str(tmp_path / "images-idx3")))
    assert torch.equal(labels, mnist.read_label_file(str(tmp_path / "labels-idx1")))


def test_debians_fashion_mnist(take_in):
    if not (folder := Path("/usr/share/datasets/fashion-mnist")).is_dir():
        pytest.skip("the Debian package dataset-fashion-mnist is not installed")
    stored = take_in(folder, "fashion-mnist")
    assert (stored.notes, stored.class_names) == ([], mnist.FashionMNIST.classes)
    published = {"mean": 0.286041, "std": 0.353024, "image_std": 0.320453}
    assert {name: round(values[0], 6) for name, values in stored.train.stats} == published


def test_mnist_under_its_twins_name_is_pointed_out(take_in, real_data, folder):
    shutil.copytree(real_data / "mnist", folder / "raw")
    with pytest.raises(batchwell.InvalidInput, match="not the official fashion-mnist"):
        take_in(folder, "fashion-mnist")
