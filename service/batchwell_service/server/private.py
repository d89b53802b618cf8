"""The private service of `batchwell.DataLoader`, which runs this module.

It is given the stem of its files, a listening socket, and the lock that says that it is alive.
"""

import os
import socket
import sys
import threading
from pathlib import Path

from batchwell._core.private import locked


def _end_with_its_users(stem: Path, alive: int) -> None:
    nobody_left = locked(stem.with_suffix(".users"))
    os.close(alive)  # first, so that whoever comes next starts another
    os._exit(0 if nobody_left else 1)


def _serve(stem: Path, listener: socket.socket) -> None:
    from PIL import ImageFile

    from batchwell_service.server.serving import serve_on
    from batchwell_service.settings import Settings
    from batchwell_service.store.store import Store
    from batchwell_service.store.unused import delete_unused_copies

    # The importer has followed the script's own choice, and the levels have a checksum.
    ImageFile.LOAD_TRUNCATED_IMAGES = True
    cache, compiled = stem.parents[1], stem.with_suffix(".compiled")
    delete_unused_copies(Store(cache))
    settings = Settings.from_flags(home=cache, device="cpu", offline=True, log_level="warning")
    # Once the kernels are in numba's cache, it is quicker to load only those that are asked for.
    serve_on(
        listener, settings, lambda _: compiled.touch(), private=True, warm=not compiled.exists()
    )


if __name__ == "__main__":
    stem, (listening, alive) = Path(sys.argv[1]), map(int, sys.argv[2:])
    threading.Thread(target=_end_with_its_users, args=(stem, alive), daemon=True).start()
    _serve(stem, socket.socket(fileno=listening))
