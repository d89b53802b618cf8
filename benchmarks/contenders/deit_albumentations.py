"""torch's DataLoader over OpenCV's decoder and Albumentations' nearest steps to DeiT's."""

import os
import sys
from collections.abc import Iterator
from typing import Any

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for its latest version

import albumentations as a
import cv2
import torch
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, RandomSampler
from torchvision.datasets import ImageFolder

from benchmarks.contenders import CROP, IMAGENET_MEAN, IMAGENET_STD, Work, dataloader

SETTINGS = dataloader.SETTINGS


def _layer() -> Any:
    """One of timm's fifteen primitives at magnitude 9, half of the time."""
    still = {"x": (0, 0), "y": (0, 0)}
    warps = [
        {"rotate": (-27, 27)},
        *({"shear": {**still, axis: (-15, 15)}} for axis in "xy"),
        *({"translate_percent": {**still, axis: (-0.4, 0.4)}} for axis in "xy"),
    ]
    primitives = [
        *(a.Affine(**each, interpolation=cv2.INTER_CUBIC, fill=115, p=1) for each in warps),
        a.AutoContrast(p=1),
        a.Equalize(p=1),
        a.InvertImg(p=1),
        a.Posterize(1, p=1),
        a.Solarize((0.1, 0.1), p=1),
        a.Solarize((0.5, 0.5), p=1),  # for SolarizeAdd, which is a table too
        a.ColorJitter(0, 0, 0.8, 0, p=1),
        a.RandomBrightnessContrast(0, 0.8, p=1),
        a.RandomBrightnessContrast(0.8, 0, p=1),
        a.Sharpen(p=1),
    ]
    return a.OneOf(primitives, p=0.5)


def epochs(work: Work, setting: str) -> Iterator[int]:
    torch.set_num_threads(1)
    cv2.setNumThreads(0)  # as its documentation advises for workers
    crop = a.RandomResizedCrop((CROP, CROP), interpolation=cv2.INTER_CUBIC)
    values = a.Normalize(IMAGENET_MEAN, IMAGENET_STD), a.Erasing(fill="random", p=0.25)
    steps = a.Compose([crop, a.HorizontalFlip(), _layer(), _layer(), *values, ToTensorV2()])
    dataset = ImageFolder(
        work.photos,
        lambda levels: steps(image=levels)["image"],
        loader=lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB),
    )
    order, workers = RandomSampler(dataset, num_samples=sys.maxsize), int(setting.split()[0])
    for images, _ in DataLoader(dataset, work.batch_size, sampler=order, num_workers=workers):
        yield len(images)
