"""A private service for one program. It is a child process, so that it has a GIL of its own."""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from batchwell._core.stopped import stopped_here
from batchwell.errors import BatchwellError

_CHILD = "from batchwell_service.server.embedded import _serve_parent; _serve_parent()"


@contextmanager
def embedded(home: str | os.PathLike[str] | None = None, device: str = "cpu") -> Iterator[str]:
    """Run a service on a free loopback port for the length of a `with` block, and give its URL."""
    flags = json.dumps({"home": home and os.fspath(home), "device": str(device)})
    unset = ("BATCHWELL_TLS_CERT", "BATCHWELL_TLS_KEY", "BATCHWELL_TOKENS")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    with subprocess.Popen(
        [sys.executable, "-c", _CHILD, flags],
        env={**environment, "PYTHONPATH": os.pathsep.join(map(str, sys.path))},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        start_new_session=True,  # Ctrl-C in a notebook is meant for the cell
    ) as child:
        answer = ""
        try:
            assert child.stdout
            answer = child.stdout.readline().strip()
            if not answer.startswith("http://"):
                raise BatchwellError(
                    f"the embedded service did not start: {answer or 'see stderr'}"
                )
            stopped_here.discard(answer)
            yield answer
        finally:
            stopped_here.add(answer)
            child.kill()  # it holds no state, and an import under way is swept by the next


def _serve_parent() -> None:
    def end_with_parent() -> None:
        os.read(0, 1)
        os._exit(0)

    threading.Thread(target=end_with_parent, daemon=True).start()
    parent = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        from batchwell_service.server.serving import serve
        from batchwell_service.settings import Settings

        flags = {"host": "127.0.0.1", "port": 0, "log_level": "warning", **json.loads(sys.argv[1])}
        serve(Settings.from_flags(**flags), lambda url: print(url, file=parent))
    except (BatchwellError, ImportError) as error:
        print(error, file=parent)
