"""Where a batch has its channels. Everything is made as C,H,W, and the channels move last."""

from typing import Literal

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.buffers import buffers

Axes = Literal["NCHW", "NHWC"]


def channels_last(images: NDArray) -> NDArray:
    """Return (...,C,H,W) images as contiguous (...,H,W,C) ones."""
    moved = np.moveaxis(images, -3, -1)
    if moved.flags.c_contiguous:
        return moved
    out = buffers.take(images.nbytes).view(images.dtype).reshape(moved.shape)
    for channel in range(moved.shape[-1]):  # in one copy, numpy's inner loop would be 3 long
        out[..., channel] = moved[..., channel]
    return out
