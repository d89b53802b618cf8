"""A version whose files change under a service is served again only once it has been verified."""

import logging
import threading
from dataclasses import dataclass
from pathlib import Path

from batchwell.errors import Busy, DatasetUnavailable
from batchwell_service.store.dataset import Dataset
from batchwell_service.store.watch import FileWatch

log = logging.getLogger("batchwell.library")


@dataclass
class _Verdict:
    """What is known of a version's files, for as long as they stay as `watch` saw them."""

    folder: Path
    watch: FileWatch
    progress: tuple[int, int | None] | None = None  # while it is being verified
    damage: str | None = None


class Rechecks:
    """Trusts a version as it is first seen, and verifies it in the background after a change."""

    def __init__(self) -> None:
        self._verdicts: dict[tuple[str, str], _Verdict] = {}
        self._lock = threading.Lock()

    def admit(self, dataset: Dataset) -> None:
        """Raise unless this opening of a stored version may be served."""
        assert dataset.folder
        key = dataset.name, dataset.manifest.fingerprint
        with self._lock:
            verdict = self._verdicts.get(key)
            if verdict is None or verdict.folder != dataset.folder:
                verdict = self._verdicts[key] = _Verdict(dataset.folder, dataset.watch)
            elif verdict.watch.stamps != dataset.watch.stamps:
                verdict = self._verdicts[key] = _Verdict(dataset.folder, dataset.watch, (0, None))
                threading.Thread(target=_recheck, args=(dataset, verdict), daemon=True).start()
        if progress := verdict.progress:
            raise Busy(f"{dataset.name}'s files changed, and are being verified", progress)
        if verdict.damage:
            raise DatasetUnavailable(verdict.damage)

    def known_damage(self, name: str, fingerprint: str) -> str | None:
        verdict = self._verdicts.get((name, fingerprint))
        applies = verdict and verdict.damage and not verdict.watch.is_outdated()
        return verdict.damage if verdict and applies else None


def _recheck(dataset: Dataset, verdict: _Verdict) -> None:
    from batchwell_service.sources.verifying import verify

    def report(done: int, total: int | None) -> None:
        if dataset.watch.is_outdated():  # a later request will start another check
            raise DatasetUnavailable(f"{dataset.name}'s files are still being written")
        verdict.progress = done, total

    log.warning("%s's files have changed: verifying them", dataset.name)
    try:
        verify(dataset, dataset.manifest.fingerprint, report)
    except Exception as error:  # whatever it is, those who wait must be told
        log.error("%s", error)
        verdict.damage = str(error) or repr(error)
    else:
        log.info("%s is whole", dataset.name)
    verdict.progress = None
