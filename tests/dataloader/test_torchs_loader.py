"""Where it cannot help, it is torch's loader, and says why once."""

import pytest
import torch
from PIL import Image
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T

from batchwell._dataloader import service
from batchwell.errors import InvalidInput
from tests.dataloader.both import CROPPED, RANDOM, agree, cifar, two_passes
from tests.support.files.photographs import write_kinds


class Indexed(datasets.CIFAR10):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


class Counting(data.IterableDataset):
    def __len__(self):
        return 20

    def __iter__(self):
        return (torch.rand(2) for _ in range(20))


def edited(**attributes):
    vars(dataset := cifar(RANDOM)).update(attributes)
    return dataset


def subclassed():
    (dataset := cifar(RANDOM)).__class__ = Indexed
    return dataset


def edits_the_workers_dataset(_):
    data.get_worker_info().dataset.transform = T.ToTensor()


CASES = {
    "Indexed makes its items": (subclassed, {}),
    "TensorDataset makes": (lambda: data.TensorDataset(torch.arange(9)), {}),
    "list makes": (lambda: [1, 2, 3, 4, 5], {}),
    "Counting makes": (Counting, {"shuffle": None}),
    "ConcatDataset makes": (lambda: cifar(RANDOM) + cifar(RANDOM), {}),
    "first step, <lambda>": (lambda: cifar(lambda image: RANDOM(image)), {}),
    "no longer one array": (lambda: edited(data=list(cifar().data)), {}),
    "single items": (lambda: cifar(RANDOM), {"batch_size": None}),
    "worker_init_fn": (
        lambda: cifar(RANDOM),
        {"worker_init_fn": lambda n: edits_the_workers_dataset(n), "num_workers": 1},
    ),
}


@pytest.mark.parametrize("workers", [{}, {"num_workers": 1, "persistent_workers": True}])
@pytest.mark.parametrize("why", CASES)
def test_even_its_random_draws_are_torchs(why, workers, caplog):
    make, options = CASES[why]
    options = {"batch_size": 4, "shuffle": True, **workers, **options}
    agree(lambda cls: two_passes(cls(make(), **options)))
    (said,) = caplog.messages
    assert "is torch's loader" in said and why in said


def test_without_the_service_it_says_what_to_install(monkeypatch, caplog):
    monkeypatch.setattr(service, "find_spec", lambda name: name != "fastapi")
    agree(lambda cls: two_passes(cls(cifar(RANDOM), 8, True)))
    assert "pip install '.[service]'" in caplog.text


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("BATCHWELL_HOME", str(tmp_path / "file"))
    agree(lambda cls: two_passes(cls(cifar(RANDOM), 8, True)))
    assert str(tmp_path / "file") in caplog.text


def test_a_loader_of_the_datasets_own(folder, caplog):
    def grey(path):
        with Image.open(path) as image:
            return image.convert("L")

    write_kinds(folder)
    agree(lambda cls: list(cls(datasets.ImageFolder(folder, CROPPED, loader=grey), 4)))
    assert "a loader of its own" in caplog.text


def until_it_fails(loader):
    seen = []
    with pytest.raises(Exception) as failure:
        seen.extend(loader)
    return [seen, failure.typename]


def test_a_bad_file_fails_where_torchs_loader_does(folder, caplog):
    (write_kinds(folder) / "b/zero.jpg").touch()
    seen, kind = agree(lambda cls: until_it_fails(cls(datasets.ImageFolder(folder, CROPPED), 4)))
    assert (len(seen), kind) == (2, "UnidentifiedImageError") and "zero.jpg" in caplog.text


def failing():
    yield from range(50)
    raise KeyError


@pytest.mark.parametrize("sampler", [lambda: [*range(50), 101], lambda: [*range(50), 1.5], failing])
def test_a_bad_sampler_fails_in_its_turn(sampler):
    seen, _ = agree(lambda cls: until_it_fails(cls(cifar(), 5, sampler=sampler())))
    assert len(seen) == 10


def test_images_of_several_shapes_fail_as_with_torch(folder):
    write_kinds(folder)
    transform = T.Compose([T.Resize(9), T.ToTensor()])
    _, kind = agree(lambda cls: until_it_fails(cls(datasets.ImageFolder(folder, transform), 4)))
    assert kind == "RuntimeError"


@pytest.mark.parametrize("method", ["loader", "dataset"])
def test_the_client_names_the_right_call(client, method, tmp_path):
    for given in ("/path/photos", tmp_path, cifar()):
        with pytest.raises(InvalidInput, match=r"batchwell\.DataLoader\("):
            getattr(client, method)(given, shuffle=True, num_workers=2)
