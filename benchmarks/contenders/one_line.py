"""The DataLoader's own script with `batchwell.DataLoader`, which starts a service for itself."""

import os
from collections.abc import Iterator
from pathlib import Path

import batchwell
from benchmarks.contenders import Work, dataloader, photos_dataloader

SETTINGS = ["2 workers"]


def epochs(work: Work, setting: str) -> Iterator[int]:
    os.environ |= {"BATCHWELL_HOME": str(Path(work.home, "own")), "BATCHWELL_CACHE_BYTES": "0"}
    script = photos_dataloader if work.photos else dataloader
    return script.epochs(work, setting, batchwell.DataLoader)
