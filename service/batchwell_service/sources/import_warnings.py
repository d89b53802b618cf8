"""Warnings about an import that succeeded, but may not be what was meant."""

import re
from collections.abc import Iterator
from pathlib import Path

from batchwell_service.sources.archives import ARCHIVE_SUFFIX
from batchwell_service.sources.catalogue import CATALOGUE, owner_of
from batchwell_service.sources.contents import Contents
from batchwell_service.sources.source import Source
from batchwell_service.store.manifest import Manifest

# These two have the same file names, shapes and counts.
_TWINS = {
    "0c20c855955fcd6517a8692f0eb979c1f829275844ed7c3fdacae81c6bc3d9eb": "mnist",
    "a363fd4bc325e2e6b3319d0aadb68931977089491f8c23fbf77c4dd3b5aded6a": "fashion-mnist",
}


def left_out(source: Source, contents: Contents) -> Iterator[str]:
    """Name the files that look like data, and that the reader passed over."""
    if not source.images:
        return
    if contents.images is None or contents.layout == "parquet":
        unread = source.images
    else:
        unread = source.find(r".*\.(np[yz]|parquet|hei[cf])")
        if contents.layout == "image folders":  # a table beside them may hold their labels
            unread += source.find(r".*\.(csv|jsonl)")
        folders = {file.rpartition("/")[0] + "/" for file in source.images}
        for archive in source.find(f".*{ARCHIVE_SUFFIX}"):
            unpacked = re.sub(f"(?i){ARCHIVE_SUFFIX}$", "/", archive)
            if not any(folder.startswith(unpacked) for folder in folders):
                unread.append(archive)
    if unread:
        more = f" and {len(unread) - 3:,} more" if len(unread) > 3 else ""
        yield f"reading it as {contents.layout} leaves out {', '.join(unread[:3])}{more}"


def unofficial(name: str, path: Path, manifest: Manifest) -> Iterator[str]:
    """Say how data under a catalogue name differs from that dataset."""
    if (entry := CATALOGUE.get(name)) is None:
        return
    for split, official in entry.counts.items():
        count = manifest.splits[split].count if split in manifest.splits else 0
        if count != official and (count or split != "extra"):
            yield f"{split} has {count:,} images, and the official {name} has {official:,}"
    if manifest.image_shape != entry.image_shape and not {"size", "crop", "ops"} & {
        *manifest.provenance
    }:
        found = manifest.image_shape or "of mixed sizes"
        yield f"the images are {found}, and {name}'s are {entry.image_shape}"
    if entry.class_names and (classes := len(manifest.class_names)) > len(entry.class_names):
        yield f"there are {classes} classes, and {name} has {len(entry.class_names)}"
    other = _TWINS.get(manifest.fingerprint) or owner_of(path.resolve().name)
    if other not in (None, name):
        yield f"this looks like another dataset ({other}): if so, run `batchwell remove {name}`"
