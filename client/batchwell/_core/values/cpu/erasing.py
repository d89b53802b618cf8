"""The CPU's kernels that write one box of (top, left, height, width) into each image of a batch.

The boxes may be a server's, so none is trusted to lie inside its image.
"""

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.keys import EpochKey
from batchwell._core.values.cpu import philox
from batchwell._core.values.cpu.jit import kernel
from batchwell._core.values.cpu.vectors import copy


@kernel
def write_constant(values: NDArray, boxes: NDArray, fill: NDArray) -> None:
    """It works on bytes, to serve every dtype: `values` is (N, C, H, W times an item's size)."""
    _, channels, rows, row_bytes = values.shape
    item_bytes = fill.shape[1]
    row = np.empty(row_bytes, np.uint8)
    for channel in range(channels):
        for at in range(row_bytes):
            row[at] = fill[channel, at % item_bytes]
        for sample in range(len(values)):
            top, left, height, width = boxes[sample, :4]
            for y in range(max(top, 0), min(top + height, rows)):
                copy(
                    row, values[sample, channel, y, left * item_bytes : (left + width) * item_bytes]
                )


@kernel
def write_noise(values: NDArray, boxes: NDArray, normals: NDArray, per_pixel: bool) -> None:
    """Each box is followed by the two words of its key. `values` and `normals` are bits."""
    _, channels, rows, columns = values.shape
    for sample in range(len(values)):
        top, left, height, width, key_low, key_high = boxes[sample]
        top, left = max(top, 0), max(left, 0)
        height, width = min(height, rows - top), min(width, columns - left)
        if height <= 0 or width <= 0:
            continue
        blocks = (channels * (height * width if per_pixel else 1) + 7) // 8
        word_pairs = np.empty(2 * blocks, np.uint64)
        philox.fill_blocks(EpochKey(key_low, key_high, 0, 0), 0, 0, blocks, word_pairs)
        halves = word_pairs.view(np.uint16)
        for channel in range(channels):
            for y in range(height):
                row = values[sample, channel, top + y, left : left + width]
                if per_pixel:
                    chosen = halves[(channel * height + y) * width :]
                    for x in range(width):
                        row[x] = normals[chosen[x]]
                else:
                    row[:] = normals[halves[channel]]
