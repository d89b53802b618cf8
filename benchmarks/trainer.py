"""A trainer without a model, in a process of its own: `python -m benchmarks.trainer NAME WORK`.

It picks the contender's best setting and prints it. Then, for each number of seconds that it reads,
it takes batches for that long and prints images per second.
"""

import importlib
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing

from benchmarks.contenders import Work

_WARM_UP_SECONDS, _TRIAL_SECONDS = 0.5, 1.5


def rate(sizes: Iterator[int], seconds: float) -> float:
    images, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        images += next(sizes)
    return images / elapsed


def warm_rate(sizes: Iterator[int], seconds: float) -> float:
    """Leave out the start, and the batches that were prefetched while others had their turn."""
    next(sizes)
    rate(sizes, _WARM_UP_SECONDS)
    return rate(sizes, seconds)


def main() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # the peers print
    contender = importlib.import_module(f"benchmarks.contenders.{sys.argv[1]}")
    work = Work(**json.loads(sys.argv[2]))

    def trial(setting: str) -> float:
        with closing(contender.epochs(work, setting)) as sizes:
            return warm_rate(sizes, _TRIAL_SECONDS)

    settings = contender.SETTINGS if work.workers is None else [f"{work.workers} workers"]
    best = max(settings, key=trial) if len(settings) > 1 else settings[0]
    with closing(contender.epochs(work, best)) as sizes:
        next(sizes)
        print(best, file=answers)
        for line in sys.stdin:
            print(rate(sizes, float(line)), file=answers)


if __name__ == "__main__":
    main()
