"""Masks as pictures."""

from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._generated.arrays import as_array
from batchwell.errors import InvalidInput


def colours(ids: NDArray) -> NDArray:
    """Return (..., 3) of Pascal VOC's palette, which deals an id's bits out to the channels."""
    rgb = np.zeros((*ids.shape, 3), np.uint8)
    for bit in range(16):
        rgb[..., bit % 3] |= ((ids >> bit & 1) << 7 - bit // 3).astype(np.uint8)
    return rgb


def coloured(masks: Any, under: NDArray | None = None) -> NDArray:
    """Return NHWC levels. Over images of such levels, the id 0 is clear and others half so."""
    ids = as_array(masks.byte() if str(getattr(masks, "dtype", "")) == "torch.bool" else masks)
    ids = ids[:, 0] if ids.ndim == 4 and ids.shape[1] == 1 else ids
    if ids.ndim != 3 or ids.dtype.kind == "f":
        raise InvalidInput(
            f"masks are {ids.dtype} {ids.shape}: give (B,H,W) ids, such as logits.argmax(1)"
        )
    rgb = colours(ids.astype(np.int64))
    if under is None:
        return rgb
    if under.shape[:3] != ids.shape:
        raise InvalidInput(
            f"masks are {ids.shape}, and the images {under.shape[:3]}: give one size"
        )
    return np.where(ids[..., None] == 0, under, rgb // 2 + under // 2)
