"""Every dataset that can be asked for by name: the store's, the catalogue's, and `shapes`."""

import logging
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from batchwell._core.protocol.descriptions import DatasetInfo, Progress
from batchwell._core.schema import IMAGE
from batchwell.errors import Busy, DatasetUnavailable, FingerprintMismatch, NotFound
from batchwell_service.catalogue.download import Downloader
from batchwell_service.catalogue.drawn_shapes import generate_shapes
from batchwell_service.ingest.files.addresses import without_secrets
from batchwell_service.ingest.published import CATALOGUE, canonical
from batchwell_service.store.folder import NotAdopted
from batchwell_service.store.manifest import Manifest
from batchwell_service.store.pins import Needs
from batchwell_service.store.store import Store, Superseded
from batchwell_service.store.version import StoredVersion
from batchwell_service.store.writer import DatasetWriter
from batchwell_service.system.progress import Report
from batchwell_service.upkeep.adoption import Adoptions, adopt

log = logging.getLogger("batchwell.library")

# A failed download is tried again only this long after it was first reported, so that every
# request that was waiting for it gets the error.
_FAILURE_SECONDS = 1.0


_NOTHING = Needs()
_NOTES = {
    "ImageNet (Chrabaszcz)": (
        "its class ids follow the devkit, not the sorted WordNet ids of torchvision, so a "
        "pretrained model's outputs do not match them"
    )
}


def _described(name: str, manifest: Manifest) -> DatasetInfo:
    provenance = dict(manifest.provenance)
    if "source" in provenance:  # release 0.1.0 stored a mirror's address whole
        provenance["source"] = without_secrets(str(provenance["source"]))
    if note := _NOTES.get(str(provenance.get("layout"))):
        provenance["note"] = note
    return manifest.info(name).model_copy(update={"provenance": provenance})


@dataclass
class _Attempt:
    """A download in the background."""

    progress: tuple[int, int | None] = (0, None)
    failure: str | None = None
    told_at: float | None = None


class Library:
    """Finds a dataset by name, and downloads a catalogue one that is not stored yet."""

    def __init__(self, store: Store, downloader: Downloader) -> None:
        self.store, self._downloader = store, downloader
        self._attempts: dict[str, _Attempt] = {}
        self._lock, self._adoptions = threading.Lock(), Adoptions(store)

    def names(self) -> list[str]:
        return sorted({*self.store.names(), *CATALOGUE, "shapes"})

    def info(self, name: str) -> DatasetInfo:
        name = canonical(name)
        attempt = self._attempts.get(name)
        try:
            if folder := self.store.current(name):
                knowing = self.store.opened if folder.is_ready else self._adoptions
                if damage := knowing.known_damage(folder):
                    raise DatasetUnavailable(damage)
                return _described(name, folder.manifest)
        except DatasetUnavailable as error:
            return DatasetInfo(name=name, state="failed", detail=str(error))
        if name == "shapes":
            return generate_shapes().manifest.info(name)
        self._check_known(name)
        if attempt is None:
            refusal = self._downloader.refusal(name)
            return DatasetInfo(name=name, state="absent", detail=str(refusal) if refusal else None)
        if attempt.failure:
            attempt.told_at = attempt.told_at or time.monotonic()
            return DatasetInfo(name=name, state="failed", detail=attempt.failure)
        done, total = attempt.progress
        return DatasetInfo(name=name, state="preparing", progress=Progress(done=done, total=total))

    def get(
        self, name: str, fingerprint: str | None = None, needs: Needs = _NOTHING
    ) -> StoredVersion:
        """Return what `Store.open` does, without waiting.

        A dataset that has to be downloaded or checked raises `Busy` until that is over.
        """
        name = canonical(name)
        if dataset := self._at_hand(name, fingerprint, needs):
            return dataset
        if fingerprint and (
            name not in CATALOGUE or self._downloader.refusal(name) or self._at_hand(name)
        ):
            if dataset := self._at_hand(name, fingerprint, needs):  # it has just arrived
                return dataset
            hashed = f" with these hashes of {', '.join(needs.hashes):.200}" if needs.hashes else ""
            raise FingerprintMismatch(
                f"fingerprint={fingerprint}: this replica has no such version of {name!r:.80}"
                f"{hashed}; import the same data here, or leave the fingerprint out"
            )
        self._check_known(name)
        raise self._downloader.refusal(name) or self._prepare(name)

    def pull(self, name: str, report: Report) -> StoredVersion:
        """Return the current version, after downloading or checking it if need be."""
        if (folder := self.store.current(name := canonical(name))) and not folder.is_ready:
            adopt(self.store, folder, report)
        if not self._at_hand(name):
            self._check_known(name)
            self._downloader.pull(self.store, name, report)
        return self.get(name)

    def make_stored(self, name: str) -> None:
        """Put `shapes` into the store, where it can take columns. Any other dataset is there."""
        if name == "shapes" and not self.store.versions(name):
            shapes = generate_shapes()
            with self.store.workspace() as scratch, suppress(Superseded):  # by another rank's
                writer = DatasetWriter(scratch / "built")
                for split in shapes.splits.values():
                    writer.add(split.name, split.column(IMAGE).values, split.labels)
                manifest = writer.finish(shapes.manifest.class_names, shapes.manifest.provenance)
                self.store.append(name, [], writer.folder, manifest)

    def _prepare(self, name: str) -> Busy | DatasetUnavailable:
        with self._lock:
            attempt, now = self._attempts.get(name), time.monotonic()
            if attempt is None or now - (attempt.told_at or now) > _FAILURE_SECONDS:
                attempt = self._attempts[name] = _Attempt()
                threading.Thread(target=self._download, args=(name, attempt), daemon=True).start()
            if attempt.failure:
                attempt.told_at = attempt.told_at or now
                return DatasetUnavailable(attempt.failure)
        return Busy(f"{name} is being downloaded: ask again", attempt.progress)

    def _download(self, name: str, attempt: _Attempt) -> None:
        def report(done: int, total: int | None) -> None:
            attempt.progress = done, total

        log.info("downloading %s", name)
        try:
            self._downloader.pull(self.store, name, report)
        except Exception as error:  # whatever it is, those who wait must be told
            log.warning("%s", error)
            known = isinstance(error, DatasetUnavailable)
            attempt.failure = str(error) if known else f"{name} could not be prepared ({error!r})"
        else:
            log.info("%s is ready", name)
            del self._attempts[name]

    def _at_hand(
        self, name: str, fingerprint: str | None = None, needs: Needs = _NOTHING
    ) -> StoredVersion | None:
        try:
            dataset = self.store.open(name, fingerprint, needs)
        except NotAdopted as old:
            raise self._adoptions.refusal(old.folder) from None
        if dataset is None and name == "shapes":
            manifest = (shapes := generate_shapes()).manifest
            is_pinned = all(manifest.hash_of(needs.split, c) == h for c, h in needs.hashes.items())
            return shapes if fingerprint in (None, manifest.fingerprint) and is_pinned else None
        return dataset

    def _check_known(self, name: str) -> None:
        if name not in CATALOGUE:
            raise NotFound(
                f"unknown dataset {name!r:.80}: use {', '.join(self.names())}, "
                "or add it with `batchwell import`"
            )
