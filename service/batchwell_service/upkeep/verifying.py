"""Checks a stored version against its fingerprint. It reads the files, and uses no map."""

import math
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.schema import IMAGE
from batchwell.errors import DatasetUnavailable, InvalidInput
from batchwell_service.decoders.kept import decode_jpeg, decode_with_pillow, decoder_fault
from batchwell_service.store.packed import LENGTH, Decoder, PackedColumn
from batchwell_service.store.store import Store
from batchwell_service.store.summary import SplitSummary, build_manifest
from batchwell_service.store.version import Column, StoredVersion
from batchwell_service.system.cores import usable_cores
from batchwell_service.system.progress import Report

_CHUNK_BYTES = 16 << 20


def verify_versions(store: Store, name: str, report: Report) -> list[str | DatasetUnavailable]:
    """Return the error for each damaged version of a name, and a line for each other one."""
    try:
        versions = store.versions(name)
    except DatasetUnavailable as damage:
        return [damage]
    findings: list[str | DatasetUnavailable] = []
    served = {version.fingerprint: version.folder for version in versions}
    for version in versions:
        try:
            verify(store.open_version(name, version), version.fingerprint, report)
            findings.append(f"{version.fingerprint} is whole")
        except DatasetUnavailable as damage:
            later = served[version.fingerprint]
            mended = f"{version.folder} is damaged, and {later} is served in its place"
            findings.append(damage if later == version.folder else mended)
    return findings


def verify(dataset: StoredVersion, fingerprint: str, report: Report) -> None:
    """Raise `DatasetUnavailable`, unless the files hold what the fingerprint names."""
    assert dataset.folder
    manifest, summaries = dataset.manifest, dict[str, SplitSummary]()
    paths = {name: dataset.folder / entry.images for name, entry in manifest.splits.items()}
    done = 0
    try:
        total = sum(path.stat().st_size for path in paths.values())
        for name, split in dataset.splits.items():
            labels, start = np.load(dataset.folder / manifest.splits[name].labels), 0
            for images, nbytes in _chunks(split.columns[IMAGE], paths[name]):
                summary = summaries.get(name) or SplitSummary(images.shape[1:])
                summary.add(images, labels[start : (start := start + len(images))])
                summaries[name] = summary
                report(done := done + nbytes, total)
    except (OSError, ValueError, EOFError) as error:
        raise _damage(dataset, f"it cannot be read: {error!s:.200}") from None
    found = build_manifest(summaries, manifest.class_names, {})
    other_stats = ", ".join(
        name
        for name, entry in manifest.splits.items()
        if not _close(entry.stats.model_dump(), found.splits[name].stats.model_dump())
    )
    if found.fingerprint != fingerprint:
        changed = f"the pixels of {other_stats}" if other_stats else "its labels or pixels"
        raise _damage(dataset, f"{changed} are not those that were imported")
    if other_stats or manifest.fingerprint != fingerprint:
        raise _damage(dataset, "manifest.json does not describe its pixels")


def _damage(dataset: StoredVersion, cause: str) -> DatasetUnavailable:
    return DatasetUnavailable(
        f"{dataset.name} is damaged in {dataset.folder and dataset.folder.name} ({cause}): restore "
        "that folder from a backup, or import it again with --replace"
    )


def _close(ours: dict[str, list[float]], theirs: dict[str, list[float]]) -> bool:
    """`image_std` is summed in floats, so its last bits depend on the chunks."""
    return all(
        len(ours[name]) == len(values) and np.allclose(ours[name], values, rtol=1e-11, atol=0)
        for name, values in theirs.items()
    )


def _chunks(column: Column, path: Path) -> Iterator[tuple[NDArray, int]]:
    """Yield NCHW images, and how many stored bytes they took."""
    if isinstance(column, PackedColumn):
        if column.holds_files and (fault := decoder_fault()):
            raise DatasetUnavailable(f"kept files cannot be checked, since {fault}")
        samples, cores = range(len(column.index)), usable_cores()
        with ThreadPoolExecutor(cores) as threads:
            for start in samples[:: 4 * cores]:
                some = samples[start : start + 4 * cores]
                images = threads.map(partial(_read_image, column), some)
                yield from zip(images, column.index[some, LENGTH].tolist(), strict=True)
        return
    count, *shape = column.values.shape
    rows = max(1, _CHUNK_BYTES // math.prod(shape))
    with path.open("rb") as file:
        np.lib.format.read_magic(file)
        np.lib.format.read_array_header_1_0(file)
        for start in range(0, count, rows):
            chunk = np.empty((min(rows, count - start), *shape), np.uint8)
            if file.readinto(chunk.data) < chunk.nbytes:
                raise ValueError(f"{path.name} is cut short")
            yield chunk, chunk.nbytes


def _read_image(column: PackedColumn, sample: int) -> NDArray:
    _, length, height, width, decoder, _, levels_crc = column.index[sample].tolist()
    if not column.holds_files:
        column.read(sample, pixels := np.empty(length, np.uint8))
        return pixels.reshape(1, column.channels, height, width)
    data = column.read_file(sample)
    decode = decode_with_pillow if decoder == Decoder.PILLOW else decode_jpeg
    try:
        levels = decode(data.tobytes(), column.channels)
    except (ValueError, InvalidInput) as error:
        raise column.damage(sample, f"{error!s:.200}") from None
    if levels.shape[:2] != (height, width) or zlib.crc32(levels.data) != levels_crc:
        raise column.damage(sample, "it no longer decodes to the levels that were imported")
    return np.ascontiguousarray(levels.transpose(2, 0, 1))[None]
