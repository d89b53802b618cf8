"""From a path to the contents that a reader finds there.

Loose files are tried first. Archives are unpacked only if no reader knows those, since torchvision
and most people keep the archive beside what came out of it.
"""

import os
import re
import tarfile
import uuid
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.sources.archives import ARCHIVE_SUFFIX, Unpacker
from batchwell_service.sources.catalogue import CATALOGUE, owner_of
from batchwell_service.sources.contents import Contents
from batchwell_service.sources.import_warnings import left_out
from batchwell_service.sources.readers import LAST_RESORT, all_readers
from batchwell_service.sources.source import Source

_ARCHIVE_DEPTH = 3
_ARCHIVE = f".*{ARCHIVE_SUFFIX}"


def discover(name: str, path: Path, scratch: Path) -> Contents:
    if not path.exists():
        raise InvalidInput(f"{path} does not exist")
    if path.is_dir():
        everything = Source({"": path}, _list(path), scratch)
    elif not path.suffix and (zipfile.is_zipfile(path) or tarfile.is_tarfile(path)):
        Unpacker(path).unpack(path, scratch / "unpacked")
        return discover(name, scratch / "unpacked", scratch)
    else:
        everything = Source({"": path.parent}, [path.name], scratch)
    found = everything.files
    for files in _candidates(name, everything.files) if path.is_dir() else [found]:
        source, unpackers = replace(everything, files=files), dict[str, Unpacker]()
        for depth in range(_ARCHIVE_DEPTH + 1):
            if contents := _recognise(name, source):
                return contents
            if depth == _ARCHIVE_DEPTH or not source.find(_ARCHIVE):
                break
            source = _with_archives_unpacked(name, source, unpackers)
            found = source.files or found
    listed = ", ".join(found[:6]) + (f" and {len(found) - 6:,} more" if len(found) > 6 else "")
    expected = "".join(f"\n  - {reader.EXPECTS}" for reader in all_readers())
    raise InvalidInput(
        f"{path} holds nothing that can be read as {name}. Found: {listed or 'no files'}. "
        f"Expected a folder, zip or tar with one of:{expected}"
    )


def _candidates(name: str, files: list[str]) -> list[list[str]]:
    """For a catalogue name: the files that are marked as its own, then all but other datasets'."""
    if name not in CATALOGUE:
        return [files]
    owners = list(map(owner_of, files))
    own, possible = (
        [file for file, owner in zip(files, owners, strict=True) if owner in accepted]
        for accepted in ((name,), (name, None))
    )
    return [own, possible] if 0 < len(own) < len(possible) else [possible]


def _recognise(name: str, source: Source) -> Contents | None:
    found: Contents | None = None
    for reader in all_readers():
        if found and (name in CATALOGUE or reader.RANK >= LAST_RESORT):
            break  # under a catalogue name, a second layout is a copy of the same data
        if contents := reader.read(source):
            if found:
                raise InvalidInput(
                    f"the source holds both {found.layout} and {contents.layout}: give the path "
                    "of one, or a catalogue name"
                )
            found = contents
    return found and replace(found, warnings=[*found.warnings, *left_out(source, found)])


def _with_archives_unpacked(name: str, source: Source, unpackers: dict[str, Unpacker]) -> Source:
    folders, archives = dict(source.folders), source.find(_ARCHIVE)
    files = sorted(set(source.files) - set(archives))
    for archive in archives:
        prefix = re.sub(f"{ARCHIVE_SUFFIX}$", "/", archive, flags=re.IGNORECASE)
        while prefix in folders or any(file.startswith(prefix) for file in source.files):
            prefix = f"{prefix[:-1]}_/"
        outer = next(
            (each for within, each in unpackers.items() if archive.startswith(within)), None
        )
        unpackers[prefix] = outer or Unpacker(source.path(archive))
        folders[prefix] = source.scratch / uuid.uuid4().hex
        unpackers[prefix].unpack(source.path(archive), folders[prefix])
        inside = _candidates(name, _list(folders[prefix]))[-1]
        files += (prefix + file for file in inside)
    return Source(folders, sorted(files), source.scratch)


def _list(folder: Path) -> list[str]:
    """Return the visible files, or those of a hidden folder that wraps everything."""
    return sorted(_walk(str(folder), "", (), False)) or sorted(_walk(str(folder), "", (), True))


def _walk(folder: str, prefix: str, above: tuple[str, ...], unwrap: bool) -> Iterator[str]:
    """Links are followed, except back up the tree."""
    if (real := os.path.realpath(folder)) in above:
        return
    with os.scandir(folder) as entries:
        names = {entry.name: entry.is_dir() for entry in entries if entry.name != "__MACOSX"}
    visible = [name for name in names if not name.startswith(".")]
    if unwrap and not visible:
        visible = [name for name, is_folder in names.items() if is_folder]
    for name in visible:
        if names[name]:
            yield from _walk(f"{folder}/{name}", f"{prefix}{name}/", (*above, real), unwrap)
        else:
            yield prefix + name
