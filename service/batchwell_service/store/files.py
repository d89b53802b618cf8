"""Dealings with the file system: safe names, writes that survive a power cut, and read-ahead."""

import filecmp
import os
import re
import shutil
import sys
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from batchwell.errors import InvalidInput


def is_valid_name(name: str) -> bool:
    return re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", name) is not None and ".." not in name


def check_name(name: str, kind: str) -> None:
    if not is_valid_name(name):
        raise InvalidInput(
            f"{name!r:.80} cannot name a {kind}: use up to 64 letters, digits, '-', '_' and "
            "single dots, beginning with a letter or digit"
        )


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def are_identical(folder: Path, other: Path) -> bool:
    """Whether the other folder has each of this one's files, to the byte."""
    names = sorted(path.name for path in folder.iterdir())  # the checksums before any pixels
    with suppress(OSError):
        return all(filecmp.cmp(folder / name, other / name, shallow=False) for name in names)
    return False


def protect(folder: Path) -> None:
    """Make a version's files read-only, so that a slip does not change them under a service."""
    for path in folder.iterdir():
        with suppress(OSError):  # some file systems have no modes
            path.chmod(path.stat().st_mode & ~0o222)


def delete_folder(folder: Path) -> None:
    """Delete as much of it as can be."""
    if sys.platform == "win32":  # which refuses to delete a read-only file
        for path in folder.rglob("*"):
            with suppress(OSError):
                path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def delete_file(path: Path) -> None:
    if sys.platform == "win32":
        path.chmod(0o700)
    path.unlink(missing_ok=True)


def forget(file: BinaryIO, stop: int) -> None:
    """Give up the page cache that a file's start has, so that a pass reuses the same few pages.

    Trainers keep theirs. On a virtual machine, fresh pages also cost five times the disk's time.
    """
    if hasattr(os, "posix_fadvise"):
        os.posix_fadvise(file.fileno(), 0, stop, os.POSIX_FADV_DONTNEED)
