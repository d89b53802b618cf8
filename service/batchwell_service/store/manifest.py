"""The JSON files of a store. Readers ignore keys that they do not know."""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from pydantic import BaseModel, Field

from batchwell._core.protocol.buckets import MadeInBuckets
from batchwell._core.protocol.descriptions import ColumnInfo, DatasetInfo, Stats
from batchwell._core.protocol.placement import Placement
from batchwell._core.schema import IMAGE, LABEL, Image, Kind

FORMAT_VERSION = 3  # the one that is written, and the newest that is read


class FileEntry(BaseModel):
    """A .npy file, in the version's own folder or in that of the version that wrote it."""

    path: str = Field(pattern=r"^(\.\./version-[0-9a-f]{32}/)?[^/\\]+$")
    dtype: str
    shape: tuple[int, ...] | None  # None is any flat one


class ColumnEntry(BaseModel):
    """One column of one split."""

    holds: Kind
    files: dict[str, FileEntry]  # by their role
    hash: str  # of its values
    sides_hash: str | None = None  # of images whose shapes differ
    stats: Stats | None = None  # of images
    draw: str | None = None  # columns that have the same one share the draw of their variants
    source: str | None = None  # names the call that wrote it, if that had a key
    inputs: dict[str, str] | None = None  # if it was added: the hashes of what it was made from
    follows: dict[str, tuple[int, ...]] = {}  # for each draw of those, the variants that it is of
    in_buckets: MadeInBuckets | None = None
    placement: Placement | None = None  # if it was made from something that has places

    @cached_property
    def identity(self) -> str:
        """Equal for two entries that serve the same, in whatever files."""
        facts = self.holds.model_dump(exclude_defaults=True), self.hash, self.sides_hash, self.draw
        in_buckets = self.in_buckets and self.in_buckets.model_dump()
        return _short_hash((*facts, *filter(None, (self.follows, in_buckets))))


class SplitEntry(BaseModel):
    """A number of rows, as named columns."""

    count: int
    columns: dict[str, ColumnEntry]


class Manifest(BaseModel):
    """`manifest.json`: one version of a dataset, which never changes."""

    format_version: int = FORMAT_VERSION
    fingerprint: str
    class_names: list[str]  # of `label`
    splits: dict[str, SplitEntry]
    provenance: dict[str, Any]
    notes: list[str] = []

    @property
    def counts(self) -> dict[str, int]:
        return {split: entry.count for split, entry in self.splits.items()}

    def entries(self, column: str) -> dict[str, ColumnEntry]:
        """Return a column in each split that has it."""
        splits = self.splits.items()
        return {name: split.columns[column] for name, split in splits if column in split.columns}

    def files(self) -> Iterator[FileEntry]:
        for split in self.splits.values():
            for column in split.columns.values():
                yield from column.files.values()

    def channels_of(self, column: str) -> int | None:
        kinds = (entry.holds for entry in self.entries(column).values())
        return next((kind.channels for kind in kinds if isinstance(kind, Image)), None)

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        """None where shapes differ."""
        shapes = {entry.holds.shape for entry in self.entries(IMAGE).values()}
        return shapes.pop() if len(shapes) == 1 else None

    def hash_of(self, split: str, column: str) -> str | None:
        """Return what names a column's content, beside the fingerprint."""
        if column == LABEL:
            return self._class_names_hash
        entry = self.splits[split].columns.get(column) if split in self.splits else None
        return entry.identity if entry and column != IMAGE else None

    @cached_property
    def _class_names_hash(self) -> str:
        return _short_hash(self.class_names)

    def changed(self, **fields: Any) -> "Manifest":
        """`model_copy` would keep what is cached."""
        own = {name: getattr(self, name) for name in Manifest.model_fields}
        return Manifest.model_construct(**(own | fields))

    def info(self, name: str) -> DatasetInfo:
        names = dict.fromkeys(name for split in self.splits.values() for name in split.columns)
        return DatasetInfo(
            name=name,
            state="ready",
            image_shape=self.image_shape,  # type: ignore[arg-type]
            channels=self.channels_of(IMAGE),
            splits=self.counts,
            columns={column: _described(self.entries(column)) for column in names},
            **self.model_dump(exclude={"splits", "format_version"}),
        )


def _described(entries: dict[str, ColumnEntry]) -> ColumnInfo:
    kinds = [entry.holds for entry in entries.values()]
    first = max(kinds, key=lambda kind: kind.dtype == "uint16")  # a split's masks may be narrower
    alike = first.shape is not None and all(kind.shape == first.shape for kind in kinds)
    made = [
        each.in_buckets for each in entries.values() if each.in_buckets and each.in_buckets.shapes
    ]
    return ColumnInfo(
        kind=first.kind,
        shape=list(first.shape or ()) if alike and not made else None,
        buckets=list(made[0].buckets) if made else [],
        dtype=first.dtype,
        variants=max(kind.variants for kind in kinds),
        names=list(getattr(first, "names", ())),
        splits=list(entries),
    )


def _short_hash(facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:16]


class Version(BaseModel):
    """One entry of `versions.json`."""

    fingerprint: str
    folder: str
    uses: list[str] = []  # the other folders that hold files of it


class VersionList(BaseModel):
    """`versions.json`: the versions of a name, oldest first. Replacing it commits a change."""

    versions: list[Version]


class Journal(BaseModel):
    """A work folder's `journal.json`: the folders that its writer may leave unlisted."""

    name: str
    folders: list[str]
