"""Edits between runs and between passes reach the batches."""

import os
import shutil

import numpy as np
import pytest
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T

import batchwell
from batchwell.errors import DatasetUnavailable
from tests.dataloader.both import CROPPED, agree, assert_equal, cifar
from tests.support.files.photographs import photograph, write_kinds

pytestmark = pytest.mark.usefixtures("served")

WAYS = {
    "ours": lambda loader: loader,
    "rebuilt": lambda loader: data.DataLoader(loader.dataset, 8),
    "rebuilt, with workers": lambda loader: data.DataLoader(loader.dataset, 8, num_workers=1),
}


@pytest.mark.parametrize("way", WAYS)
def test_arrays_that_are_edited_between_passes(way):
    def script(cls):
        own = cifar(T.Compose([T.Resize(6), T.ToTensor()]), 40)
        loader = WAYS[way](cls(data.Subset(own, list(range(30))), 8))
        seen = list(loader)
        own.transform.transforms[0].size = 5
        seen += loader
        loader.dataset.dataset.transform = T.Compose([T.CenterCrop(4), T.ToTensor()])
        seen += loader
        own.targets[3], own.target_transform = 77, float
        seen += loader
        own.data[29, 4, 4, 1] ^= 1
        seen += loader
        own.data, own.targets = own.data[::-1], np.arange(40, dtype=np.int32)
        loader.dataset.indices = [39, 2, 2]
        return [*seen, *loader]

    agree(script)


@pytest.mark.parametrize("way", WAYS)
def test_samples_that_are_edited_between_passes(way, folder, tmp_path):
    write_kinds(folder)
    photograph(33, 44).save(tmp_path / "elsewhere.png")

    def script(cls):
        loader = WAYS[way](cls(own := datasets.ImageFolder(folder, CROPPED), 8))
        seen = list(loader)
        own.samples[0], own.targets[1] = (own.samples[5][0], 9), 5  # torchvision ignores the second
        seen += loader
        loader.dataset.samples = [*own.samples[::-2], (tmp_path / "elsewhere.png", 3)]
        return [*seen, *loader]

    agree(script)


def test_persistent_workers_see_edits_too():
    options = {"num_workers": 1, "persistent_workers": True, "collate_fn": list}
    loader = batchwell.DataLoader(own := cifar(), 8, **options)
    list(loader)
    own.transform = T.ToTensor()
    assert_equal(list(loader), list(data.DataLoader(own, 8, collate_fn=list)))


def rewrite_keeping_size_and_time(path):
    before, pixels = path.stat(), bytearray(path.read_bytes())
    pixels[-1000:-400] = bytes(600)
    path.write_bytes(pixels)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_files_that_change_between_runs(folder, cache):
    def run():
        agree(lambda cls: list(cls(datasets.ImageFolder(folder, CROPPED), 4)))
        return len(list(cache.glob("datasets/*")))

    photograph(30, 30).save(write_kinds(folder) / "a/plain.bmp")
    copies = run()
    assert run() == copies
    rewrite_keeping_size_and_time(folder / "a/plain.bmp")
    assert run() == copies + 1
    shutil.copy(folder / "a/plain.bmp", folder / "b")
    run()
    (folder / "a/420.jpg").unlink()
    assert run() == copies + 3


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("change", [rewrite_keeping_size_and_time, os.remove])
def test_a_file_that_changes_during_a_run_is_named(folder, change, way):
    photograph(30, 30).save(changed := write_kinds(folder) / "b/zebra.bmp")
    loader = WAYS[way](batchwell.DataLoader(datasets.ImageFolder(folder, CROPPED), 8))
    before = list(loader)  # after which the service has its pixels in memory
    changed.touch()
    assert_equal(list(loader), before)
    change(changed)
    with pytest.raises(DatasetUnavailable, match=r"zebra\.bmp' has changed"):
        list(loader)


def test_no_image_file_is_copied(folder, cache):
    (folder / "a").mkdir()
    photograph(300, 300).save(folder / "a/large.bmp")
    loader = batchwell.DataLoader(datasets.ImageFolder(folder, CROPPED))
    stored = list((cache / "datasets" / loader._mirror._copy.name).glob("*/*"))
    assert 0 < sum(path.stat().st_size for path in stored) < 10_000


@pytest.mark.parametrize("deleted", [False, True])
def test_a_copy_that_is_damaged_or_deleted_is_made_again(cache, deleted):
    loader = batchwell.DataLoader(own := cifar(count=60 + deleted), 8)
    copy = cache / "datasets" / loader._mirror._copy.name
    if deleted:
        shutil.rmtree(copy)
    else:
        (images := next(copy.glob("*/train-images.npy"))).chmod(0o600)
        rewrite_keeping_size_and_time(images)
    assert_equal(list(loader), list(data.DataLoader(own, 8)))
