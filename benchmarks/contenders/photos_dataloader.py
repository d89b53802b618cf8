"""torch's DataLoader over torchvision's ImageFolder and transforms."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder

from benchmarks.contenders import Work, dataloader, torchvision_transform

SETTINGS = dataloader.SETTINGS


def batches(
    work: Work, setting: str, cls: Any = DataLoader
) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
    torch.set_num_threads(1)
    dataset = ImageFolder(work.photos, torchvision_transform(work.recipe))
    # One permutation after another, so that the workers do not run dry after each short epoch.
    order = RandomSampler(dataset, num_samples=sys.maxsize)
    workers = int(setting.split()[0])
    yield from cls(dataset, work.batch_size, sampler=order, num_workers=workers)


def epochs(work: Work, setting: str, cls: Any = DataLoader) -> Iterator[int]:
    for images, _ in batches(work, setting, cls):
        yield len(images)
