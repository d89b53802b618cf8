"""LitData's streaming loader over its own chunks. It shuffles chunks, and the rows within each."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import torch
from litdata import StreamingDataLoader, StreamingDataset
from litdata.streaming import Cache

from benchmarks.contenders import Work
from benchmarks.contenders.dataloader import SETTINGS, endless_batches

__all__ = ["SETTINGS", "epochs"]


def epochs(work: Work, setting: str) -> Iterator[int]:
    if not (folder := Path(work.home, "litdata")).exists():
        folder.mkdir()
        cache = Cache(str(folder), chunk_bytes="64MB")
        for index, (z, label) in enumerate(zip(*work.latents(), strict=True)):
            cache[index] = torch.from_numpy(z), int(label)
        cache.done()
        cache.merge()
    for z, _ in endless_batches(
        partial(StreamingDataLoader, StreamingDataset(str(folder))), work, setting
    ):
        yield len(z)
