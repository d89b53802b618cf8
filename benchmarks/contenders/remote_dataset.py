"""batchwell's map-style dataset in a stock DataLoader."""

from collections.abc import Iterator

import batchwell
from benchmarks.contenders import Work, dataloader

SETTINGS = dataloader.SETTINGS


def epochs(work: Work, setting: str) -> Iterator[int]:
    dataset = batchwell.Client(work.url).dataset(work.dataset, recipe=work.recipe)
    for images, _ in dataloader.endless_batches(dataset.dataloader, work, setting):
        yield len(images)
