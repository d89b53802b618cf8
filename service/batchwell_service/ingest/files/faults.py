"""Refuses a file that is damaged, or that would unpack too far."""

import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwell.errors import BatchwellError, InvalidInput, TooLarge

_DAMAGE = (tarfile.TarError, zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError)
_NAME_CLASHES = (FileExistsError, IsADirectoryError, NotADirectoryError)
_ALWAYS_ALLOWED_BYTES, _MAX_RATIO = 1 << 30, 100


def check_unpacked(path: Path, nbytes: int) -> None:
    """Give it what a header claims, before anything is unpacked."""
    if nbytes > max(_ALWAYS_ALLOWED_BYTES, _MAX_RATIO * path.stat().st_size):
        raise TooLarge(
            f"{path.name} would unpack to {nbytes:,} bytes or more, past the limit of 1 GiB or "
            f"{_MAX_RATIO} times its size: if you trust it, unpack it yourself and import that"
        )


@contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """Blame the file for what a decompressor raises, but not for a full disk."""
    try:
        yield
    except RuntimeError as error:  # from zipfile, for a password or a compression that it lacks
        raise InvalidInput(
            f"{path.name} cannot be unpacked here ({error}): unpack it first"
        ) from None
    except (*_DAMAGE, OSError) as error:
        if getattr(error, "errno", None) and not isinstance(error, _NAME_CLASHES):
            raise
        raise InvalidInput(
            f"{path.name} is damaged or cut short ({error}): fetch it again"
        ) from None


@contextmanager
def expecting_whole(
    name: str, kind: str, *errors: type[Exception], way_out: str = "fetch it again"
) -> Iterator[None]:
    """Blame the file for the `errors` that the library for its kind raises."""
    try:
        yield
    except BatchwellError:
        raise
    except errors as error:
        raise InvalidInput(f"{name} is not a whole {kind} ({error!s:.200}): {way_out}") from None
