"""`versions.json`, and deleting the files that no version in it has.

Before a writer may leave a folder unlisted, it leaves a note that names it: `journal.json` in its
work folder, or for `remove` the list itself, renamed to `removed.json`. If the writer is killed,
the next one deletes what the note names. It leaves every other unlisted folder, which may be
someone's only copy, with a list that is damaged or not yet copied in.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from batchwell_service.store.checksums import is_sealed_json, seal_json
from batchwell_service.store.files import delete_file, delete_folder
from batchwell_service.store.folder import VersionFolder
from batchwell_service.store.manifest import Version, VersionList

LIST = "versions.json"
# Only what matches is ever deleted, in case the store shares a folder with other files.
OUR_FOLDER = re.compile(r"(version|work)-[0-9a-f]{32}")


def read_list(dataset: Path) -> list[Version]:
    try:
        data = (dataset / LIST).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return []
    # Earlier releases wrote no checksum.
    if not is_sealed_json(data) and "checksum" in json.loads(data):
        raise ValueError(f"{LIST} fails its checksum")
    if not (versions := VersionList.model_validate_json(data).versions):
        raise ValueError(f"{LIST} lists no version")
    return versions


def as_list(versions: Sequence[Version]) -> bytes:
    return seal_json(VersionList(versions=list(versions)).model_dump_json(indent=2))


def folders_of(versions: Iterable[Version]) -> list[str]:
    return sorted({folder for each in versions for folder in (each.folder, *each.uses)})


def delete_unlisted(dataset: Path, folders: Collection[str], note: Path) -> None:
    """Delete what no listed version has of these folders, then the note that said to."""
    with suppress(OSError, ValueError, LookupError):  # a list that cannot be read proves nothing
        versions = read_list(dataset)
        unlisted = set(folders).difference(each.folder for each in versions)
        for folder in filter(OUR_FOLDER.fullmatch, unlisted):
            if users := [each for each in versions if folder in each.uses]:
                _delete_unused(dataset / folder, users)
            else:
                delete_folder(dataset / folder)
        note.unlink()
        dataset.rmdir()  # fails unless it is empty


def _delete_unused(folder: Path, users: list[Version]) -> None:
    opened = [VersionFolder(folder.with_name(each.folder), each.fingerprint) for each in users]
    used = {each.place_of(file).parts[-2:] for each in opened for file in each.manifest.files()}
    for path in folder.iterdir():
        if path.parts[-2:] not in used:
            delete_file(path)
