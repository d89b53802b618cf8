"""How far a file may unpack. Each check uses what a header claims, before anything is unpacked."""

from pathlib import Path

from batchwell.errors import TooLarge

MAX_ARCHIVE_MEMBERS = 5_000_000
_ALWAYS_ALLOWED_BYTES, _MAX_RATIO = 1 << 30, 100


def check_unpacked(path: Path, nbytes: int) -> None:
    if nbytes > max(_ALWAYS_ALLOWED_BYTES, _MAX_RATIO * path.stat().st_size):
        raise TooLarge(
            f"{path.name} would unpack to {nbytes:,} bytes or more, past the limit of 1 GiB or "
            f"{_MAX_RATIO} times its size: if you trust it, unpack it yourself and import that"
        )
