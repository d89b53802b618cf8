"""Grain over one mapped file of latents."""

from collections.abc import Iterator

import grain
import torch

from benchmarks.contenders import CORES, Work

SETTINGS = [f"{count} threads" for count in sorted({0, 1, CORES})]


class Mapped:
    def __init__(self, work: Work) -> None:
        self._z, self._labels = work.latents()

    def __len__(self) -> int:
        return len(self._labels)

    def __getitem__(self, index: int) -> tuple:
        return self._z[index], self._labels[index]


def epochs(work: Work, setting: str) -> Iterator[int]:
    threads = int(setting.split()[0])
    batches = grain.MapDataset.source(Mapped(work)).shuffle(0).repeat().batch(work.batch_size)
    for z, _ in batches.to_iter_dataset(grain.ReadOptions(threads, 4 * threads)):
        yield len(torch.from_numpy(z))
