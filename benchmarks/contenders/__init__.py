"""One module for each way to feed a trainer. All of them do the same work.

A module has `SETTINGS`, the configurations worth trying, and `epochs(work, setting)`, an endless
generator that makes shuffled float32 NCHW batches with labels, and yields the size of each.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)
LOGIT = 0.05
CORES = len(os.sched_getaffinity(0))


@dataclass(frozen=True)
class Work:
    recipe: str
    batch_size: int
    url: str
    home: str
    dataset: str = "cifar10"
    size: int | None = None
    framework: str = "torch"

    def arrays(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return the train split in memory: uint8 NHWC images, and labels."""
        (folder,) = Path(self.home).glob(f"datasets/{self.dataset}/version-*")
        images, labels = (np.load(folder / f"train-{kind}.npy") for kind in ("images", "labels"))
        return np.ascontiguousarray(images.transpose(0, 2, 3, 1)), labels
