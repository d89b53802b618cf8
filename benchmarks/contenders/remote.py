"""batchwell's loader, with its defaults."""

import itertools
from collections.abc import Iterator

import batchwell
from benchmarks.contenders import Work

SETTINGS = ["defaults"]


def epochs(work: Work, _setting: str) -> Iterator[int]:
    loader = batchwell.Client(work.url).loader(
        work.dataset,
        recipe=work.recipe,
        batch_size=work.batch_size,
        size=work.size,
        framework=work.framework,
    )
    for images, _ in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield len(images)
