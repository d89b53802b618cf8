"""batchwell's loader, with its defaults."""

import itertools
from collections.abc import Iterator

import batchwell
from benchmarks.contenders import TRANSFORMS, Work, torchvision_transform

SETTINGS = ["defaults"]


def epochs(work: Work, _setting: str) -> Iterator[int]:
    is_transform = work.recipe in TRANSFORMS
    how = (
        {"transform": torchvision_transform(work.recipe)}
        if is_transform
        else {"recipe": work.recipe}
    )
    loader = batchwell.Client(work.url).loader(
        work.dataset,
        **how,
        batch_size=work.batch_size,
        size=work.size,
        framework=work.framework,
    )
    for images, _ in itertools.chain.from_iterable(itertools.repeat(loader)):
        yield len(images)
