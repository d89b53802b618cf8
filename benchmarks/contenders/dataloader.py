"""torch's DataLoader over torchvision's CIFAR-10 dataset and transforms."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch.utils.data import DataLoader
from torchvision import datasets

from benchmarks.contenders import CORES, Work, torchvision_transform
from benchmarks.contenders.batched_torch import dequantize_and_logit

SETTINGS = [f"{count} workers" for count in sorted({0, 1, 2, CORES // 2, CORES, CORES + 1})]


def stock_cifar10(work: Work, transform: Any) -> datasets.CIFAR10:
    dataset = datasets.CIFAR10.__new__(datasets.CIFAR10)  # its constructor wants the pickles
    dataset.data, labels = work.arrays()
    dataset.targets, dataset.target_transform = labels.tolist(), None
    dataset.transform = transform
    return dataset


def epochs(work: Work, setting: str, cls: Any = DataLoader) -> Iterator[int]:
    dataset = stock_cifar10(work, torchvision_transform(work.recipe))
    for images, _ in endless_batches(partial(cls, dataset), work, setting):
        if work.recipe == "realnvp":  # on whole batches, as its trainers do it
            images, _ = dequantize_and_logit(images * 255)
        yield len(images)


def endless_batches(make_loader: Callable[..., Any], work: Work, setting: str) -> Iterator[Any]:
    workers = int(setting.split()[0])
    torch.set_num_threads(1)
    loader = make_loader(
        batch_size=work.batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
    )
    while True:
        yield from loader
