"""What the contenders on photographs with masks share."""

import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset, RandomSampler
from torchvision import tv_tensors
from torchvision.transforms import v2

from benchmarks.contenders import IMAGENET_MEAN, IMAGENET_STD, Work

SIDE, SCALE = 256, (0.25, 1.0)


def v2_transform() -> Any:
    dtypes = {tv_tensors.Image: torch.float32, tv_tensors.Mask: torch.int64, "others": None}
    values = v2.ToDtype(dtypes, scale=True), v2.Normalize(IMAGENET_MEAN, IMAGENET_STD)
    return v2.Compose(
        [v2.ToImage(), v2.RandomResizedCrop(SIDE, SCALE), v2.RandomHorizontalFlip(), *values]
    )


class Pairs(Dataset):
    def __init__(self, work: Work, load: Callable[[Path, Path], Any]) -> None:
        masks = {path.stem: path for path in Path(work.photos).glob("masks/**/*.png")}
        self._pairs = [(path, masks[path.stem]) for path in Path(work.photos).glob("**/*.jpg")]
        self._load = load

    def __len__(self) -> int:
        return len(self._pairs)

    def __getitem__(self, index: int) -> Any:
        return self._load(*self._pairs[index])


def sizes(work: Work, setting: str, load: Callable[[Path, Path], Any]) -> Iterator[int]:
    torch.set_num_threads(1)
    order, workers = (
        RandomSampler(pairs := Pairs(work, load), num_samples=sys.maxsize),
        int(setting.split()[0]),
    )
    for images, masks in DataLoader(pairs, work.batch_size, sampler=order, num_workers=workers):
        assert (images.dtype, masks.long().shape[1:]) == (torch.float32, (SIDE, SIDE))
        yield len(images)
