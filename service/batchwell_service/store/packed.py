"""A column whose rows lie end to end in one file: images of any shapes, as levels or kept files."""

import itertools
import json
import os
import weakref
import zlib
from enum import IntEnum
from pathlib import Path

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.schema import Image
from batchwell.errors import DatasetUnavailable
from batchwell_service.store.files import advise_reading
from batchwell_service.system.shortages import raise_if_shortage

# The columns of the index. The CRC-32s, of a kept file and of its HWC levels, are 0 for pixels.
INDEX_COLUMNS = 7
START, LENGTH, HEIGHT, WIDTH, DECODER, FILE_CRC, LEVELS_CRC = range(INDEX_COLUMNS)


class Decoder(IntEnum):
    """What turns an image's stored bytes into its levels."""

    NONE, PILLOW, JPEG, PROGRESSIVE_JPEG = range(4)


class PackedColumn:
    """Its rows are read, not mapped, so a file that is cut short is only an error."""

    row_bytes = None  # they differ
    wants_read_ahead = True

    def __init__(
        self, kind: Image, split: str, images: Path, index: Path, names: Path | None
    ) -> None:
        self.kind, self.channels, self._split = kind, kind.channels, split
        self.holds_files = names is not None
        self._images_path, self._names_path = images, names
        self._dataset = images.parents[1].name
        self._descriptor = os.open(images, os.O_RDONLY | getattr(os, "O_BINARY", 0))
        weakref.finalize(self, os.close, self._descriptor)
        with images.open("rb") as file:
            np.lib.format.read_magic(file)
            (nbytes,), _, _ = np.lib.format.read_array_header_1_0(file)
            self._data_start = file.tell()
        self.index: NDArray = np.load(index)
        self._check_index(nbytes, index.name)
        self.level_count = self.channels * int(self.index[:, HEIGHT] @ self.index[:, WIDTH])

    def shapes(self, indices: NDArray | slice) -> NDArray:
        """Return the (N,3) shapes of these samples."""
        sides = self.index[indices, HEIGHT : WIDTH + 1]
        return np.column_stack((np.full(len(sides), self.channels), sides))

    def read(self, sample: int, out: NDArray, skip: int = 0) -> None:
        """Fill `out` with a sample's stored bytes, after the first `skip`."""
        start = self._data_start + int(self.index[sample, START]) + skip
        try:
            if hasattr(os, "preadv"):
                count = os.preadv(self._descriptor, [out.data], start)
            else:  # Windows
                with self._images_path.open("rb") as file:
                    file.seek(start)
                    count = file.readinto(out.data)
        except OSError as error:
            raise_if_shortage(error)
            raise self.damage(sample, f"it cannot be read: {error.strerror}") from None
        if count < len(out):
            raise self.damage(sample, "it is cut short")

    def read_file(self, sample: int) -> NDArray:
        """Return a kept file's bytes, once they have matched their CRC."""
        self.read(sample, data := np.empty(self.index[sample, LENGTH], np.uint8))
        if zlib.crc32(data.data) != self.index[sample, FILE_CRC]:
            raise self.damage(sample, "its bytes have changed")
        return data

    def read_ahead(self, indices: NDArray) -> None:
        starts, lengths = self.index[indices, START : LENGTH + 1].T
        advise_reading(self._descriptor, (self._data_start + starts).tolist(), lengths.tolist())

    def damage(self, sample: int, cause: str) -> DatasetUnavailable:
        path = self._images_path
        return DatasetUnavailable(
            f"{self.describe(sample)} is damaged in {path.parent.name}/{path.name} ({cause}): "
            f"import {self._dataset} again, with --replace"
        )

    def describe(self, sample: int) -> str:
        """Return a sample's index and split, and the name of its file if that was kept."""
        return f"sample {sample} of {self._dataset}'s {self._split}{self._source_name(sample)}"

    def _source_name(self, sample: int) -> str:
        try:
            with (self._names_path or Path(os.devnull)).open("rb") as lines:
                return f", {json.loads(next(itertools.islice(lines, sample, None)))!r:.300},"
        except (OSError, ValueError, StopIteration):
            return ""

    def _check_index(self, nbytes: int, file: str) -> None:
        """The kernels go by these shapes without bounds checks."""
        starts, lengths, heights, widths, decoders = self.index[:, : DECODER + 1].T
        holds = [
            np.array_equal(np.cumsum(lengths), np.append(starts[1:], nbytes)) and not starts[0],
            (self.index[:, LENGTH : WIDTH + 1] > 0).all()
            and max(heights.max(), widths.max()) < 2**31,
            np.isin(decoders, list(Decoder)[1:] if self.holds_files else Decoder.NONE).all(),
            self.holds_files or np.array_equal(lengths, self.channels * heights * widths),
        ]
        if not all(holds):
            raise ValueError(f"{file} does not describe {self._images_path.name}")
