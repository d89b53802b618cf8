"""What buckets cost: making and resuming a loader of 1.3 million samples, and the rate."""

import argparse
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

import numpy as np

import batchwell
from batchwell_service.ingest.importer import import_dataset
from batchwell_service.store.columns.classes import ClassWriter
from batchwell_service.store.columns.image import ImageWriter
from batchwell_service.store.store import Store
from batchwell_service.store.writer import DatasetWriter
from benchmarks.harness import machine
from tests.support.processes import COMMAND, ServiceProcess

SAMPLES, ROUNDS = 1_300_000, 5


def forty_buckets(side: int) -> list[tuple[int, int]]:
    return [(round(side * each), round(side / each)) for each in np.geomspace(0.5, 2, 40)]


def store_tiny_images(store: Store) -> None:
    """They have 400 sizes, which come at random in runs of 20."""
    sides = np.random.default_rng(0).integers(4, 24, (SAMPLES // 20, 2)).tolist()
    with store.workspace() as scratch:
        writer = DatasetWriter(scratch / "built")
        for each in sides:
            writer.column("train", "image", ImageWriter).add(np.zeros((20, 1, *each), np.uint8))
        writer.column("train", "label", ClassWriter).add(np.full(SAMPLES, -1))
        store.commit("many", writer.folder, writer.finish((), {}), False)


def starting_seconds(home: Path, options: dict) -> tuple[float, float]:
    """Return the time to a new loader's first batch, and to a resumed one's, on a new service."""
    seconds, state = [], None
    for skipped in (5000, 0):
        with ServiceProcess(home, COMMAND) as service, batchwell.Client(service.url) as client:
            next(iter(client.loader("shapes", ops="Resize(8)")))
            start = time.perf_counter()
            loader = client.loader("many", columns=["image"], seed=0, **options)
            if state:
                loader.load_state_dict(state)
            next(iter(loader))
            seconds.append(time.perf_counter() - start)
            later = client.loader("many", columns=["image"], seed=0, step=skipped, **options)
            state = later.state_dict()
    return seconds[0], seconds[1]


def rate(client: batchwell.Client, options: dict) -> float:
    loader = client.loader("photos", columns=["image"], batch_size=16, endless=True, **options)
    next(batches := iter(loader))
    start = time.perf_counter()
    return sum(len(batch.indices) for batch in islice(batches, 80)) / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, required=True, help="a folder of JPEG files")
    photos, plain = parser.parse_args().photos, 'Resize({0}, "bicubic"), RandomCrop({0})'.format
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        store_tiny_images(Store(home := Path(folder)))
        import_dataset(Store(home), "photos", photos)
        for name, options in (
            ("one shape", {"ops": plain(32)}),
            ("buckets", {"buckets": forty_buckets(32)}),
        ):
            made, resumed = np.median([starting_seconds(home, options) for _ in range(3)], 0)
            print(f"{name}: {1000 * made:.0f} ms to the first batch, {1000 * resumed:.0f} resumed")
        with (
            ServiceProcess(home, COMMAND) as service,
            batchwell.Client(service.url) as client,
        ):
            both = {"ops": plain(512)}, {"buckets": forty_buckets(512)}
            rates = [[rate(client, each) for each in both] for _ in range(ROUNDS)]
        fixed, bucketed = map(statistics.median, zip(*rates, strict=True))
        print(
            f"one shape: {fixed:,.0f} images/s. Buckets: {bucketed:,.0f}, or {bucketed / fixed:.0%}"
        )


if __name__ == "__main__":
    main()
