"""A column of images' hashes and statistics, gathered while its pixels stream past."""

import hashlib
import math
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.descriptions import Stats
from batchwell._core.schema import Image

_BLOCK_BYTES = 1 << 18  # small enough that the squares stay in the CPU's cache
_BLOCK_PIXELS = 1 << 16  # the squares of so many levels fit in 32 bits


class ImageSummary:
    """Running hashes and sums. They do not depend on how it is cut into chunks."""

    def __init__(self, image_shape: tuple[int, int, int]) -> None:
        self.channels = image_shape[0]
        self.shape: tuple[int, int, int] | None = image_shape  # None once shapes differ
        self.count = self._pixels = 0
        self._pixel_hash = hashlib.sha256()
        self._shape_hash = hashlib.sha256()
        self._sum = np.zeros(image_shape[0], np.int64)
        self._sum_of_squares = np.zeros(image_shape[0], np.int64)
        self._sum_of_image_stds = np.zeros(image_shape[0])

    def add(self, images: NDArray) -> None:
        """Take contiguous uint8 NCHW images."""
        self.count += len(images)
        self._pixel_hash.update(images.data)
        channels, height, width = images.shape[1:]
        self._shape_hash.update(np.array((height, width), "<i8").tobytes() * len(images))
        if images.shape[1:] != self.shape:
            self.shape = None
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

    def entry_fields(self) -> dict[str, Any]:
        return {
            "holds": Image(channels=self.channels, shape=self.shape),
            "hash": self._pixel_hash.hexdigest(),
            "sides_hash": None if self.shape else self._shape_hash.hexdigest(),
            "stats": self.stats(),
        }


def _moments(planes: NDArray) -> tuple[NDArray, NDArray]:
    """Return the sums of (N,C,pixels) levels and of their squares, each as (N,C)."""
    sums, squares = np.zeros((2, *planes.shape[:2]), np.int64)
    for start in range(0, planes.shape[2], _BLOCK_PIXELS):
        block = planes[..., start : start + _BLOCK_PIXELS].astype(np.uint32)
        sums += np.einsum("ncp->nc", block)
        squares += np.einsum("ncp,ncp->nc", block, block)
    return sums, squares
