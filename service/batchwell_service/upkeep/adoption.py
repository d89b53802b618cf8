"""Gives a version of format 1 or 2 its checksums, if its files hold what its fingerprint names."""

import json
import logging
import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from batchwell._core.arrays import Arrays, NDArray
from batchwell._core.protocol.descriptions import Stats
from batchwell._core.schema import IMAGE, LABEL, PATH
from batchwell.errors import Busy, DatasetUnavailable
from batchwell_service.store.changes import FileWatch
from batchwell_service.store.checksums import seal_arrays
from batchwell_service.store.columns.classes import labels_hash
from batchwell_service.store.columns.packed import KEPT
from batchwell_service.store.columns.summary import ImageSummary
from batchwell_service.store.columns.text import TextWriter
from batchwell_service.store.damage import naming_damage
from batchwell_service.store.fingerprint import fingerprint_of
from batchwell_service.store.folder import HELD, NEW_MANIFEST, OLD_MANIFEST, VersionFolder
from batchwell_service.store.manifest import ColumnEntry, SplitEntry
from batchwell_service.store.old_formats import NAMES
from batchwell_service.store.store import Store
from batchwell_service.system.progress import Report
from batchwell_service.upkeep.reading import Progress, images_of, sums_of

log = logging.getLogger("batchwell.library")

# Damage is looked for again after a while, in case it was a passing fault of the file system.
_LEAST_PAUSE_SECONDS, _PAUSE_FOR_EACH_SECOND = 60, 10


def adopt(store: Store, folder: VersionFolder, report: Report) -> None:
    """Read a version through, and have the store keep what was found."""
    watch = _watch(folder)
    with naming_damage(folder.name):
        arrays = sums_of(folder, progress := Progress(folder, report, image_passes=2), set())
        splits = {
            name: _measured(folder, name, arrays, progress) for name in folder.manifest.splits
        }
    if watch.is_outdated():
        raise Busy(f"{folder.name}'s files changed while they were being checked")
    _compare(folder, splits)
    texts = {
        OLD_MANIFEST: folder.manifest_digest,
        NEW_MANIFEST: folder.manifest.changed(splits=splits).model_dump_json(),
    }
    arrays |= {key: np.frombuffer(text.encode(), np.uint8) for key, text in texts.items()}
    store.keep_adoption(folder, seal_arrays(arrays))


def _watch(folder: VersionFolder) -> FileWatch:
    return FileWatch([folder.path / "manifest.json", *map(folder.place_of, folder.stored_files())])


def _measured(folder: VersionFolder, name: str, arrays: Arrays, progress: Progress) -> SplitEntry:
    split, summary = folder.manifest.splits[name], None
    image, label = split.columns[IMAGE], split.columns[LABEL]
    for images in images_of(folder, name, image, progress):
        (summary := summary or ImageSummary(images.shape[1:])).add(images)
    labels = folder.open_file("values", label.files["values"], mapped=False).load()
    if summary is None or not -1 <= labels.min() <= labels.max() < len(folder.manifest.class_names):
        raise ValueError(
            f"{label.files['values'].path} holds labels that are not among its classes"
        )
    columns = {
        IMAGE: ColumnEntry(files=image.files, **summary.entry_fields()),
        LABEL: label.model_copy(update={"hash": labels_hash(labels)}),
    }
    if KEPT in image.files and (names := _file_names(folder, split)):
        columns[PATH] = _held_text(name, names, arrays)
    return SplitEntry(count=split.count, columns=columns)


def _file_names(folder: VersionFolder, split: SplitEntry) -> list[str] | None:
    """Nothing hashed them or depends on them, so the version is served without spoilt ones."""
    path = folder.place_of(split.columns[PATH].files[NAMES])
    try:
        names = [json.loads(line).encode(errors="replace").decode() for line in _lines(path)]
    except (FileNotFoundError, ValueError, AttributeError):
        names = []
    if len(names) != split.count:
        log.warning("%s is damaged, so %s has no column %s", path.name, folder.name, PATH)
        return None
    return names


def _lines(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        yield from file


def _held_text(split: str, texts: list[str], arrays: Arrays) -> ColumnEntry:
    """Return a column whose arrays lie among the checksums, as an import would have written it."""
    (writer := TextWriter(PATH, lambda _: None)).add(texts)
    entry, encoded = writer.finish(), [text.encode() for text in texts]
    held: dict[str, NDArray] = {
        "values": np.frombuffer(b"".join(encoded), np.uint8),
        "ends": np.cumsum(list(map(len, encoded)), dtype="<i8"),
    }
    for role, file in entry.files.items():
        file.path = f"{split}@{PATH}@old.{role}.npy"
        arrays[HELD + file.path] = held[role]
    return entry


def _compare(folder: VersionFolder, found: dict[str, SplitEntry]) -> None:
    """The statistics that were stored are kept, since `image_std`'s last bits go by the chunks."""
    manifest, other_stats = folder.manifest, []
    for name, split in found.items():
        image, stored = split.columns[IMAGE], manifest.splits[name].columns[IMAGE]
        if not (image.stats and stored.stats and _agree(image.stats, stored.stats)):
            other_stats.append(name)
        image.stats = stored.stats
    if fingerprint_of(found) != manifest.fingerprint:
        changed = (
            f"the pixels of {', '.join(other_stats)}" if other_stats else "its labels or pixels"
        )
        cause = f"{changed} are not those that were imported"
    elif other_stats or manifest.image_shape != manifest.changed(splits=found).image_shape:
        cause = "manifest.json does not describe its pixels"
    else:
        return
    raise DatasetUnavailable(
        f"{folder.name} is damaged in {folder.path.name} ({cause}): restore that folder from a "
        "backup, or import it again with --replace"
    )


def _agree(found: Stats, stored: Stats) -> bool:
    close = map(partial(math.isclose, rel_tol=1e-11), found.image_std, stored.image_std)
    exact = [(each.mean, each.std, len(each.image_std)) for each in (found, stored)]
    return exact[0] == exact[1] and all(close)


@dataclass
class _Attempt:
    """An adoption in the background. Its verdict holds while the files stay as they were."""

    watch: FileWatch
    progress: tuple[int, int | None] = (0, None)
    damage: str | None = None
    expires_at: float = math.inf


class Adoptions:
    """Adopts each version on a thread of its own, while requests wait."""

    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._attempts: dict[Path, _Attempt] = {}

    def refusal(self, folder: VersionFolder) -> Busy | DatasetUnavailable:
        """Return the answer to a request that needs this version, and see that it is adopted."""
        if damage := self.known_damage(folder):
            return DatasetUnavailable(damage)
        with self._lock:
            if (attempt := self._attempts.get(folder.path)) is None or attempt.damage:
                attempt = self._attempts[folder.path] = _Attempt(_watch(folder))
                threading.Thread(target=self._adopt, args=(folder, attempt), daemon=True).start()
        return Busy(f"{folder.name} is in an old format, and is being checked", attempt.progress)

    def known_damage(self, folder: VersionFolder) -> str | None:
        attempt = self._attempts.get(folder.path)
        if not (attempt and attempt.damage) or time.monotonic() > attempt.expires_at:
            return None
        return None if attempt.watch.is_outdated() else attempt.damage

    def _adopt(self, folder: VersionFolder, attempt: _Attempt) -> None:
        def report(done: int, total: int | None) -> None:
            attempt.progress = done, total

        log.info("%s is in an old format: checking it", folder.name)
        began = time.monotonic()
        try:
            adopt(self._store, folder, report)
        except Busy:  # the next request starts again
            pass
        except Exception as error:  # whatever it is, those who wait must be told
            log.error("%s", error)
            pause = max(_LEAST_PAUSE_SECONDS, _PAUSE_FOR_EACH_SECOND * (time.monotonic() - began))
            attempt.expires_at, attempt.damage = time.monotonic() + pause, str(error) or repr(error)
            return
        del self._attempts[folder.path]
