"""Runs the application under uvicorn."""

import ctypes
import faulthandler
import logging
import platform
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import uvicorn

from batchwell._core.proxies import is_loopback
from batchwell.errors import InvalidInput
from batchwell.version import __version__
from batchwell_service.api.app import create_app
from batchwell_service.server.connections import WatchedProtocol, make_room_for_connections
from batchwell_service.server.logs import configure_logs
from batchwell_service.server.own_token import own_token
from batchwell_service.server.peers import owner_test
from batchwell_service.settings import Settings

log = logging.getLogger("batchwell")

_KEEP_ALIVE_SECONDS = 75  # longer than clients' and proxies', so that they close first


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Serve until a signal. `announce` gets the URL once requests will be answered."""
    if not is_loopback(settings.host):
        settings.require_access_choice(f"--host {settings.host} is open to other machines")
    if bool(settings.tls_cert) != bool(settings.tls_key):
        raise InvalidInput("give both --tls-cert and --tls-key, or neither")
    with _bind(settings.host, settings.port) as listener:
        serve_on(listener, settings, announce)


def serve_on(
    listener: socket.socket,
    settings: Settings,
    announce: Callable[[str], None],
    private: bool = False,
    warm: bool = True,
) -> None:
    """Nobody can write to a `private` one. Unless it is `warm`, kernels load at first use."""
    configure_logs(settings)
    faulthandler.enable(all_threads=False)  # a mapped file that is cut while it is read is a SIGBUS
    _return_freed_memory()
    # uvicorn drains first, and then raises the signal again. A clean stop is a success.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    app = create_app(settings, warm, private)
    room = make_room_for_connections()
    protocol = partial(WatchedProtocol, app.state.service, room, owner_test())
    config = uvicorn.Config(
        app,
        http=protocol,  # type: ignore[arg-type]
        ws="none",
        access_log=False,
        log_config=None,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=int(settings.drain_timeout) + 3,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        config.load()
    except OSError as error:
        raise InvalidInput(f"--tls-cert and --tls-key are not a PEM pair: {error}") from None
    listener.listen(config.backlog)
    host = f"[{settings.host}]" if ":" in settings.host else settings.host
    url = f"{'https' if config.ssl else 'http'}://{host}:{listener.getsockname()[1]}"
    log.info("version %s is ready on %s", __version__, app.state.service.engine.backend.name)
    with (
        nullcontext() if private else own_token(app.state.service.access, listener.getsockname()[1])
    ):
        announce(url)
        uvicorn.Server(config).run([listener])


def _return_freed_memory() -> None:
    """glibc would raise these thresholds as it goes, and keep freed batches in each thread's heap.

    Twelve streams under a budget of 13 MiB then took 40. Large buffers have a pool of our own.
    """
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 20)
        ctypes.CDLL(None).mallopt(trim_threshold, 2 << 20)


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
