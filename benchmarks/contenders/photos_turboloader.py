"""TurboLoader, from a tar of the JPEG files or from its own table of pixels.

The table holds one shape, so each photograph is squeezed to a square of the work's side.
The size of its thread pool is not a setting.
"""

import itertools
import math
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import turboloader
from torchvision.datasets import ImageFolder

from benchmarks.contenders import CROP, Work

SETTINGS = [f"prefetch {count}" for count in (0, 2)]

_EPOCH_IMAGES = 5_000  # it allocates its ring of batches for each epoch, so a small tar is repeated


def _pack(work: Work, files: list[str]) -> str:
    archive, pixels = (Path(work.home, f"{work.dataset}.{kind}") for kind in ("tar", "tbl"))
    if not archive.exists():
        with tarfile.open(archive, "w", format=tarfile.USTAR_FORMAT, dereference=True) as tar:
            for index, file in enumerate(files):
                tar.add(file, f"{index:08}.jpg")
        if work.side:
            turboloader.preprocess_to_tbl(str(archive), pixels, image_size=work.side)
    return str(pixels if work.side else archive)


def batches(work: Work, setting: str) -> Iterator[tuple[Any, Any]]:
    samples = ImageFolder(work.photos).samples
    if not work.side:
        samples *= math.ceil(_EPOCH_IMAGES / len(samples))
    labels = np.array([label for _, label in samples])
    with turboloader.DataLoader(
        str(_pack(work, [file for file, _ in samples])),
        batch_size=work.batch_size,
        image_size=CROP,
        output_format="pytorch",
        transform=turboloader.ImageNetNormalize(),
        shuffle=True,
        train_aug=True,
        prefetch_batches=int(setting.split()[1]),
        pin_memory=not work.side,  # reuses its buffers; with a table, that needs CUDA
    ) as loader:
        for epoch in itertools.count():
            loader.set_epoch(epoch)
            for images, about in loader:
                yield images, labels[about["indices"]]


def epochs(work: Work, setting: str) -> Iterator[int]:
    for images, _ in batches(work, setting):
        yield len(images)
