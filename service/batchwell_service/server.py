"""Runs the application under uvicorn."""

import socket
from collections.abc import Callable

import torch
import uvicorn

from batchwell.errors import InvalidInput
from batchwell_service.api.app import create_app
from batchwell_service.settings import Settings

_KEEP_ALIVE_SECONDS = 75  # longer than clients' and proxies', so that they close first


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Serve until a signal. `announce` gets the URL once requests will be answered."""
    with _bind(settings.host, settings.port) as listener:
        torch.set_num_threads(1)  # its pool would fight the batch threads for the cores
        config = uvicorn.Config(
            create_app(settings),
            access_log=False,
            log_level="warning",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=5,
        )
        listener.listen(config.backlog)
        announce(f"http://{settings.host}:{listener.getsockname()[1]}")
        uvicorn.Server(config).run([listener])


def _bind(host: str, port: int) -> socket.socket:
    """Take the port at once, but refuse connections until the kernels are compiled."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        raise InvalidInput(
            f"cannot listen on {host}:{port} ({error.strerror}): give another --host or --port"
        ) from None
    return listener
