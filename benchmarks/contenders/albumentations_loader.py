"""torch's DataLoader over the nearest thing to each transform in Albumentations."""

import os
from collections.abc import Iterator
from functools import partial
from typing import Any

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or importing it asks PyPI for its latest version

import albumentations as a
import cv2
from albumentations.pytorch import ToTensorV2
from torch.utils.data import DataLoader, Dataset

from benchmarks.contenders import MEAN, STD, Work, dataloader

SETTINGS = dataloader.SETTINGS


def _trivial_augment() -> Any:
    """It has no such policy, so this picks one of the same fourteen primitives."""
    warps = [
        *({"shear": {"x": x, "y": y}} for x, y in (((-45, 45), (0, 0)), ((0, 0), (-45, 45)))),
        *(
            {"translate_px": {"x": x, "y": y}}
            for x, y in (((-32, 32), (0, 0)), ((0, 0), (-32, 32)))
        ),
        {"rotate": (-135, 135)},
    ]
    primitives = [
        a.NoOp(),
        *(a.Affine(**each, interpolation=cv2.INTER_NEAREST, p=1) for each in warps),
        a.RandomBrightnessContrast(0.99, 0, p=1),
        a.ColorJitter(0, 0, 0.99, 0, p=1),
        a.RandomBrightnessContrast(0, 0.99, p=1),
        a.Sharpen(p=1),
        a.Posterize((2, 7), p=1),
        a.Solarize((0, 1), p=1),
        a.AutoContrast(p=1),
        a.Equalize(p=1),
    ]
    return a.OneOf(primitives, p=1)


def _steps(name: str) -> list[Any]:
    flip, normalize = a.HorizontalFlip(), a.Normalize(MEAN, STD)
    if name == "SimCLR":
        jitter = a.ColorJitter(0.4, 0.4, 0.4, 0.1, p=0.8)
        return [a.RandomResizedCrop((32, 32)), flip, jitter, a.ToGray(p=0.2), normalize]
    pad = a.Pad(4, border_mode=cv2.BORDER_REFLECT_101)
    return [pad, a.RandomCrop(32, 32), flip, _trivial_augment(), normalize, a.Erasing()]


class _Images(Dataset[Any]):
    """The train split, augmented one image at a time."""

    def __init__(self, work: Work) -> None:
        self._images, self._labels = work.arrays()
        self._transform = a.Compose([*_steps(work.recipe), ToTensorV2()])

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self._transform(image=self._images[index])["image"], int(self._labels[index])


def epochs(work: Work, setting: str) -> Iterator[int]:
    cv2.setNumThreads(0)  # as its documentation advises for workers
    for images, _ in dataloader.endless_batches(partial(DataLoader, _Images(work)), work, setting):
        yield len(images)
