"""Deletes the copies that no `batchwell.DataLoader` has used for a long time."""

import time
from contextlib import suppress

from batchwell._core.private import UNUSED_SECONDS, locked
from batchwell.errors import NotFound
from batchwell_service.store.store import Store


def delete_unused_copies(cache: Store) -> None:
    for mark in (cache.home / "used").glob("*"):
        with suppress(OSError):
            if time.time() - mark.stat().st_mtime < UNUSED_SECONDS:
                continue
            if held := locked(mark, wait=False):  # which fails while anyone has it open
                with held:
                    with suppress(NotFound):
                        cache.remove(mark.name)
                    (cache.home / "storing" / mark.name).unlink(missing_ok=True)
                    mark.unlink()
