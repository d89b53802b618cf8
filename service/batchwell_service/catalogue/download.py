"""Fetches a catalogue dataset and imports it, once for all processes that share a store."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from batchwell.errors import BatchwellError, DatasetUnavailable
from batchwell_service.ingest.files.addresses import without_secrets
from batchwell_service.ingest.files.http_download import FetchFailed, fetch
from batchwell_service.ingest.published import CATALOGUE
from batchwell_service.store.store import Store
from batchwell_service.system.full_disk import DiskFull
from batchwell_service.system.progress import Report

log = logging.getLogger("batchwell.download")


@dataclass(frozen=True)
class Downloader:
    """Fetches a catalogue dataset's files, checks them and imports them."""

    offline: bool = False
    # In place of the public ones. Each holds NAME/FILE, and may have a password.
    mirrors: Sequence[str] = field(default=(), repr=False)
    timeout: float = 30

    def refusal(self, name: str) -> DatasetUnavailable | None:
        """Return why a catalogue dataset may not be downloaded, if it may not."""
        if not CATALOGUE[name].md5s:
            return _unavailable(name, "its terms require you to download it yourself")
        return _unavailable(name, "BATCHWELL_OFFLINE is set") if self.offline else None

    def pull(self, store: Store, name: str, report: Report) -> None:
        from batchwell_service.ingest.importer import import_dataset

        if refusal := self.refusal(name):
            raise refusal
        try:
            with store.downloads(name) as folder:
                if name in store.names():  # another process fetched it while this one waited
                    return
                for file in CATALOGUE[name].md5s:
                    mirror = self._fetch(name, file, folder, report)
                import_dataset(store, name, folder, origin=mirror)
        except DiskFull as error:
            raise DatasetUnavailable(f"{name} was not downloaded, since {error}") from None
        except (OSError, BatchwellError) as error:
            if name not in store.names():
                raise _unavailable(name, str(error)) from error

    def _fetch(self, name: str, file: str, folder: Path, report: Report) -> str:
        """Return the mirror that gave the file, without its password."""
        md5s = CATALOGUE[name].md5s
        names = list(md5s)
        before = sum((folder / each).stat().st_size for each in names[: names.index(file)])

        def report_all(done: int, total: int | None) -> None:
            report(before + done, total and before + total)

        own_mirrors = [f"{mirror.rstrip('/')}/{name}/" for mirror in self.mirrors]
        failures = []
        for mirror in own_mirrors or CATALOGUE[name].mirrors:
            try:
                fetch(mirror + file, md5s[file], folder / file, self.timeout, report_all)
            except FetchFailed as error:
                failures.append(f"{without_secrets(mirror)}{file}: {error!s:.250}")
                log.warning("could not fetch %s", failures[-1])
            else:
                report_all(size := (folder / file).stat().st_size, size)
                return without_secrets(mirror)
        raise DatasetUnavailable("; ".join(failures))


def _unavailable(name: str, cause: str) -> DatasetUnavailable:
    return DatasetUnavailable(
        f"{name} is not in the store, and was not downloaded ({cause}). Fetch it from "
        f"{CATALOGUE[name].home_page} and run `batchwell import {name} PATH`"
    )
