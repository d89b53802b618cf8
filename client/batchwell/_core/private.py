"""What `batchwell.DataLoader` and its private service agree on.

CACHE/datasets/NAME/    a store of copies, each named by its content
CACHE/used/NAME         locked, shared, by whoever has the copy open. Its time is the last use
CACHE/run/KEY.*         the locks, the port and the log of one machine's service
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

UNUSED_SECONDS = 30 * 24 * 3600
FILE_CHANGED = "has changed since it was first read"


def cache_folder() -> Path:
    if home := os.environ.get("BATCHWELL_HOME"):
        return Path(home).expanduser().absolute() / "cache"
    import platformdirs

    return platformdirs.user_cache_path("batchwell")


def locked(path: Path, shared: bool = False, wait: bool = True) -> BinaryIO | None:
    """Return an open file that holds a lock until it is closed, here and in every fork.

    The holder of an exclusive lock may delete the file.
    """
    import fcntl

    for folder in reversed(path.parents[:3]):
        folder.mkdir(0o700, parents=True, exist_ok=True)
    mode = (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | (0 if wait else fcntl.LOCK_NB)
    while True:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("a+b", buffering=0))
            try:
                fcntl.flock(file, mode)
                if is_at(file.fileno(), path):
                    stack.pop_all()
                    return file
            except BlockingIOError:
                return None


@contextmanager
def alone_with(path: Path) -> Iterator[BinaryIO]:
    """Hold an exclusive lock, which a fork by another thread does not prolong."""
    import fcntl

    file = locked(path)
    assert file
    with file:
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)


def is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.stat())
    except FileNotFoundError:
        return False
