"""torch's DataLoader over one mapped file of latents, an item at a time."""

from collections.abc import Iterator
from functools import partial

import torch
from torch.utils.data import DataLoader, Dataset

from benchmarks.contenders import Work
from benchmarks.contenders.dataloader import SETTINGS, endless_batches

__all__ = ["SETTINGS", "epochs"]


class Mapped(Dataset):
    def __init__(self, work: Work) -> None:
        z, labels = work.latents()
        self._z, self._labels = torch.from_numpy(z), labels.tolist()

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return self._z[index], self._labels[index]


def epochs(work: Work, setting: str) -> Iterator[int]:
    for z, _ in endless_batches(partial(DataLoader, Mapped(work)), work, setting):
        yield len(z)
