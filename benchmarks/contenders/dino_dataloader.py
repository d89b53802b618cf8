"""torch's DataLoader over an ImageFolder, with DINO's steps in torchvision and Pillow."""

import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder

from benchmarks.contenders import CORES, Work, dino

SETTINGS = [f"{count} workers" for count in (CORES, CORES + 1)]


def sizes(dataset: ImageFolder, work: Work, setting: str) -> Iterator[int]:
    torch.set_num_threads(1)
    order = RandomSampler(dataset, num_samples=sys.maxsize)
    workers = int(setting.split()[0])
    for _, labels in DataLoader(dataset, work.batch_size, sampler=order, num_workers=workers):
        yield len(labels)


def epochs(work: Work, setting: str) -> Iterator[int]:
    views = dino.transforms(dino.pillow_blur)

    def multi_crop(image: Any) -> list[Any]:
        return [view(image) for view in views]

    return sizes(ImageFolder(work.photos, multi_crop), work, setting)
