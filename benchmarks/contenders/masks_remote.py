"""batchwell's loader on photographs with masks."""

from collections.abc import Iterator

import batchwell
from benchmarks.contenders import Work, masks

SETTINGS = ["defaults"]


def epochs(work: Work, _setting: str) -> Iterator[int]:
    options = {"transform": masks.v2_transform(), "batch_size": work.batch_size, "endless": True}
    for images, _ in batchwell.Client(work.url).loader(
        work.dataset, columns=["image", "segmentation"], **options
    ):
        yield len(images)
