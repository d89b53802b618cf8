"""Reads a stored version from end to end. It uses no map, so that a bad disk is only an error."""

import math
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.cores import usable_cores
from batchwell.errors import DatasetUnavailable, InvalidInput
from batchwell_service.decoders.kept import WITH_PILLOW, decode_jpeg, decoder_fault
from batchwell_service.store.columns.packed import KEPT, LENGTH, PackedColumn
from batchwell_service.store.folder import VersionFolder
from batchwell_service.store.manifest import ColumnEntry
from batchwell_service.system.progress import Report

_CHUNK_BYTES = 16 << 20


class Progress:
    """Counts the bytes that have been read. Pixels are read in so many passes."""

    def __init__(self, folder: VersionFolder, report: Report, image_passes: int = 1) -> None:
        self._report, self._done, self._total = report, 0, 0
        for split in folder.manifest.splits.values():
            for column in split.columns.values():
                for role, file in column.files.items():
                    passes = image_passes if column.stats and role == "values" else 1
                    if file.path.endswith(".npy") and not folder.is_held(file):
                        self._total += passes * folder.place_of(file).stat().st_size

    def add(self, nbytes: int) -> None:
        self._done += nbytes
        self._report(self._done, self._total)


def sums_of(folder: VersionFolder, progress: Progress, done: set[str]) -> Arrays:
    """Return the checksums of the files that are not done, or raise if the version has others."""
    columns = (each for split in folder.manifest.splits.values() for each in split.columns.values())
    kept = {column.files[KEPT].path for column in columns if KEPT in column.files}
    sums = {}
    for file in (each for each in folder.stored_files() if each.path not in kept):
        opened = folder.open_file("", file, mapped=False)
        if str(opened.path) not in done:
            sums[file.path] = opened.read_through(progress.add)
            done.add(str(opened.path))
    return sums


def images_of(
    folder: VersionFolder, split: str, entry: ColumnEntry, progress: Progress
) -> Iterator[NDArray]:
    """Yield a column's images as NCHW. Kept files are checked against their CRCs."""
    if "index" in entry.files:
        column = folder.open_column(split, entry, lambda _: "")
        assert isinstance(column, PackedColumn)
        yield from _packed_images(column, progress)
        return
    file = folder.open_file("values", entry.files["values"], mapped=False)
    count, *shape = entry.files["values"].shape or ()
    rows = max(1, _CHUNK_BYTES // math.prod(shape))
    for start in range(0, count, rows):
        chunk = np.empty((min(rows, count - start), *shape), np.uint8)
        file.read(start * math.prod(shape), chunk.reshape(-1))
        progress.add(chunk.nbytes)
        yield chunk


def _packed_images(column: PackedColumn, progress: Progress) -> Iterator[NDArray]:
    if column.holds_files and (fault := decoder_fault()):
        raise DatasetUnavailable(f"kept files cannot be checked, since {fault}")
    samples, cores = range(len(column.index)), usable_cores()
    with ThreadPoolExecutor(cores) as threads:
        for start in samples[:: 4 * cores]:
            some = samples[start : start + 4 * cores]
            yield from threads.map(partial(_read_image, column), some)
            progress.add(int(column.index[some, LENGTH].sum()))


def _read_image(column: PackedColumn, sample: int) -> NDArray:
    _, length, height, width, decoder, _, levels_crc = column.index[sample].tolist()
    if not column.holds_files:
        column.read(sample, pixels := np.empty(length, np.uint8))
        return pixels.reshape(1, column.channels, height, width)
    data = column.read_file(sample)
    decode = WITH_PILLOW.get(decoder, decode_jpeg)
    try:
        levels = decode(data.tobytes(), column.channels)
    except (ValueError, InvalidInput) as error:
        raise column.damage(sample, f"{error!s:.200}") from None
    if levels.shape[:2] != (height, width) or zlib.crc32(levels.data) != levels_crc:
        raise column.damage(sample, "it no longer decodes to the levels that were imported")
    return np.ascontiguousarray(levels.transpose(2, 0, 1))[None]
