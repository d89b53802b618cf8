"""The whole split in one tensor, and each step as one torch operation on a batch."""

from collections.abc import Iterator

import torch
from torch import Tensor

from benchmarks.contenders import CORES, LOGIT, MEAN, STD, Work

SETTINGS = [f"{count} threads" for count in sorted({1, CORES})]


class Batches:
    """Mirrors and padding are made once, so that a batch's augmentation is a single gather."""

    def __init__(self, images: Tensor, recipe: str) -> None:
        self._recipe, self._count, self._device = recipe, len(images), images.device
        both = torch.cat([images, images.flip(3)])
        if recipe == "crown-ibp":
            both = torch.nn.functional.pad(both, [4] * 4).unfold(2, 32, 1).unfold(3, 32, 1)
        self._images = both
        mean, std = (torch.tensor(each, device=self._device).view(3, 1, 1) for each in (MEAN, STD))
        self._scale, self._shift = 1 / (255 * std), -mean / std

    def make(self, indices: Tensor) -> Tensor:
        rows = indices + self._count * torch.randint_like(indices, 2)
        if self._recipe == "realnvp":
            return dequantize_and_logit(self._images[rows].float())[0]
        top, left = torch.randint(9, (2, len(rows)), device=self._device)
        return self._images[rows, :, top, left].float().mul_(self._scale).add_(self._shift)


def dequantize_and_logit(levels: Tensor) -> tuple[Tensor, Tensor]:
    """In place, for speed. The log-det lacks only its constant."""
    p = levels.add_(torch.rand_like(levels)).mul_((1 - 2 * LOGIT) / 256).add_(LOGIT)
    log_q, log_p = (1 - p).log_(), p.log_()
    log_det = -log_p.sum((1, 2, 3)) - log_q.sum((1, 2, 3))
    return log_p.sub_(log_q), log_det


def epochs(work: Work, setting: str) -> Iterator[int]:
    torch.set_num_threads(int(setting.split()[0]))
    images, labels = map(torch.from_numpy, work.arrays())
    batches = Batches(images.permute(0, 3, 1, 2).contiguous(), work.recipe)
    while True:
        for indices in torch.randperm(len(labels)).split(work.batch_size):
            yield min(len(batches.make(indices)), len(labels[indices]))
