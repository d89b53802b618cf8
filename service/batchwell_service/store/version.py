"""One version of a dataset, open for reading."""

import json
import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.protocol.descriptions import Stats
from batchwell._core.schema import IMAGE, LABEL, Class
from batchwell.errors import Busy, DatasetUnavailable, InvalidInput
from batchwell_service.store.changes import FileWatch
from batchwell_service.store.fixed import FixedColumn
from batchwell_service.store.manifest import FORMAT_VERSION, Manifest, SplitManifest
from batchwell_service.store.packed import INDEX_COLUMNS, PackedColumn
from batchwell_service.store.summary import SplitSummary, build_manifest

_HEADER_ALIGNMENT = 64

# Both have a `kind`, `row_bytes`, `shapes`, and `read_ahead` if they want it.
Column = FixedColumn[Any] | PackedColumn


@dataclass(frozen=True)
class Split:
    """A number of rows, as named columns."""

    name: str
    count: int
    columns: Mapping[str, Column]
    stats: Stats

    @property
    def labels(self) -> NDArray:
        """The class ids that a selection goes by."""
        return cast(FixedColumn[Class], self.columns[LABEL]).values


@dataclass(frozen=True)
class StoredVersion:
    """A manifest and its splits."""

    name: str
    manifest: Manifest
    splits: Mapping[str, Split]
    folder: Path | None = None
    watch: FileWatch = field(default_factory=FileWatch)
    kept_files_watch: FileWatch = field(default_factory=FileWatch)  # apart, since those have CRCs
    # Names this opening in caches. By its fingerprint, what was made from damaged files would be
    # served after they were mended.
    key: Hashable = field(default_factory=object)

    @classmethod
    def open(cls, name: str, folder: Path) -> "StoredVersion":
        """Map a version's files into memory."""
        watch, manifest = FileWatch([folder / "manifest.json"]), read_manifest(name, folder)
        entries = manifest.splits.values()
        kept = {entry.images for entry in entries if entry.names}
        files = {
            file for each in entries for file in (each.images, each.labels, each.index) if file
        }
        watch.add(folder / file for file in files - kept)
        kept_files_watch = FileWatch(folder / file for file in kept)
        kinds = manifest.kinds()
        splits = {
            split: _open_split(folder, split, entry, kinds)
            for split, entry in manifest.splits.items()
        }
        return cls(name, manifest, splits, folder, watch, kept_files_watch)

    @classmethod
    def in_memory(
        cls,
        name: str,
        arrays: Mapping[str, tuple[NDArray, NDArray]],
        class_names: Sequence[str] = (),
        provenance: dict[str, Any] | None = None,
    ) -> "StoredVersion":
        """Make a dataset of `{split: (images, labels)}` that is stored nowhere."""
        summaries, splits = {}, {}
        for split, (images, labels) in arrays.items():
            summaries[split] = SplitSummary(images.shape[1:])
            summaries[split].add(images, labels)
        manifest = build_manifest(summaries, class_names, provenance or {})
        for split, given in arrays.items():
            entry, pairs = manifest.splits[split], zip(manifest.kinds().items(), given, strict=True)
            columns = {column: FixedColumn(kind, read_only(each)) for (column, kind), each in pairs}
            splits[split] = Split(split, entry.count, columns, entry.stats)
        return cls(name, manifest, splits)

    def with_class_names(self, names: list[str]) -> "StoredVersion":
        """Return the same files under the names that another version gives their classes."""
        kind, splits = Class(tuple(names)), {}
        for name, split in self.splits.items():
            columns = {**split.columns, LABEL: FixedColumn(kind, split.labels)}
            splits[name] = replace(split, columns=columns)
        manifest = self.manifest.model_copy(update={"class_names": names})
        return replace(self, manifest=manifest, splits=splits)

    @cached_property
    def largest_label(self) -> int:
        return max(int(split.labels.max()) for split in self.splits.values())

    def is_outdated(self) -> bool:
        return self.watch.is_outdated() or self.kept_files_watch.is_outdated()

    def check_unchanged(self, split: str) -> None:
        """Call this before using a split's maps: to read past the end of a cut file is fatal."""
        for path in self._files_by_split.get(split, ()):
            if self.watch.was_overwritten(path):
                # The next request finds out whether it is damaged, or was only touched.
                raise Busy(f"{self.name}'s {path.name} was changed while it was being served")

    @cached_property
    def _files_by_split(self) -> dict[str, list[Path]]:
        return {
            split: [path for path in self.watch.stamps if path.name in (entry.images, entry.labels)]
            for split, entry in self.manifest.splits.items()
        }

    def split(self, name: str) -> Split:
        if name not in self.splits:
            raise InvalidInput(
                f"split={name!r:.80}: {self.name} has the splits {', '.join(self.splits)}"
            )
        return self.splits[name]


def read_manifest(name: str, folder: Path) -> Manifest:
    """Return a version's manifest, after checking the files' headers and lengths against it."""
    fields = json.loads((folder / "manifest.json").read_bytes())
    if fields["format_version"] > FORMAT_VERSION:
        raise DatasetUnavailable(
            f"{name} is stored in format {fields['format_version']}, and this release reads "
            f"up to {FORMAT_VERSION}: upgrade batchwell"
        )
    manifest = Manifest(**fields)
    for entry in manifest.splits.values():
        if entry.index:
            _check_npy(folder / entry.index, "int64", (entry.count, INDEX_COLUMNS))
            _check_npy(folder / entry.images, "uint8", None)
        else:
            _check_npy(folder / entry.images, "uint8", (entry.count, *(manifest.image_shape or ())))
        _check_npy(folder / entry.labels, "int64", (entry.count,))
    return manifest


def _check_npy(path: Path, dtype: str, shape: tuple[int, ...] | None) -> None:
    """The kernels index these arrays without bounds checks. A shape of None is any flat one."""
    with path.open("rb") as file:
        try:
            if np.lib.format.read_magic(file) != (1, 0):
                raise ValueError("another version")
            held_shape, fortran_order, held = np.lib.format.read_array_header_1_0(file)
        except OSError:
            raise
        except Exception as error:  # numpy parses it as Python, which fails in many ways
            raise ValueError(f"{path.name} has a damaged header") from error
        shape = shape or held_shape[:1]
        if (held, held_shape, fortran_order) != (np.dtype(dtype), shape, False):
            raise ValueError(f"{path.name} holds {held} {held_shape}, not {dtype} {shape}")
        if file.tell() % _HEADER_ALIGNMENT:  # with a wrong length, every value would be shifted
            raise ValueError(f"{path.name} has a damaged header")
        if path.stat().st_size < file.tell() + math.prod(shape) * held.itemsize:
            raise ValueError(f"{path.name} is cut short")


def _open_split(folder: Path, name: str, entry: SplitManifest, kinds: Mapping[str, Any]) -> Split:
    path, labels = folder / entry.images, FixedColumn(kinds[LABEL], _map(folder / entry.labels))
    if not -1 <= labels.values.min() <= labels.values.max() < len(labels.kind.names):
        raise ValueError(f"{entry.labels} holds labels that are not among its classes")
    images: Column
    if entry.index:
        names = folder / entry.names if entry.names else None
        images = PackedColumn(kinds[IMAGE], name, path, folder / entry.index, names)
    else:
        images = FixedColumn(kinds[IMAGE], _map(path), path)
    return Split(name, entry.count, {IMAGE: images, LABEL: labels}, entry.stats)


def _map(path: Path) -> NDArray:
    return np.asarray(np.load(path, mmap_mode="r"))


def read_only(array: NDArray) -> NDArray:
    view = array.view()
    view.flags.writeable = False
    return view
