"""Maps each level through a table of 256, in place. Two kernels make it from the plane itself."""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel
from batchwell_service.engine.kernels.images import Images, current, plane

LEVELS = np.arange(256, dtype=np.uint8)


@helper
def _look_up(levels: NDArray, table: NDArray) -> None:
    for at in range(len(levels)):
        levels[at] = table[levels[at]]


@kernel
def look_up(images: Images, tables: NDArray) -> None:
    """Give each sample its own table, for all of its channels."""
    for i in range(len(images.rows)):
        _look_up(current(images, i)[0], tables[i])


@kernel
def autocontrast(images: Images) -> None:
    """Pillow's autocontrast: a plane's darkest level becomes 0, and its brightest about 255."""
    table = np.empty(256, np.uint8)
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        for channel in range(shape[0]):
            levels, low, high = plane(image, shape, channel), np.uint8(255), np.uint8(0)
            for at in range(len(levels)):
                low, high = min(low, levels[at]), max(high, levels[at])
            if low < high:
                scale = 255 / (int(high) - int(low))
                for level in range(int(low), int(high) + 1):
                    table[level] = int(level * scale - low * scale)
                _look_up(levels, table)


@kernel
def equalize(images: Images) -> None:
    """Pillow's equalize: a level becomes the count of darker pixels, scaled to 0..255."""
    table, counts = np.empty(256, np.uint8), np.empty(256, np.uint32)
    for i in range(len(images.rows)):
        image, shape = current(images, i)
        for channel in range(shape[0]):
            levels, brightest = plane(image, shape, channel), 255
            counts[:] = 0
            for at in range(len(levels)):
                counts[levels[at]] += 1
            while not counts[brightest]:
                brightest -= 1
            step = (len(levels) - counts[brightest]) // 255
            if step:
                darker = step // 2
                for level in range(brightest + 1):
                    table[level] = min(int(darker / step), 255)
                    darker += counts[level]
                _look_up(levels, table)
