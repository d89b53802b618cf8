"""batchwell's loader over columns of latents and labels, with its defaults."""

from collections.abc import Iterator

import batchwell
from benchmarks.contenders import Work

SETTINGS = ["defaults"]


def epochs(work: Work, _setting: str) -> Iterator[int]:
    client = batchwell.Client(work.url)
    loader = client.loader(work.dataset, columns=["z", "label"], batch_size=work.batch_size)
    while True:
        yield from (len(z) for z, _ in loader)
