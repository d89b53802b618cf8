"""torch's DataLoader over OpenCV's decoder, and Albumentations' nearest steps to DINO's."""

import os
from collections.abc import Iterator
from typing import Any

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for its latest version

import albumentations as a
import cv2
from albumentations.pytorch import ToTensorV2
from torchvision.datasets import ImageFolder

from benchmarks.contenders import IMAGENET_MEAN, IMAGENET_STD, Work, dino, dino_dataloader

SETTINGS = dino_dataloader.SETTINGS


def _view(crop: dino.Crop) -> Any:
    return a.Compose(
        [
            a.RandomResizedCrop((crop.side, crop.side), crop.scale, interpolation=cv2.INTER_CUBIC),
            a.HorizontalFlip(),
            a.ColorJitter(*dino.JITTER, p=dino.JITTER_CHANCE),
            a.ToGray(p=dino.GREY_CHANCE),
            a.GaussianBlur(0, dino.RADII, p=crop.blur),
            *([a.Solarize(p=crop.solarize)] if crop.solarize else []),
            a.Normalize(IMAGENET_MEAN, IMAGENET_STD),
            ToTensorV2(),
        ]
    )


def epochs(work: Work, setting: str) -> Iterator[int]:
    cv2.setNumThreads(0)  # as its documentation advises for workers
    views = list(map(_view, dino.CROPS))
    dataset = ImageFolder(
        work.photos,
        lambda image: [view(image=image)["image"] for view in views],
        loader=lambda path: cv2.imread(path, cv2.IMREAD_COLOR_RGB),
    )
    return dino_dataloader.sizes(dataset, work, setting)
