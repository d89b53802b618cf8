"""The speed and memory of `create`, and what `add_columns` writes. It needs 12 GB of disk."""

import argparse
import os
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import psutil

import batchwell
from benchmarks.contenders import Work
from benchmarks.harness import MIB, import_into, machine, private_bytes
from benchmarks.ingest import repeat_photographs
from tests.support.processes import COMMAND, ServiceProcess


class Latents:
    def __init__(self, count: int) -> None:
        self._count = count
        self._some = np.random.default_rng(0).random((64, *Work.LATENT_SHAPE)).astype(np.float16)

    def __len__(self) -> int:
        return self._count

    def __getitem__(self, index: int) -> dict:
        return {"z": self._some[index % 64], "label": index % 1000}


def watched(work: Callable[[], object], service: ServiceProcess) -> tuple[float, list[int]]:
    """Return its seconds, and the peak of private memory here and in the service."""
    done, peaks = threading.Event(), [0, 0]

    def watch() -> None:
        while not done.wait(0.2):
            both, theirs = private_bytes(os.getpid()), private_bytes(service.process.pid)
            peaks[:] = map(max, peaks, (both - theirs, theirs))

    threading.Thread(target=watch).start()
    start = time.perf_counter()
    try:
        work()
    finally:
        done.set()
    return time.perf_counter() - start, peaks


def creating(service: ServiceProcess) -> None:
    client = batchwell.Client(service.url)
    for number, count in enumerate((20_000, 20_000, 20_000, 200_000)):
        seconds, peaks = watched(
            lambda n=number, c=count: client.create(f"z{n}", Latents(c)), service
        )
        rate = count * 2 * np.prod(Work.LATENT_SHAPE) / seconds / 1e6
        memory = " + ".join(f"{each / MIB:.0f}" for each in peaks)
        print(f"create, {count:,} latents: {rate:.0f} MB/s, with {memory} MiB of private memory")


def adding(service: ServiceProcess, photos: Path) -> None:
    import_into(
        service.home, "photos", repeat_photographs(photos, service.home / "source", 100_000)
    )
    client, process = batchwell.Client(service.url), psutil.Process(service.process.pid)
    before, start = process.io_counters().write_bytes, time.perf_counter()
    options = {"ops": "CenterCrop(32)", "dtype": "float16", "batch_size": 256}
    client.add_columns("photos", lambda batch: {"z": batch.images}, **options)
    written, column = process.io_counters().write_bytes - before, 100_000 * 3 * 32 * 32 * 2
    print(
        f"add_columns, 100,000 photographs: {written:,} bytes written for a column of {column:,} "
        f"({written / column:.3f}), in {time.perf_counter() - start:.0f} s"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="class folders of JPEGs, to add a column to")
    args = parser.parse_args()
    print(machine())
    with tempfile.TemporaryDirectory() as home, ServiceProcess(Path(home), COMMAND) as service:
        if args.photos:
            adding(service, args.photos)
        else:
            creating(service)


if __name__ == "__main__":
    main()
