"""`shapes`: ten kinds of figure on a graded background, drawn here so that it needs no network.

The parameters come from SHAKE-128 and the drawing uses integers only, so every machine and every
numpy draws the same pixels. Its fingerprint is pinned, and never changes.
"""

import hashlib
from collections.abc import Callable
from functools import cache

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.store.version import StoredVersion

_SIDE = 32
_COUNTS = {"train": 10_000, "test": 2_000}


def _square(x: NDArray, y: NDArray) -> NDArray:
    return np.asarray(np.maximum(abs(x), abs(y)))


# Whether the point (x, y) is inside a figure of radius r. All are symmetric from left to right,
# so that a flip keeps the class.
_FIGURES: dict[str, Callable[[NDArray, NDArray, NDArray], NDArray]] = {
    "disc": lambda x, y, r: x * x + y * y <= r * r,
    "ring": lambda x, y, r: (x * x + y * y <= r * r) & (3 * (x * x + y * y) >= r * r),
    "square": lambda x, y, r: 6 * _square(x, y) <= 5 * r,
    "frame": lambda x, y, r: (8 * _square(x, y) <= 7 * r) & (2 * _square(x, y) >= r),
    "diamond": lambda x, y, r: abs(x) + abs(y) <= r,
    "triangle": lambda x, y, r: (2 * abs(x) <= y + r) & (5 * y <= 4 * r),
    "plus": lambda x, y, r: (_square(x, y) <= r) & (4 * np.minimum(abs(x), abs(y)) <= r),
    "cross": lambda x, y, r: (6 * _square(x, y) <= 5 * r) & (3 * abs(abs(x) - abs(y)) <= r),
    "hourglass": lambda x, y, r: (abs(x) <= abs(y) + 1) & (8 * abs(y) <= 7 * r),
    "bars": lambda x, y, r: (_square(x, y) < r) & (5 * (y + r) // (2 * r) % 2 == 0),
}


@cache
def generate_shapes() -> StoredVersion:
    splits = {split: _draw_split(split, count) for split, count in _COUNTS.items()}
    return StoredVersion.in_memory(
        "shapes", splits, list(_FIGURES), {"layout": "drawn by batchwell"}
    )


def _draw_split(split: str, count: int) -> tuple[NDArray, NDArray]:
    digest = hashlib.shake_128(f"batchwell shapes {split}".encode()).digest(12 * count)
    draws = np.frombuffer(digest, np.uint8).reshape(count, 12, 1, 1).astype(np.int16)
    labels = np.arange(count, dtype=np.int64) % len(_FIGURES)
    images = np.empty((count, 3, _SIDE, _SIDE), np.uint8)
    for label, figure in enumerate(_FIGURES.values()):
        images[labels == label] = _draw(figure, draws[labels == label])
    return images, labels


def _draw(figure: Callable[[NDArray, NDArray, NDArray], NDArray], draws: NDArray) -> NDArray:
    """Coordinates are in half pixels: four points in each pixel smooth the edges."""
    points = np.arange(2 * _SIDE, dtype=np.int16)
    radius = 14 + draws[:, 0] % 11
    centre_x, centre_y = (radius + draws[:, axis] % (2 * _SIDE - 2 * radius) for axis in (1, 2))
    inside = figure(points - centre_x, points[:, None] - centre_y, radius).view(np.uint8)
    cover = inside[:, ::2] + inside[:, 1::2]
    cover = (cover[:, :, ::2] + cover[:, :, 1::2])[:, None]

    ink, top, bottom = 110 + draws[:, 3:6] % 146, draws[:, 6:9] % 90, draws[:, 9:12] % 90
    paper = top + (bottom - top) * points[:_SIDE, None] // (_SIDE - 1)
    pixels: NDArray = (ink * cover + paper * (4 - cover)) >> 2
    return pixels
