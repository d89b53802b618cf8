"""batchwell's loader of DINO's views, with its defaults. It counts photographs, not views."""

from collections.abc import Iterator

import batchwell
from batchwell.transforms import PillowBlur
from benchmarks.contenders import Work, dino

SETTINGS = ["defaults"]


def epochs(work: Work, _setting: str) -> Iterator[int]:
    views = dino.transforms(PillowBlur(dino.RADII))
    client = batchwell.Client(work.url)
    # Endless, as the peers are.
    loader = client.loader(work.dataset, transform=views, batch_size=work.batch_size, endless=True)
    for _, labels in loader:
        yield len(labels)
