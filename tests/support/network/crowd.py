"""Costly requests, ranks in lock-step, and the memory that a service takes for them."""

import io
import re
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np
import psutil

from tests.support.data import digests
from tests.support.network.careless import send_and_wait

_SLOW = "Resize(1024)" + ",GaussianBlur(15)" * 20 + ",CenterCrop(8)"


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def start_costly(service, stack):
    """Send six requests that take seconds each, and return their sockets."""

    def get(query):
        text = f"GET /datasets/shapes/{query} HTTP/1.1\r\nHost: localhost\r\n\r\n"
        return stack.enter_context(send_and_wait(service, text))

    def post(query, shape):
        body = npy(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
        head = f"POST /postprocess?dataset=shapes&{query} HTTP/1.1\r\nHost: localhost\r\n"
        connection = send_and_wait(service, f"{head}Content-Length: {len(body)}\r\n\r\n")
        connection.sendall(body)
        return stack.enter_context(connection)

    return [
        post("format=zip", (90_000, 3, 8, 8)),
        post("format=png&nrow=64", (4096, 3, 64, 64)),
        get(f"batch?batch_size=32&ops={_SLOW}"),
        get(f"stream?batch_size=32&ops={_SLOW}"),
        get("batch?batch_size=80&size=1024&recipe=raw&flip=true"),
        get("batch?batch_size=20&size=1024&recipe=realnvp&gaussian=0.1"),
    ]


def ask_cheaply(http):
    """Yield what was asked, the status that it should get, and the one that it got."""
    yield "a 404", 404, http.get("/datasets/nothing/batch").status_code
    yield "a 413", 413, http.get("/datasets/shapes/batch?size=30000").status_code
    upload = http.post("/postprocess?dataset=shapes&zoom=1000", content=npy(np.zeros((9, 3, 8, 8))))
    yield "an upload's 413", 413, upload.status_code
    yield "a small batch", 200, http.get("/datasets/shapes/batch?batch_size=64").status_code


def in_lock_step(loaders):
    """Take a step of each rank in turn, as a job does whose ranks wait for each other."""
    with ExitStack() as stack:
        ranks = [stack.enter_context(closing(iter(loader))) for loader in loaders]
        return [digests(step) for step in zip(*ranks, strict=True)]


class PeakMemory:
    """How far a process's resident memory has risen since this was made."""

    def __init__(self, pid):
        self._status, self._before = Path(f"/proc/{pid}/status"), psutil.Process(pid).memory_info()
        Path(f"/proc/{pid}/clear_refs").write_text("5")

    @property
    def nbytes(self):
        """Mapped files are left out: the system can take their pages back."""
        fields = dict(re.findall(r"(\w+):\s*(\d+) kB", self._status.read_text()))
        mapped = 1024 * (int(fields["RssFile"]) + int(fields["RssShmem"])) - self._before.shared
        return 1024 * int(fields["VmHWM"]) - self._before.rss - mapped
