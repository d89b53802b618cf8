"""What large columns cost a service: its first batch, and its memory. It needs 2 GB of disk."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import batchwell
from batchwell_service.store.columns.text import TextWriter
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter
from benchmarks.harness import MIB, machine, private_bytes
from tests.support.data import random_split
from tests.support.processes import COMMAND, ServiceProcess

IMAGES, CAPTIONS = 500_000, 1_000_000


def store_both(home: Path) -> None:
    store, part = Store(home), random_split(10_000, (3, 32, 32))
    for name in ("images", "captions"):
        with store.workspace() as scratch:
            writer = DatasetWriter(scratch / "built")
            for start in range(0, IMAGES if name == "images" else CAPTIONS, 10_000):
                if name == "images":
                    writer.add("train", *part)
                else:
                    texts = (
                        f"{n} " + "a photograph " * (1 + n % 15)
                        for n in range(start, start + 10_000)
                    )
                    writer.column("train", "caption", TextWriter).add(texts)
            store.commit(name, writer.folder, writer.finish((), {}), False)


def first_batch(service: ServiceProcess) -> str:
    (path,) = service.home.glob("datasets/images/*/train-images.npy")
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    process, client = psutil.Process(service.process.pid), batchwell.Client(service.url)
    next(iter(client.loader("shapes", recipe="crown-ibp")))
    before, start = process.io_counters().read_bytes, time.perf_counter()
    client.dataset("images", recipe="crown-ibp").__getitems__(np.arange(256) * 1950 + 7)
    seconds, read = time.perf_counter() - start, process.io_counters().read_bytes - before
    return (
        f"256 scattered images of {IMAGES:,}, from a cold disk: {1000 * seconds:.0f} ms, and "
        f"{read / MIB:.0f} of {path.stat().st_size / MIB:,.0f} MiB read"
    )


def captions(service: ServiceProcess) -> str:
    idle, peak, start = private_bytes(service.process.pid), 0, time.perf_counter()
    loader = batchwell.Client(service.url).loader("captions", columns=["caption"], batch_size=256)
    for step, batch in enumerate(loader):
        assert batch.caption[0].startswith(f"{batch.indices[0]} ")
        if step % 200 == 0:
            peak = max(peak, private_bytes(service.process.pid))
    rate = CAPTIONS / (time.perf_counter() - start)
    grown = (peak - idle) / MIB
    return f"{CAPTIONS:,} captions: {rate:,.0f} a second, and {grown:.0f} MiB more private memory"


def main() -> None:
    print(machine())
    with tempfile.TemporaryDirectory() as home:
        store_both(Path(home))
        for measure in (first_batch, captions):
            with ServiceProcess(Path(home), COMMAND) as service:
                print(measure(service))


if __name__ == "__main__":
    main()
