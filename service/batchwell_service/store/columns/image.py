"""Writes a column of images: as one array if it can, and else for a `PackedColumn`."""

import os
import zlib
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.store.columns.column import ColumnWriter
from batchwell_service.store.columns.packed import (
    ENTRY_ENDS,
    ENTRY_POINTS,
    INDEX_COLUMNS,
    KEPT,
    LINK_ENDS,
    LINKS,
    START,
    Decoder,
)
from batchwell_service.store.columns.summary import ImageSummary
from batchwell_service.store.manifest import ColumnEntry


class KeptFile(NamedTuple):
    """An image's own file, and how to get its levels back."""

    data: bytes
    decoder: Decoder
    levels_crc: int
    path: str | None = None  # if it is to stay there
    entry_points: bytes = b""  # at which a JPEG's decoding may begin


class ImageWriter(ColumnWriter):
    """Either all of a column's files are kept, or all are linked, or none."""

    kind = "image"

    def __init__(self, *place: Any) -> None:
        super().__init__(*place)
        self._data = self._open("values", "u1")
        self._index = self._open("index", "<i8", (INDEX_COLUMNS,))
        self._summary: ImageSummary | None = None
        self._keeps_files, self._file_bytes = False, 0

    def add(self, images: NDArray) -> None:
        """Append uint8 NCHW images."""
        images = self._admit(images, keeps_files=False)
        rows = np.tile((0, images[0].size, *images.shape[2:], Decoder.NONE, 0, 0), (len(images), 1))
        rows[:, START] = self._data.count + images[0].size * np.arange(len(images))
        self._index.append(rows)
        self._data.append(images.reshape(-1))

    def add_one(self, levels: NDArray, kept: KeptFile | None = None) -> None:
        """Append a CHW image, or in its place the file that it was decoded from."""
        if kept is None:
            return self.add(levels[None])
        self._admit(levels[None], keeps_files=True)
        decoding = kept.decoder, zlib.crc32(kept.data), kept.levels_crc
        self._index.append([(self._file_bytes, len(kept.data), *levels.shape[1:], *decoding)])
        self._file_bytes += len(kept.data)
        self._data.append(np.frombuffer(os.fsencode(kept.path or kept.data), np.uint8))
        points = self.files.get(ENTRY_POINTS) or self._open(ENTRY_POINTS, "u1")
        points.append(np.frombuffer(kept.entry_points, np.uint8))
        ends = self.files.get(ENTRY_ENDS) or self._open(ENTRY_ENDS, "<i8", (2,))
        ends.append([(points.count, zlib.crc32(kept.entry_points))])
        if kept.path:
            (self.files.get(LINK_ENDS) or self._open(LINK_ENDS, "<i8")).append([self._data.count])

    def finish(self) -> ColumnEntry:
        assert self._summary
        if self._keeps_files:
            ends = self.files.get(LINK_ENDS)
            assert not ends or ends.count == self.count
            self.files[LINKS if ends else KEPT] = self.files.pop("values")
            for role in () if self.files[ENTRY_POINTS].count else (ENTRY_POINTS, ENTRY_ENDS):
                self.files.pop(role).discard()
        elif shape := self._summary.shape:
            self._data.regroup(shape)
            self.files.pop("index").discard()
        return self._entry(**self._summary.entry_fields())

    def _admit(self, images: NDArray, keeps_files: bool) -> NDArray:
        """Check some images, sum them up, and return them in C order."""
        images, shape = np.ascontiguousarray(images), images.shape[1:]
        if images.dtype != np.uint8 or len(shape) != 3 or shape[0] not in (1, 3) or 0 in shape:
            raise InvalidInput(
                f"{self.where} has {images.dtype} images of shape {shape}: "
                "they must be uint8 with 1 or 3 channels"
            )
        if self._summary is None:
            self._summary, self._keeps_files = ImageSummary(shape), keeps_files
        assert self._keeps_files == keeps_files
        if shape[0] != self._summary.channels:
            raise InvalidInput(
                f"{self.where} has {shape[0]} channel(s) in sample {self.count}, and "
                f"{self._summary.channels} before it: convert all to RGB"
            )
        self._summary.add(images)
        self.count += len(images)
        return images
