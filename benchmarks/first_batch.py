"""A script from its start to its first batch: `python -m benchmarks.first_batch CONTENDER WORK`."""

import importlib
import json
import sys

from benchmarks.contenders import Work

if __name__ == "__main__":
    contender = importlib.import_module(f"benchmarks.contenders.{sys.argv[1]}")
    print(next(sizes := contender.epochs(Work(**json.loads(sys.argv[2])), "2 workers")), flush=True)
