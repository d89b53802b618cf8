"""A column whose rows lie end to end in one file: images of any shapes, as levels or kept files."""

import zlib
from collections.abc import Callable, Mapping
from enum import IntEnum

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import DatasetUnavailable
from batchwell_service.store.columns.column import Column
from batchwell_service.store.columns.text import spans
from batchwell_service.store.stored_array import ArrayFile

KEPT = "kept"  # the role of the file that holds kept files, in place of `values`
LINKS, LINK_ENDS = "links", "link_ends"  # those of the paths of files that stay where they are
# Those of the JPEG files' entry points, and of where each file's stop, with their CRC-32.
ENTRY_POINTS, ENTRY_ENDS = "entry_points", "entry_ends"
# The columns of the index. The CRC-32s, of a kept file and of its HWC levels, are 0 for pixels.
INDEX_COLUMNS = 7
START, LENGTH, HEIGHT, WIDTH, DECODER, FILE_CRC, LEVELS_CRC = range(INDEX_COLUMNS)


class Decoder(IntEnum):
    """What turns an image's stored bytes into its levels."""

    NONE, PILLOW, JPEG, PROGRESSIVE_JPEG = range(4)
    CONVERTED = 4  # Pillow's `convert` alone, as in torchvision: no EXIF, and alpha is dropped


class PackedColumn(Column):
    """Its rows are read, not mapped, so a file that is cut short is only an error."""

    row_bytes = None  # they differ
    wants_read_ahead = True

    def __init__(
        self,
        channels: int,
        split: str,
        files: Mapping[str, ArrayFile],
        name_of: Callable[[int], str],
    ) -> None:
        self.channels, self._split, self._name_of = channels, split, name_of
        self.holds_files = "values" not in files
        self._file = next(files[role] for role in ("values", KEPT, LINKS) if role in files)
        super().__init__(files, self._file)
        self.index = files["index"].load()
        nbytes = int(self.index[:, LENGTH].sum()) if LINKS in files else self._file.nbytes
        self._check_index(nbytes, files["index"].path.name)
        self._points = files.get(ENTRY_POINTS)
        self._ends_of_points = files[ENTRY_ENDS].load() if self._points else np.empty((0, 2), int)
        self.level_count = self.channels * int(self.index[:, HEIGHT] @ self.index[:, WIDTH])

    def ranges(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        starts, lengths = self.index[indices, START : LENGTH + 1].T
        return starts, starts + lengths

    def shapes(self, indices: NDArray | slice) -> NDArray:
        """Return the (N,3) shapes of these samples."""
        sides = self.index[indices, HEIGHT : WIDTH + 1]
        return np.column_stack((np.full(len(sides), self.channels), sides))

    def places(self, indices: NDArray) -> tuple[int, NDArray]:
        """Return a descriptor of its file, and where in that these samples start."""
        return self._file.descriptor, self._file.start + self.index[indices, START]

    def read(self, sample: int, out: NDArray) -> None:
        """Fill `out` with a sample's stored bytes."""
        self._file.read(int(self.index[sample, START]), out)

    def read_file(self, sample: int, out: NDArray | None = None) -> NDArray:
        """Return a kept file's bytes, once they have matched their CRC."""
        data = np.empty(self.index[sample, LENGTH], np.uint8) if out is None else out
        self.read(sample, data)
        if zlib.crc32(data.data) != self.index[sample, FILE_CRC]:
            raise self.damage(sample, "its bytes have changed")
        return data

    def read_entry_points(self, sample: int) -> NDArray | None:
        if not self._points:
            return None
        start, (stop, crc) = (
            self._ends_of_points[sample - 1, 0] if sample else 0,
            self._ends_of_points[sample],
        )
        if start == stop:
            return None
        self._points.read(int(start), data := np.empty(stop - start, np.uint8))
        if zlib.crc32(data.data) != crc:
            raise self._points.found_damage(f"the entry points of sample {sample} have changed")
        return data.view("<u8")

    def read_ahead(self, indices: NDArray) -> None:
        self._read_files_ahead(indices)
        if self._points:
            self._points.read_ahead(*spans(self._ends_of_points[:, 0], indices))

    def _read_files_ahead(self, indices: NDArray) -> None:
        super().read_ahead(indices)

    def stamps(self, indices: NDArray) -> NDArray:
        """Return a number for each sample, never 0, that changes if its bytes may have."""
        return np.ones(len(indices), np.int64)  # a change to the store opens the column anew

    def damage(self, sample: int, cause: str) -> DatasetUnavailable:
        return self._file.found_damage(f"{self.describe(sample)} is spoilt: {cause}")

    def describe(self, sample: int) -> str:
        """Return a sample's index and split, and the name of its file if that is known."""
        name = f", {name!r:.300}," if (name := self._name_of(sample)) else ""
        return f"sample {sample} of {self._file.path.parents[1].name}'s {self._split}{name}"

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
            raise ValueError(f"{file} does not describe {self._file.path.name}")
