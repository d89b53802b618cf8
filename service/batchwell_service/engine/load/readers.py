"""Readers put a column's images into scratch memory. These read pixels."""

import os
from typing import Protocol

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.kernels.images import Images, copy_in
from batchwell_service.engine.kernels.reading import read_windows
from batchwell_service.store.columns.fixed import FixedColumn
from batchwell_service.store.columns.packed import PackedColumn


class Reader(Protocol):
    """Reads one column. Many threads may use it at once."""

    def load(self, images: Images, indices: NDArray, windows: NDArray) -> None:
        """Fill the images, which have the shapes of these stored samples.

        Pixels outside each one's (top, bottom, left, right) in `windows` may be left as they are.
        """

    def loading_bytes(self, indices: NDArray) -> NDArray:
        """Return the memory that loading each of these takes, besides its image."""
        return np.zeros(len(indices), np.int64)


class ArrayReader(Reader):
    """Copies images from a column's array."""

    def __init__(self, column: FixedColumn) -> None:
        self._levels = column.values.reshape(-1)
        self._image_bytes = column.row_bytes

    def load(self, images: Images, indices: NDArray, windows: NDArray) -> None:
        copy_in(images, self._levels, indices * self._image_bytes)


class PixelReader(Reader):
    """Reads images of mixed shapes from their file, straight into their slots."""

    def __init__(self, column: PackedColumn) -> None:
        self._column = column

    def load(self, images: Images, indices: NDArray, windows: NDArray) -> None:
        done = 0
        if hasattr(os, "preadv"):  # Windows lacks it
            places = self._column.places(indices)
            done = read_windows(images, *places, np.ascontiguousarray(windows))
        for row in range(done, len(indices)):  # which names the cause of a failure
            self._column.read(int(indices[row]), images.slot(row, int(images.shapes[row].prod())))


class GreyAsColour(Reader):
    """Gives grey images three equal channels, as `convert("RGB")` does."""

    def __init__(self, grey: Reader) -> None:
        self._grey = grey

    def load(self, images: Images, indices: NDArray, windows: NDArray) -> None:
        shapes = images.shapes // (3, 1, 1)
        self._grey.load(images._replace(shapes=shapes, new_shapes=shapes), indices, windows)
        for row, (_, height, width) in enumerate(shapes.tolist()):
            planes = images.slot(row, 3 * height * width).reshape(3, -1)
            planes[1:] = planes[0]

    def loading_bytes(self, indices: NDArray) -> NDArray:
        return self._grey.loading_bytes(indices)
