"""Deletes the copies that no `batchwell.DataLoader` has used for long, or that fill the disk."""

import time
from contextlib import suppress
from pathlib import Path

from batchwell._core.private import UNUSED_SECONDS, locked
from batchwell.errors import NotFound
from batchwell_service.store.store import Store

_MOST_ARRAY_BYTES = 8 << 30  # a script that edits its images makes a copy for each epoch


def delete_unused_copies(cache: Store) -> None:
    with suppress(OSError):
        marks = [(mark.stat().st_mtime, mark) for mark in (cache.home / "used").glob("*")]
        total = 0
        for used_at, mark in sorted(marks, reverse=True):
            arrays = cache.home.glob(f"datasets/{mark.name}/*/*-images.npy")
            total += (nbytes := sum(path.stat().st_size for path in arrays))
            if time.time() - used_at > UNUSED_SECONDS or (nbytes and total > _MOST_ARRAY_BYTES):
                _delete_unless_open(cache, mark)


def _delete_unless_open(cache: Store, mark: Path) -> None:
    if held := locked(mark, wait=False):
        with held:
            with suppress(NotFound):
                cache.remove(mark.name)
            (cache.home / "storing" / mark.name).unlink(missing_ok=True)
            mark.unlink()
