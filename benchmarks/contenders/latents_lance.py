"""Lance's `take`, with as many threads as do best."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import lance

from benchmarks.contenders import CORES, Work
from benchmarks.contenders.latents_datasets import as_table, as_tensor, shuffled

SETTINGS = [f"{count} threads" for count in sorted({1, CORES, 2 * CORES})]


def epochs(work: Work, setting: str) -> Iterator[int]:
    if not (folder := Path(work.home, "lance")).exists():
        lance.write_dataset(as_table(work), folder)
    dataset, count = lance.dataset(folder), int(setting.split()[0])
    with ThreadPoolExecutor(count) as threads:
        ahead = deque()
        for indices in shuffled(dataset.count_rows(), work):
            ahead.append(threads.submit(dataset.take, sorted(indices.tolist())))
            if len(ahead) > count:
                yield len(as_tensor(ahead.popleft().result()["z"], work))
