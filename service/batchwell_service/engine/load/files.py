"""Decodes a column's kept files. If all their levels fit in the cache, each is decoded once."""

import zlib
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import DatasetUnavailable, InvalidInput
from batchwell_service.decoders.jpeg.window import decode_window
from batchwell_service.decoders.kept import (
    WITH_PILLOW,
    WORKING_BYTES,
    decode_jpeg_down_to,
    decoder_fault,
)
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.kernels.images import Images, copy_in, copy_out, place_pixels
from batchwell_service.engine.ops.scratch import buffers
from batchwell_service.engine.scheduler import take_turns
from batchwell_service.store.columns.packed import (
    DECODER,
    HEIGHT,
    LENGTH,
    WIDTH,
    Decoder,
    PackedColumn,
)
from batchwell_service.store.stored_array import read_only

_WORKING_BYTES = np.array([WORKING_BYTES[each] for each in Decoder])
_ROW_BYTES, _COLUMN_BYTES = 480, 224  # a window's rim of whole blocks, which is most of a thin one


class _DecodedColumn(NamedTuple):
    """Room for all of a column's levels, filled as its samples are first asked for."""

    levels: NDArray
    starts: NDArray
    stamps: NDArray  # what each sample's was when it was decoded, or 0


class FileReader:
    """Checks each file against its CRC as it reads it, so damage is never served."""

    def __init__(self, column: PackedColumn, cache: ByteCache) -> None:
        if fault := decoder_fault():
            raise DatasetUnavailable(f"kept files cannot be served, since {fault}")
        self._column, self._key, self._cache = column, ("decoded", column.key), cache

    def load(self, images: Images, indices: NDArray, windows: NDArray) -> None:
        column = self._column
        cached = self._cache.get_if_room(
            self._key, column.level_count + 16 * len(column.index), self._make_room
        )
        done = np.zeros(len(indices), bool)
        if cached:
            done = cached.stamps[indices] == (stamps := column.stamps(indices))
        (hits,), (misses,) = done.nonzero(), (~done).nonzero()
        for row in misses.tolist():
            take_turns()
            self._decode(int(indices[row]), images, row, None if cached else windows[row])
        if cached:  # two threads may decode the same sample, but they write the same bytes
            levels, starts = cached.levels, cached.starts[indices]
            copy_in(images.only(hits, images.shapes), read_only(levels), starts[hits])
            copy_out(images.only(misses, images.shapes), levels, starts[misses])
            cached.stamps[indices] = stamps

    def loading_bytes(self, indices: NDArray) -> NDArray:
        lengths, heights, widths, decoders = self._column.index[indices, LENGTH : DECODER + 1].T
        working = heights * widths * _WORKING_BYTES[decoders]
        rims = (_ROW_BYTES * heights + _COLUMN_BYTES * widths) * (decoders == Decoder.JPEG)
        total: NDArray = 3 * lengths + np.maximum(working, rims)
        return total

    def _make_room(self) -> _DecodedColumn:
        column = self._column
        sizes = column.channels * column.index[:, HEIGHT] * column.index[:, WIDTH]
        levels = np.empty(column.level_count, np.uint8)
        return _DecodedColumn(levels, np.cumsum(sizes) - sizes, np.zeros_like(sizes))

    def _decode(self, index: int, images: Images, row: int, window: NDArray | None) -> None:
        column, channels = self._column, self._column.channels
        _, _, height, width, decoder, _, levels_crc = column.index[index].tolist()
        window = np.array((0, height, 0, width)) if window is None else window
        data, image = column.read_file(index), images.slot(row, channels * height * width)
        image, entries = image.reshape(channels, height, width), column.read_entry_points(index)
        if entries is not None and decode_window(
            read_only(data), read_only(entries), window, image
        ):
            return
        bottom = int(window[1])
        try:
            if decoder in WITH_PILLOW:
                pixels = WITH_PILLOW[decoder](data.tobytes(), channels)
            else:
                pixels = decode_jpeg_down_to(bottom, data, channels, buffers.take(image.size))
        except (ValueError, InvalidInput) as error:
            raise column.damage(index, f"{error!s:.200}") from None
        # Only JPEG is probed at start-up, and another release of Pillow may read others otherwise.
        changed = decoder in WITH_PILLOW and zlib.crc32(pixels.data) != levels_crc
        if changed or pixels.shape[1:] != (width, channels) or not bottom <= len(pixels) <= height:
            raise column.damage(index, "it no longer decodes to the levels that were imported")
        place_pixels(read_only(pixels), image, window)
