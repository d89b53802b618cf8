"""Where a service without tokens leaves the one that lets its own user write."""

import os
import socket
from pathlib import Path


def token_path(port: int) -> Path:
    """The machine is in the path too, since a cluster's machines share their home folders."""
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")  # noqa: PTH111
    return Path(state, "batchwell", socket.gethostname(), f"{port}.token")
