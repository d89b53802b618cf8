"""One module for each way to feed a trainer. All of them do the same work.

A module has `SETTINGS`, the configurations worth trying, and `epochs(work, setting)`, an endless
generator that makes shuffled float32 NCHW batches with labels, and yields the size of each.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LIKE_CIFAR10 = "like-cifar10"  # it may be noise, which import refuses under the real name
CROP = 224
LOGIT = 0.05
PRESETS, TRANSFORMS = ("crown-ibp", "realnvp"), ("TrivialAugment", "SimCLR")
DEIT = "DeiT"  # timm's transform, on photographs
OPAQUE = "lambda: "  # before a transform's name, it hides all the steps from the service
CORES = len(os.sched_getaffinity(0))


def torchvision_transform(name: str) -> Any:
    """Return one of the transforms that race, as its users write it."""
    from torchvision import transforms as t

    if name == DEIT:
        from timm.data import transforms_factory

        policy, erasing = "rand-m9-mstd0.5-inc1", {"re_prob": 0.25, "re_mode": "pixel"}
        return transforms_factory.create_transform(
            CROP, is_training=True, auto_augment=policy, interpolation="bicubic", **erasing
        )
    values = [t.ToTensor(), t.Normalize(MEAN, STD)]
    crop, flip = t.RandomCrop(32, 4, padding_mode="reflect"), t.RandomHorizontalFlip()
    jitter = t.RandomApply([t.ColorJitter(0.4, 0.4, 0.4, 0.1)], p=0.8)
    if name.startswith(OPAQUE):
        known = torchvision_transform(name.removeprefix(OPAQUE))
        return lambda image: known(image)
    imagenet_values = [t.ToTensor(), t.Normalize(IMAGENET_MEAN, IMAGENET_STD)]
    steps = {
        "TrivialAugment": [crop, flip, t.TrivialAugmentWide(), *values, t.RandomErasing()],
        "SimCLR": [t.RandomResizedCrop(32), flip, jitter, t.RandomGrayscale(0.2), *values],
        "crown-ibp": [t.RandomCrop(32, 4), flip, *values],
        "realnvp": [flip, t.ToTensor()],
        "imagenet": [t.RandomResizedCrop(CROP), flip, *imagenet_values],
    }
    return t.Compose(steps[name])


@dataclass(frozen=True)
class Work:
    """What a contender is to make, and where it finds the data."""

    recipe: str  # a preset, one of TRANSFORMS, or DEIT
    batch_size: int
    url: str
    home: str
    dataset: str = LIKE_CIFAR10
    size: int | None = None
    framework: str = "torch"
    choosing: str | None = None  # one of `remote.CHOICES`
    photos: str | None = None  # a folder of JPEG files for each class
    workers: int | None = None  # if set, no other number is tried
    side: int | None = None  # if set, they are decoded and resized to it beforehand

    LATENT_SHAPE: ClassVar = 8, 32, 32

    def latents(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return float16 latents, mapped from the stored file, and their labels."""
        (folder,) = Path(self.home).glob(f"datasets/{self.dataset}/version-*")
        z = np.asarray(np.load(folder / "train@z.npy", mmap_mode="c"))
        return z, np.load(folder / "train-labels.npy")

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the train split in memory: uint8 NHWC images, and labels."""
        (folder,) = Path(self.home).glob(f"datasets/{self.dataset}/version-*")
        images, labels = (np.load(folder / f"train-{kind}.npy") for kind in ("images", "labels"))
        return np.ascontiguousarray(images.transpose(0, 2, 3, 1)), labels
