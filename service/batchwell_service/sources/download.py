"""Fetches a catalogue dataset and imports it, once for all processes that share a store."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from batchwell.errors import BatchwellError, DatasetUnavailable
from batchwell_service.sources.catalogue import CATALOGUE
from batchwell_service.store.store import Store

Report = Callable[[int, int | None], None]  # bytes done, and in all as far as is known

log = logging.getLogger("batchwell.download")

_MAX_FILE_BYTES = 512 << 20  # the largest file in the catalogue has 182 MB


@dataclass(frozen=True)
class Downloader:
    """Fetches a catalogue dataset's files, checks them and imports them."""

    offline: bool = False
    mirrors: Sequence[str] = ()  # in place of the public ones; each holds NAME/FILE
    timeout: float = 30

    def refusal(self, name: str) -> DatasetUnavailable | None:
        """Return why a catalogue dataset may not be downloaded, if it may not."""
        if not CATALOGUE[name].md5s:
            return _unavailable(name, "its terms require you to download it yourself")
        return _unavailable(name, "BATCHWELL_OFFLINE is set") if self.offline else None

    def pull(self, store: Store, name: str, report: Report) -> None:
        from batchwell_service.sources.importer import import_dataset

        if refusal := self.refusal(name):
            raise refusal
        try:
            with store.lock(f"download-{name}"):
                if name in store.names():  # another process fetched it while this one waited
                    return
                with store.workspace() as folder:
                    meter = _Meter(report)
                    for file in CATALOGUE[name].md5s:
                        mirror = self._fetch(name, file, folder, meter)
                    import_dataset(store, name, folder, origin=mirror)
        except (OSError, BatchwellError) as error:
            if name not in store.names():
                raise _unavailable(name, str(error)) from error

    def _fetch(self, name: str, file: str, folder: Path, meter: "_Meter") -> str:
        import pooch

        pooch.get_logger().setLevel(logging.WARNING)
        fetch = pooch.HTTPDownloader(progressbar=meter, chunk_size=1 << 16, timeout=self.timeout)
        own_mirrors = [f"{mirror.rstrip('/')}/{name}/" for mirror in self.mirrors]
        failures = []
        for mirror in own_mirrors or CATALOGUE[name].mirrors:
            meter.restart()
            try:
                md5 = f"md5:{CATALOGUE[name].md5s[file]}"
                path = pooch.retrieve(mirror + file, md5, file, folder, downloader=fetch)
            except (OSError, ValueError) as error:  # pooch's ValueError is a wrong hash
                failures.append(f"{mirror}{file}: {error!s:.250}")
                log.warning("could not fetch %s", failures[-1])
            else:
                meter.keep(Path(path).stat().st_size)
                return mirror
        raise DatasetUnavailable("; ".join(failures))


class _Meter:
    """What pooch takes for a progress bar. It adds up the files."""

    def __init__(self, report: Report) -> None:
        self._report, self._kept = report, 0
        self.restart()

    def restart(self) -> None:
        self._received = self.total = 0

    def keep(self, nbytes: int) -> None:
        self._kept += nbytes
        self._report(self._kept, self._kept)

    def update(self, nbytes: int) -> None:
        self._received += nbytes
        if max(self._received, self.total) > _MAX_FILE_BYTES:
            raise ValueError(f"it is past the limit of {_MAX_FILE_BYTES:,} bytes")
        done = self._kept + min(self._received, self.total or self._received)
        self._report(done, self._kept + self.total if self.total else None)

    def reset(self) -> None:
        self._received = 0

    def close(self) -> None:
        pass


def _unavailable(name: str, cause: str) -> DatasetUnavailable:
    return DatasetUnavailable(
        f"{name} is not in the store, and was not downloaded ({cause}). Fetch it from "
        f"{CATALOGUE[name].home_page} and run `batchwell import {name} PATH`"
    )
