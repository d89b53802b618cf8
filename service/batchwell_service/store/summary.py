"""A dataset's fingerprint and statistics, gathered while its pixels stream past."""

import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.descriptions import Stats
from batchwell_service.store.manifest import Manifest, SplitManifest

_BLOCK_BYTES = 1 << 18  # small enough that the squares stay in the CPU's cache
_BLOCK_PIXELS = 1 << 16  # the squares of so many levels fit in 32 bits


class SplitSummary:
    """A split's running hashes and sums. They do not depend on how it is cut into chunks."""

    def __init__(self, image_shape: tuple[int, int, int]) -> None:
        self.channels = image_shape[0]
        self.image_shape: tuple[int, int, int] | None = image_shape  # None once shapes differ
        self.count = self._pixels = 0
        self.max_label = -1
        self._pixel_hash = hashlib.sha256()
        self._label_hash = hashlib.sha256()
        self._shape_hash = hashlib.sha256()
        self._sum = np.zeros(image_shape[0], np.int64)
        self._sum_of_squares = np.zeros(image_shape[0], np.int64)
        self._sum_of_image_stds = np.zeros(image_shape[0])

    def add(self, images: NDArray, labels: NDArray) -> None:
        """Take contiguous uint8 NCHW images and their int64 labels."""
        self.count += len(images)
        self.max_label = int(labels.max(initial=self.max_label))
        self._pixel_hash.update(images.data)
        self._label_hash.update(labels.data)
        channels, height, width = images.shape[1:]
        self._shape_hash.update(np.array((height, width), "<i8").tobytes() * len(images))
        if images.shape[1:] != self.image_shape:
            self.image_shape = None
        area = height * width
        self._pixels += len(images) * area
        planes, rows = images.reshape(-1, channels, area), max(1, _BLOCK_BYTES // (channels * area))
        for start in range(0, len(planes), rows):
            sums, squares = _moments(planes[start : start + rows])
            self._sum += sums.sum(0)
            self._sum_of_squares += squares.sum(0)
            deviations = np.maximum(squares - sums.astype(float) ** 2 / area, 0)
            self._sum_of_image_stds += np.sqrt(deviations / max(area - 1, 1)).sum(0)

    def stats(self) -> Stats:
        n = self._pixels
        moments = list(zip(self._sum.tolist(), self._sum_of_squares.tolist(), strict=True))
        return Stats(
            mean=[total / (255 * n) for total, _ in moments],
            std=[math.sqrt(n * squares - total**2) / (255 * n) for total, squares in moments],
            image_std=(self._sum_of_image_stds / (255 * self.count)).tolist(),
        )

    def identity(self) -> str:
        shape = "x".join(map(str, (self.count, *(self.image_shape or [self.channels]))))
        hashes = [
            self._pixel_hash,
            self._label_hash,
            *([] if self.image_shape else [self._shape_hash]),
        ]
        return " ".join([shape, *(each.hexdigest() for each in hashes)])


def _moments(planes: NDArray) -> tuple[NDArray, NDArray]:
    """Return the sums of (N,C,pixels) levels and of their squares, each as (N,C)."""
    sums, squares = np.zeros((2, *planes.shape[:2]), np.int64)
    for start in range(0, planes.shape[2], _BLOCK_PIXELS):
        block = planes[..., start : start + _BLOCK_PIXELS].astype(np.uint32)
        sums += np.einsum("ncp->nc", block)
        squares += np.einsum("ncp,ncp->nc", block, block)
    return sums, squares


def file_names(split: str) -> tuple[str, str]:
    return f"{split}-images.npy", f"{split}-labels.npy"


def build_manifest(
    summaries: Mapping[str, SplitSummary], class_names: Sequence[str], provenance: dict[str, Any]
) -> Manifest:
    """Describe a dataset. Classes that have no name are named by their id."""
    lines = "".join(f"{split} {summaries[split].identity()}\n" for split in sorted(summaries))
    class_count = 1 + max(summary.max_label for summary in summaries.values())
    splits = {}
    for split in sorted(summaries, key=lambda name: (name != "train", name != "val", name)):
        images, labels = file_names(split)
        summary = summaries[split]
        splits[split] = SplitManifest(
            count=summary.count, images=images, labels=labels, stats=summary.stats()
        )
    shapes = {summary.image_shape for summary in summaries.values()}
    return Manifest(
        fingerprint=hashlib.sha256(lines.encode()).hexdigest(),
        image_shape=shapes.pop() if len(shapes) == 1 else None,
        channels=next(iter(summaries.values())).channels,
        class_names=[*class_names, *map(str, range(len(class_names), class_count))],
        splits=splits,
        provenance=provenance,
    )
