"""Says which folder ran out of room, since a failed write names no file."""

import errno
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwell.errors import BatchwellError, TooLarge

_CAUSES = tuple(map(os.strerror, (errno.ENOSPC, errno.EDQUOT)))


class DiskFull(BatchwellError):
    """A folder's disk, or its owner's quota, has no room left."""


def is_full_disk(error: BaseException) -> bool:
    return _cause(error) is not None


@contextmanager
def naming_full_disk(place: str, way_out: str) -> Iterator[None]:
    """Put it around the writing to one place, and around the clearing up after that."""
    try:
        yield
    except DiskFull:
        raise
    except Exception as error:
        if cause := _cause(error):
            raise DiskFull(f"{place} is full ({cause}): free some space, or {way_out}") from None
        raise


@contextmanager
def refusing_when_full() -> Iterator[None]:
    """For a request, whose client would retry a failure, and must not learn a path."""
    try:
        yield
    except (OSError, DiskFull) as error:
        if not is_full_disk(error):
            raise
        raise TooLarge(
            "the service's disk is full: free some space there, and call again"
        ) from None


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Lend an empty folder, for work that must not touch the store."""
    place = f"the temporary folder {tempfile.gettempdir()}"
    with (
        naming_full_disk(place, "set TMPDIR to a folder on a larger disk"),
        tempfile.TemporaryDirectory(prefix="batchwell-") as folder,
    ):
        yield Path(folder)


def _cause(error: BaseException | None) -> str | None:
    """Libraries wrap the system's error in their own, or keep only its words."""
    if error is None:
        return None
    return next((each for each in _CAUSES if each in str(error)), None) or _cause(error.__context__)
