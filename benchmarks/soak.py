"""Mixed recipes, seeds, uploads and disconnects for a while. Nothing in the service should grow."""

import argparse
import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import psutil

import batchwell
from batchwell_service.engine.presets import PRESETS
from benchmarks.harness import MIB, cifar10_service, machine, private_bytes, table
from tests.support.careless import STREAM, metrics, send_and_wait, upload
from tests.support.processes import ServiceProcess

_CACHE_BYTES = 128 * MIB  # small enough to fill early, so that eviction is exercised too


def behave_variously(service: ServiceProcess, seed: int, until: float) -> None:
    draw, client = random.Random(seed), batchwell.Client(service.url, retry_for=60)
    while time.monotonic() < until:
        options = {
            "recipe": draw.choice(list(PRESETS)),
            "seed": draw.getrandbits(64),
            "batch_size": draw.randint(1, 512),
            "bits": draw.randint(1, 8),
            "size": draw.choice([None, None, draw.randint(8, 40)]),
            "holdout": draw.choice([0, draw.randint(1, 5000)]),
        }
        loader = client.loader(draw.choice(["cifar10", "shapes"]), framework="numpy", **options)
        *_, batch = islice(loader, draw.randint(1, 30))  # and the rest is abandoned
        if draw.random() < 0.2:
            loader.grid(batch.images[:64])
        with send_and_wait(service, draw.choice([STREAM, upload(MIB) + "x", "GET /"])):
            time.sleep(draw.random() / 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    seconds, rows = 60 * parser.parse_args().minutes, []
    logging.basicConfig()
    with (
        cifar10_service(None, cache_bytes=_CACHE_BYTES) as service,
        ThreadPoolExecutor(4) as threads,
    ):
        process, until = psutil.Process(service.process.pid), time.monotonic() + seconds
        clients = [threads.submit(behave_variously, service, seed, until) for seed in range(4)]
        for fifth in range(1, 6):
            readings = []
            while time.monotonic() < until - seconds * (5 - fifth) / 5:
                memory = private_bytes(process.pid) // MIB
                readings.append((memory, process.num_threads(), process.num_fds()))
                time.sleep(0.5)
            spans = (f"{min(each)} to {max(each)}" for each in zip(*readings, strict=True))
            rows.append([f"{seconds * fifth / 300:g}", *spans])
        for client in clients:
            client.result()
        time.sleep(1)
        totals = metrics(service)
    print(machine())
    print(table(["Up to minute", "Private MiB", "Threads", "Descriptors"], rows))
    requests = sum(count for name, count in totals.items() if name.startswith("requests_total"))
    print(
        f"{requests:,.0f} requests, {totals['sent_bytes_total'] / 1e9:,.0f} GB sent, "
        f"{totals['failures_total']:.0f} failures, {totals['in_flight_bytes']:.0f} bytes in flight"
    )


if __name__ == "__main__":
    main()
