"""Finds samples' levels at the recipe's size: in the memory map, or in a cache of resized ones."""

import math
from collections.abc import Hashable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.kernels.images import Shape, copy_out
from batchwell_service.engine.load.readers import ArrayReader
from batchwell_service.engine.ops.pipeline import NO_KEY, pipeline_for
from batchwell_service.engine.ops.scratch import SampleBytes, apply_calls, buffers, scratch_bytes
from batchwell_service.engine.ops.shapes import Shapes
from batchwell_service.store.columns.fixed import FixedColumn
from batchwell_service.store.stored_array import read_only


class Levels(NamedTuple):
    """Some samples' uint8 images, as `images[rows]`. Nothing is copied to gather them."""

    # NCHW and read-only, since numba would compile each kernel again for a writable array.
    images: NDArray
    rows: NDArray
    split_key: Hashable = None  # names `images` if it is a whole stored split, which a GPU may keep

    def part(self, which: slice) -> "Levels":
        return Levels(self.images, self.rows[which], self.split_key)


def load_levels(
    column: FixedColumn,
    indices: NDArray,
    shape: Shape,
    cache: ByteCache,
) -> Levels:
    """Return these stored samples, resized to `shape`."""
    stored = column.values
    if shape == stored.shape[1:]:
        return Levels(stored, indices, column.key)

    # A cached split is filled as its samples are first asked for, so no request waits for all of
    # it. Two threads may resize the same sample, but they write the same bytes.
    cached = cache.get_if_room(
        ("resized", column.key, shape),
        len(stored) * (math.prod(shape) + 1),
        lambda: (np.empty((len(stored), *shape), np.uint8), np.zeros(len(stored), bool)),
    )
    if cached:
        (resized, done), rows = cached, indices
        if len(missing := indices[~done[indices]]):
            _resize(column, missing, resized, missing)
            done[missing] = True
    else:
        resized = buffers.take(len(indices) * math.prod(shape)).reshape(-1, *shape)
        rows = np.arange(len(indices))
        _resize(column, indices, resized, rows)
    return Levels(read_only(resized), rows)


@lru_cache(maxsize=256)
def resizing_bytes(samples: int, stored_shape: Shape, shape: Shape) -> int:
    """Return the most memory that `load_levels` takes, which it does if the cache has no room."""
    if shape == stored_shape:
        return 0
    pipeline = pipeline_for(f"Resize({shape[1:]})")
    _, made_bytes, kernel_bytes = pipeline.trace(Shapes(stored_shape))
    each_bytes = SampleBytes(math.prod(stored_shape), made_bytes, kernel_bytes).total
    return samples * (math.prod(shape) + pipeline.draw_bytes) + scratch_bytes(samples, each_bytes)


def _resize(column: FixedColumn, indices: NDArray, out: NDArray, rows: NDArray) -> None:
    shapes, reader = column.shapes(indices), ArrayReader(column)
    draws = pipeline_for(f"Resize({out.shape[2:]})").draw(NO_KEY, indices, shapes)
    apply_calls(
        draws,
        shapes,
        lambda images, part: reader.load(images, indices[part], draws.windows[part]),
        lambda images, part: copy_out(images, out.reshape(-1), rows[part] * out[0].size),
    )


def resized_shape(shape: tuple[int, int, int], size: int | None) -> tuple[int, int, int]:
    channels, height, width = shape
    if size is None:
        return shape
    if height <= width:
        return channels, size, int(size * width / height)
    return channels, int(size * height / width), size
