"""The private service. The processes of one machine share it, and it ends with the last of them.

Each holds a shared lock on KEY.users, which the service waits to get for itself. The service holds
the lock on KEY.alive, so whoever can take that one starts another. The system drops both kinds
however a process ends.
"""

import hashlib
import os
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from batchwell._core.private import alone_with, is_at, locked
from batchwell._core.stopped import stopped_here
from batchwell._dataloader.notices import CannotHelp
from batchwell._http.connection import ConnectionSettings
from batchwell._http.replicas import Endpoints, Replicas
from batchwell.errors import BatchwellError
from batchwell.version import __version__

_NEEDED = (
    "fastapi", "filelock", "httptools", "numba", "PIL", "platformdirs", "prometheus_client",
    "pydantic_settings", "simplejpeg", "uvicorn",
)  # fmt: skip
_TUNING = "BATCHWELL_THREADS", "BATCHWELL_CACHE_BYTES", "BATCHWELL_MAX_"
_PATIENCE_SECONDS = 600  # the first answer waits for the compiler
_MOST_FAILED_STARTS = 3
_NAME = "the private service"

_joined: dict[Path, int] = {}
_failures: list[int] = []  # the exit statuses of those that this process started


def require_service() -> None:
    if os.name != "posix":
        raise CannotHelp("its private service needs Linux or macOS")
    if not all(map(find_spec, _NEEDED)):
        raise CannotHelp(
            "the service is not installed: run `pip install '.[service]'` in batchwell's folder"
        )


def run_module(module: str, *arguments: object, **options: Any) -> "subprocess.Popen[bytes]":
    """Start a part of the service, with none of the settings that are meant for a shared one."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith("BATCHWELL_") or name.startswith(_TUNING)
    }
    environment["OMP_NUM_THREADS"] = "1"  # torch's pool would fight the service's threads
    # The script's own folder may have a `logging.py`, or a `datasets.py`.
    paths = [str(Path(__file__).parents[2]), *sys.path[1:]]
    environment["PYTHONPATH"] = os.pathsep.join(os.path.abspath(each) for each in paths if each)  # noqa: PTH100
    return subprocess.Popen(
        [sys.executable, "-m", f"batchwell_service.{module}", *map(str, arguments)],
        env=environment,
        cwd="/",
        start_new_session=True,  # Ctrl-C is for the script
        **options,
    )


class PrivateService:
    """Calling it gives its URL, after starting it if it is not running. That does not wait."""

    def __init__(self, cache: Path) -> None:
        self._stem = cache / "run" / _key()

    def replicas(self) -> Replicas:
        stopped_here.add(_NAME)  # so that faults, which mend themselves, are not logged
        settings = ConnectionSettings(None, _PATIENCE_SECONDS, True)
        return Replicas(Endpoints((_NAME,), settings, _PATIENCE_SECONDS, self))

    def __call__(self) -> str:
        _join(self._stem.with_suffix(".users"))
        with alone_with(self._stem.with_suffix(".port")) as starting:
            if alive := locked(self._stem.with_suffix(".alive"), wait=False):
                with alive:
                    port = self._start(alive.fileno())
                starting.truncate(0)
                starting.write(b"%d" % port)
            starting.seek(0)
            return f"http://127.0.0.1:{int(starting.read())}"

    def _start(self, alive: int) -> int:
        log = self._stem.with_suffix(".log")
        if len(_failures) >= _MOST_FAILED_STARTS:
            last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
            raise BatchwellError(f"{_NAME} keeps failing ({last_words}): see {log}")
        # It listens from now on, so that a request waits for the service in the socket's queue.
        with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener, log.open("w") as out:
            passed = listener.fileno(), alive
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": out}
            child = run_module("server.private", self._stem, *passed, pass_fds=passed, **streams)
            threading.Thread(target=_reap, args=[child], daemon=True).start()
            return int(listener.getsockname()[1])


def _reap(child: "subprocess.Popen[bytes]") -> None:
    if (status := child.wait()) > 0:  # and not a signal
        _failures.append(status)


def _join(users: Path) -> None:
    """It is for as long as the process lives, or again if someone has cleared the cache."""
    if not (users in _joined and is_at(_joined[users], users)):
        held = locked(users, shared=True)
        assert held
        with held:
            _joined[users] = os.dup(held.fileno())


def _key() -> str:
    """Processes share a service if it can reach their files, and would end with their job."""
    facts: list[object] = [socket.gethostname(), sys.executable, __file__, __version__]
    facts += (
        os.environ.get("SLURM_JOB_ID"),
        *(v for n, v in os.environ.items() if n.startswith(_TUNING)),
    )
    with suppress(OSError, AttributeError):  # Linux alone has these
        facts += [Path("/proc/self/ns", kind).readlink() for kind in ("net", "mnt")]
        facts += sorted(os.sched_getaffinity(0))
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
