"""The scratch memory in which operations work, as their kernels see it.

Each sample has two slots. A kernel either changes the current one in place, or reads it and writes
the other, which then becomes current. Samples that a kernel is not given are never touched, so a
choice among operations copies nothing.

An image is flat, in C, H, W order. There are `SLACK` spare bytes on both sides of every slot, so
that a kernel may read and write whole vectors past the end of a row.
"""

from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell._core.values.cpu.vectors import copy, prefetch_image

Shape = tuple[int, int, int]

SLACK = 64


class Images(NamedTuple):
    """Some of the samples in a scratch buffer. Kernels count them as i = 0, 1, 2, ..."""

    levels: NDArray  # the whole buffer
    slots: NDArray  # (N,2): where each sample's current slot starts, and its other one
    shapes: NDArray  # (N,3): each sample's current C, H and W
    rows: NDArray  # which of the N samples to work on
    new_shapes: NDArray  # (len(rows),3): their shapes once this kernel is done

    def only(self, rows: NDArray, new_shapes: NDArray) -> "Images":
        return Images(self.levels, self.slots, self.shapes, rows, new_shapes)

    def slot(self, row: int, nbytes: int) -> NDArray:
        """Return the start of a sample's current slot, for Python to fill."""
        start = self.slots[row, 0]
        return self.levels[start : start + nbytes]

    def old_shapes(self) -> NDArray:
        return self.shapes.take(self.rows, 0)

    def each(self, value: Any, dtype: type = np.float64, width: int = 0) -> NDArray:
        """Return a value for each sample, or `width` of them, in the one type that is compiled."""
        return np.full((len(self.rows), width) if width else len(self.rows), value, dtype)


@helper
def current(images: Images, i: int) -> tuple[NDArray, Shape]:
    """Return a sample's image and its shape."""
    row = images.rows[i]
    start, shapes = images.slots[row, 0], images.shapes
    shape = shapes[row, 0], shapes[row, 1], shapes[row, 2]
    return images.levels[start : start + shape[0] * shape[1] * shape[2]], shape


@helper
def replace(images: Images, i: int) -> tuple[NDArray, Shape]:
    """Make a sample's other slot its current one, and return that, to be filled."""
    row, slots = images.rows[i], images.slots
    slots[row, 0], slots[row, 1] = slots[row, 1], slots[row, 0]
    for axis in range(3):
        images.shapes[row, axis] = images.new_shapes[i, axis]
    return current(images, i)


@helper
def plane(image: NDArray, shape: Shape, channel: int) -> NDArray:
    area = shape[1] * shape[2]
    return image[channel * area : (channel + 1) * area]


@kernel
def copy_in(images: Images, stored: NDArray, starts: NDArray) -> None:
    """Fill each sample's image from its place in a flat, read-only array."""
    for i in range(len(images.rows)):
        image = current(images, i)[0]
        prefetch_image(stored, starts[min(i + 1, len(starts) - 1)], len(image))
        copy(stored[starts[i] :], image)


@kernel
def copy_out(images: Images, out: NDArray, starts: NDArray) -> None:
    """Write each sample's image to its place in a flat array."""
    for i in range(len(images.rows)):
        image = current(images, i)[0]
        copy(image, out[starts[i] : starts[i] + len(image)])


@kernel
def place_pixels(pixels: NDArray, image: NDArray, window: NDArray) -> None:
    """Fill a window of a CHW image from its HWC pixels."""
    first, count = window[2], window[3] - window[2]
    for y in range(window[0], window[1]):
        row = pixels[y].reshape(-1)[len(image) * first :]
        if len(image) == 1:
            copy(row, image[0, y, first : first + count])
            continue
        red, green, blue = image[0, y, first:], image[1, y, first:], image[2, y, first:]
        for at in range(count):
            red[at], green[at], blue[at] = row[3 * at], row[3 * at + 1], row[3 * at + 2]
