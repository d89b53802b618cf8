"""`batchwell.DataLoader` yields what torch's does."""

import contextlib
import copy
import inspect
import io
import itertools
import random
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image, ImageFile
from timm.data.distributed_sampler import RepeatAugSampler
from torch.utils import data
from torchvision import datasets
from torchvision import transforms as T
from torchvision.transforms import v2

import batchwell
from tests.dataloader.both import CROPPED, FIXED, RANDOM, agree, assert_equal, cifar, two_passes
from tests.support.data import random_split
from tests.support.files.photographs import photograph, write_kinds
from tests.support.references.stock import stock_dataset

pytestmark = pytest.mark.usefixtures("served")


class Uneven:
    """A batch sampler that fills one list again and again, and draws as it is started."""

    def __len__(self):
        return 40

    def __iter__(self):
        return self._batches(torch.randperm(101).tolist())

    def _batches(self, order):
        batch = []
        for step in range(40):
            batch[:] = order[step : step + 1 + step // 3 % 5]
            yield batch


def seeded():
    return torch.Generator().manual_seed(3)


OPTIONS = {
    "defaults": lambda _: {},
    "shuffle": lambda _: {"batch_size": 8, "shuffle": True},
    "drop_last": lambda _: {"batch_size": 3, "shuffle": True, "drop_last": True},
    "generator": lambda _: {"batch_size": 8, "shuffle": True, "generator": seeded()},
    "one batch": lambda _: {"batch_size": 1000},
    "replacement": lambda d: {"batch_size": 8, "sampler": data.RandomSampler(d, True, 300)},
    "subset": lambda _: {"batch_size": 8, "sampler": data.SubsetRandomSampler(range(5, 90, 2))},
    "weighted": lambda _: {"batch_size": 8, "sampler": data.WeightedRandomSampler(range(101), 70)},
    "distributed": lambda d: {"batch_size": 8, "sampler": data.DistributedSampler(d, 3, 1)},
    "repeated": lambda d: {"batch_size": 8, "sampler": RepeatAugSampler(d, 2, 1, selected_round=0)},
    "list": lambda _: {"batch_size": 2, "sampler": [3, -1, 3, np.int64(7), torch.tensor(9)]},
    "tensors": lambda _: {"batch_sampler": list(torch.arange(30).split(7))},
    "collate_fn": lambda _: {"batch_size": 8, "shuffle": True, "collate_fn": as_a_dict},
}


def as_a_dict(items):
    images, labels = zip(*items, strict=True)
    return {"pixels": torch.stack(images), "labels": labels, "kind": type(items).__name__}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("name", OPTIONS)
def test_each_sampler(name, workers):
    agree(lambda cls: two_passes(cls(d := cifar(), **OPTIONS[name](d), num_workers=workers)))


def test_a_batch_sampler_of_uneven_batches():
    agree(lambda cls: two_passes(cls(cifar(), batch_sampler=Uneven())))


@pytest.mark.parametrize(
    "workers", [{}, {"num_workers": 1}, {"num_workers": 1, "persistent_workers": True}]
)
@pytest.mark.parametrize("own_generator", [False, True])
def test_looks_breaks_and_two_loaders_draw_as_torchs_do(workers, own_generator):
    def script(cls):
        generator = seeded() if own_generator else None
        a, b = (cls(cifar(), 8, True, generator=generator, **workers) for _ in range(2))
        seen = [next(iter(a)), len(iter(a)), list(zip(a, b, strict=True)), torch.rand(1)]
        for count in (5, 10, 11, 12, 13):
            seen += itertools.islice(a, count)
        return [*seen, *a]

    agree(script)


def test_an_endless_sampler():
    def endless():
        generator = seeded()
        while True:
            yield from torch.randperm(101, generator=generator).tolist()

    agree(lambda cls: list(itertools.islice(cls(cifar(), 7, sampler=endless()), 600)))


@pytest.mark.parametrize("kind", ["CIFAR10", "CIFAR100", "MNIST", "FashionMNIST", "SVHN"])
def test_each_kind_of_dataset_in_subsets(kind):
    arrays = random_split(50, (1 if "MNIST" in kind else 3, 9, 7))

    def script(cls):
        dataset = stock_dataset(*arrays, FIXED, lambda label: (label, label / 2), kind)
        part, _ = data.random_split(dataset, [40, 10])
        return two_passes(cls(data.Subset(part, torch.arange(30, 2, -1)), 8, True))

    agree(script)


V2 = v2.Compose([v2.ToImage(), v2.CenterCrop(5), v2.ToDtype(torch.float32, scale=True)])
V2_HALF = v2.Compose(
    [V2, v2.Normalize([0.4, 0.5, 0.6], [0.2, 0.3, 0.4]), v2.ToDtype(torch.bfloat16)]
)
V2_RESIZING = v2.Compose([v2.CenterCrop(7), v2.ToImage(), v2.Resize(5), v2.Grayscale()])
WITH_A_LAMBDA = T.Compose([T.Resize(6), T.Lambda(lambda image: image.rotate(90)), T.ToTensor()])


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("transform", [V2, V2_HALF, V2_RESIZING, WITH_A_LAMBDA, T.PILToTensor()])
def test_transforms(transform, workers):
    agree(lambda cls: two_passes(cls(cifar(transform), 8, True, num_workers=workers)))


def test_every_kind_of_file_gives_image_folders_pixels(folder, monkeypatch):
    write_kinds(folder)
    photograph(30, 40).save(
        folder / "a/pages.tiff", save_all=True, append_images=[photograph(9, 9)]
    )
    Image.fromarray(np.arange(900, dtype=np.uint16).reshape(30, 30)).save(folder / "a/deep.png")
    monkeypatch.chdir(folder.parent)
    agree(lambda cls: two_passes(cls(datasets.ImageFolder(folder.name, CROPPED), 4, True)))
    whole = T.Compose([T.RandomHorizontalFlip(1), T.PILToTensor()])
    agree(
        lambda cls: list(
            cls(datasets.ImageFolder(folder, whole), 3, collate_fn=list, num_workers=1)
        )
    )


def test_a_cut_file_follows_pillows_switch(folder, monkeypatch):
    cut = write_kinds(folder) / "a/420.jpg"
    cut.write_bytes(cut.read_bytes()[:-200])
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    agree(lambda cls: list(cls(datasets.ImageFolder(folder, CROPPED), 4)))


def test_the_real_photographs(real_data):
    def script(cls):
        photos = datasets.ImageFolder(real_data / "photos", CROPPED)
        return list(cls(data.Subset(photos, range(0, len(photos), 12)), 16))

    agree(script)


def test_a_batch_past_the_services_limit():
    large = T.Compose([T.Resize(1000), T.PILToTensor()])
    (images, labels), (expected, _) = (
        next(iter(cls(cifar(large, count), 100)))
        for cls, count in ((batchwell.DataLoader, 100), (data.DataLoader, 100))
    )
    assert torch.equal(images, expected) and labels.tolist() == list(range(100))


def augmented(seed=0, passes=1, **options):
    torch.manual_seed(seed)
    loader = batchwell.DataLoader(options.pop("dataset", None) or cifar(RANDOM), 8, **options)
    return [torch.cat([images for images, _ in loader]) for _ in range(passes)]


def differ(one, other):
    return (one != other).flatten(1).any(1).float().mean() > 0.8


@pytest.mark.parametrize("options", [{}, {"num_workers": 1, "persistent_workers": True}])
def test_epochs_and_seeds_get_other_draws_and_one_seed_repeats_them(options):
    first, second = augmented(passes=2, **options)
    assert differ(first, second) and differ(first, *augmented(1, **options))
    assert_equal(augmented(passes=2, **options), [first, second])


def test_copies_of_a_sample_get_other_draws_within_a_rank_and_across_ranks():
    (copies,) = augmented(sampler=[4] * 2000)
    assert len(copies.unique(dim=0)) == 5 * 5 * 2
    samplers = (RepeatAugSampler(range(101), 3, rank, selected_round=0) for rank in range(2))
    assert differ(*(augmented(sampler=each)[0] for each in samplers))


def test_random_code_of_the_users_leaves_the_order_as_with_workers_and_follows_the_seed():
    def noisy(items):
        images, labels = data.default_collate(items)
        return images + torch.rand(1) + np.random.rand() + random.random(), labels

    def run(cls, workers):
        torch.manual_seed(1)
        dataset = cifar(T.Compose([RANDOM, lambda image: image * torch.rand(1)]))
        loader = cls(dataset, 8, True, collate_fn=noisy, num_workers=workers)
        return [*loader, *loader]

    ours, theirs = run(batchwell.DataLoader, 0), run(data.DataLoader, 1)
    assert_equal([labels for _, labels in ours], [labels for _, labels in theirs])
    assert_equal(run(batchwell.DataLoader, 2), ours)
    assert len({images.min().item() for images, _ in ours}) == len(ours)


def test_the_bytes_do_not_depend_on_workers_or_on_a_collate_fn():
    (expected,) = augmented(shuffle=True)
    for workers, collate in itertools.product((0, 2), (None, partial(data.default_collate))):
        assert_equal(*augmented(shuffle=True, num_workers=workers, collate_fn=collate), expected)


def test_it_has_torchs_arguments_and_its_dataset_is_the_users():
    assert inspect.signature(batchwell.DataLoader.__init__) == inspect.signature(
        data.DataLoader.__init__
    )
    loader = batchwell.DataLoader(dataset=(own := cifar()), batch_size=8)
    assert isinstance(loader, data.DataLoader) and isinstance(loader.dataset, datasets.CIFAR10)
    loader.dataset.note = "mine"
    assert (own.note, loader.dataset, len(loader.dataset)) == ("mine", own, 101)
    assert loader.dataset.targets is own.targets
    assert_equal(loader.dataset[3], own[3])
    torch.save(loader.dataset, file := io.BytesIO())
    assert b"batchwell" not in file.getvalue()
    copy.copy(loader.dataset).transform = None
    assert_equal(list(copy.deepcopy(loader)), list(data.DataLoader(own, 8)))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_that_a_framework_rebuilds(workers):
    agree(
        lambda cls: two_passes(data.DataLoader(cls(cifar()).dataset, 8, True, num_workers=workers))
    )
    rebuilt = data.DataLoader(batchwell.DataLoader(cifar(RANDOM)).dataset, 101, num_workers=workers)
    assert differ(*(images for images, _ in [*rebuilt, *rebuilt]))


@pytest.mark.parametrize(
    "options",
    [{}, {"indices": [5, 2, 9, 9, 20], "one_hot": True}, {"holdout": 6, "split": "holdout"}],
)
def test_a_dataset_of_batchwells(client, options):
    def script(cls):
        dataset = client.dataset("tiny", transform=[FIXED, T.ToTensor()], **options)
        return two_passes(cls(data.Subset(dataset, [4, 0, 1, 3, 3]), 2, True))

    agree(script)
    assert type(client.dataset("tiny").dataloader()) is batchwell.DataLoader


class Noise:
    def __init__(self):
        self.generator = np.random.default_rng(0)

    def __call__(self, image):
        return image + self.generator.random()


def test_a_steps_own_generator_does_not_repeat_itself_in_new_workers():
    options = {"num_workers": 1, "persistent_workers": True}
    dataset = cifar(T.Compose([T.ToTensor(), Noise()]))
    first, second = augmented(dataset=dataset, passes=2, **options)
    assert differ(first, second)
    assert_equal(*augmented(dataset=dataset), first)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_script_may_catch_an_error_and_go_on(workers):
    def script(cls):
        dataset = cifar(target_transform=lambda label: 100 // (label - 20))
        batches, seen = iter(cls(dataset, 8, num_workers=workers)), []
        for _ in range(len(batches)):
            with contextlib.suppress(ZeroDivisionError):
                seen.append(next(batches))
        return seen

    assert len(agree(script)) == 12


def test_with_workers_a_pass_does_not_see_edits_that_are_made_during_it():
    def script(cls):
        subset, seen = data.Subset(cifar(), list(range(100))), []
        for batch in cls(subset, 2, num_workers=1):
            subset.dataset.targets[:] = [-1] * 101
            subset.indices.reverse()
            seen.append(batch)
        return seen

    agree(script)


def test_without_workers_an_endless_pass_comes_to_see_them():
    batches = iter(batchwell.DataLoader(own := cifar(), 2, sampler=itertools.cycle(range(9))))
    next(batches)
    own.transform = T.ToTensor()
    assert next(itertools.islice(batches, 200, None))[0].shape == (2, 3, 8, 8)
