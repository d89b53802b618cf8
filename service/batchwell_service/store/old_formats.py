"""Reads the manifests of formats 1 and 2 as those of format 3. They had no checksums."""

from typing import Any

from pydantic import BaseModel

from batchwell._core.protocol.descriptions import Stats
from batchwell._core.schema import IMAGE, LABEL, PATH, Class, Image, Text
from batchwell_service.store.columns.packed import INDEX_COLUMNS, KEPT
from batchwell_service.store.manifest import ColumnEntry, FileEntry, Manifest, SplitEntry

NAMES = "names"  # the role of the JSON Lines with kept files' names


class _Split(BaseModel):
    """One split's entry."""

    count: int
    images: str  # uint8: NCHW, or in format 2 flat
    labels: str
    stats: Stats
    index: str | None = None  # in format 2
    names: str | None = None  # with kept files


class _Manifest(BaseModel):
    """What differs from format 3."""

    image_shape: tuple[int, int, int] | None  # None where shapes differ
    channels: int = 0  # format 1 need not have the key
    splits: dict[str, _Split]


def converted(fields: dict[str, Any]) -> Manifest:
    """Its hashes are empty until `upkeep/adoption` has read the files."""
    old = _Manifest(**fields)
    shape = old.image_shape
    kind = Image(channels=shape[0] if shape else old.channels, shape=shape)
    splits = {name: _converted(split, kind) for name, split in old.splits.items()}
    return Manifest(**{**fields, "splits": splits})


def _converted(split: _Split, kind: Image) -> SplitEntry:
    count = split.count
    if split.index:
        files = {
            KEPT if split.names else "values": FileEntry(path=split.images, dtype="u1", shape=None),
            "index": FileEntry(path=split.index, dtype="<i8", shape=(count, INDEX_COLUMNS)),
        }
    else:
        shape = count, *(kind.shape or ())
        files = {"values": FileEntry(path=split.images, dtype="u1", shape=shape)}
    labels = {"values": FileEntry(path=split.labels, dtype="<i8", shape=(count,))}
    columns = {
        IMAGE: ColumnEntry(holds=kind, files=files, hash="", stats=split.stats),
        LABEL: ColumnEntry(holds=Class(), files=labels, hash=""),
    }
    if split.names:
        names = {NAMES: FileEntry(path=split.names, dtype="u1", shape=None)}
        columns[PATH] = ColumnEntry(holds=Text(longest=0), files=names, hash="")
    return SplitEntry(count=count, columns=columns)
