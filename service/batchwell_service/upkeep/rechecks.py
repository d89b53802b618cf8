"""A version whose files change under a service is served again only once it has been verified."""

import logging
import threading
import time
from dataclasses import dataclass
from pathlib import Path

from batchwell.errors import Busy, DatasetUnavailable
from batchwell_service.store.changes import FileWatch
from batchwell_service.store.version import StoredVersion

log = logging.getLogger("batchwell.library")

# Damage is checked for again after a while, in case it was a passing fault of the file system.
_LEAST_PAUSE_SECONDS, _PAUSE_FOR_EACH_SECOND = 60, 10


@dataclass
class _Verdict:
    """What is known of a version's files, for as long as they stay as the watches saw them."""

    folder: Path | None
    watch: FileWatch
    kept_files_watch: FileWatch
    progress: tuple[int, int | None] | None = None  # while it is being verified
    damage: str | None = None
    damage_expires_at: float = 0.0

    def covers(self, dataset: StoredVersion) -> bool:
        if self.damage and (
            time.monotonic() > self.damage_expires_at
            or self.kept_files_watch.stamps != dataset.kept_files_watch.stamps
        ):
            return False
        return self.watch.stamps == dataset.watch.stamps


class Rechecks:
    """Trusts files as they were at the start or as imported, and verifies them after a change."""

    def __init__(self) -> None:
        self._verdicts: dict[tuple[str, str], _Verdict] = {}
        self._lock, self._started_at = threading.Lock(), time.time_ns()

    def admit(self, dataset: StoredVersion) -> None:
        """Raise unless this opening of a stored version may be served."""
        key = dataset.name, dataset.manifest.fingerprint
        with self._lock:
            verdict = self._verdicts.get(key)
            is_new = verdict is None or verdict.folder != dataset.folder
            if verdict is None or is_new or not verdict.covers(dataset):
                verdict = _Verdict(dataset.folder, dataset.watch, dataset.kept_files_watch)
                self._verdicts[key] = verdict
                if not is_new or self._changed_before_first_use(dataset):
                    verdict.progress = 0, None
                    threading.Thread(target=_recheck, args=(dataset, verdict), daemon=True).start()
        if progress := verdict.progress:
            raise Busy(f"{dataset.name}'s files changed, and are being verified", progress)
        if verdict.damage:
            raise DatasetUnavailable(verdict.damage)

    def known_damage(self, name: str, fingerprint: str) -> str | None:
        verdict = self._verdicts.get((name, fingerprint))
        if verdict is None or not verdict.damage:
            return None
        mended = verdict.watch.is_outdated() or verdict.kept_files_watch.is_outdated()
        return None if mended else verdict.damage

    def _changed_before_first_use(self, dataset: StoredVersion) -> bool:
        """An import writes its manifest last."""
        times = {path.name: each.written_at for path, each in dataset.watch.stamps.items() if each}
        return max(times.values(), default=0) > max(self._started_at, times.get("manifest.json", 0))


def _recheck(dataset: StoredVersion, verdict: _Verdict) -> None:
    from batchwell_service.upkeep.verifying import verify

    def report(done: int, total: int | None) -> None:
        if dataset.watch.is_outdated():  # a later request will start another check
            raise DatasetUnavailable(f"{dataset.name}'s files are still being written")
        verdict.progress = done, total

    log.warning("%s's files have changed: verifying them", dataset.name)
    began = time.monotonic()
    try:
        verify(dataset, dataset.manifest.fingerprint, report)
    except Exception as error:  # whatever it is, those who wait must be told
        log.error("%s", error)
        pause = max(_LEAST_PAUSE_SECONDS, _PAUSE_FOR_EACH_SECOND * (time.monotonic() - began))
        verdict.damage_expires_at = time.monotonic() + pause
        verdict.damage = str(error) or repr(error)
    else:
        log.info("%s is whole", dataset.name)
    verdict.progress = None
