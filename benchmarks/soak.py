"""Mixed recipes, ops, photographs, lists and disconnects for a while. Nothing should grow."""

import argparse
import logging
import random
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any

import psutil

import batchwell
from batchwell_service.engine.presets import PRESETS
from benchmarks.contenders import LIKE_CIFAR10
from benchmarks.harness import MIB, cifar10_service, import_into, machine, private_bytes, table
from tests.support.files.photographs import photograph
from tests.support.network.careless import STREAM, metrics, send_and_wait, upload
from tests.support.processes import ServiceProcess

_CACHE_BYTES = 128 * MIB  # small enough to fill early, so that eviction is exercised too
_PHOTOS = 200
_OPS = ["RandAugment()", "ColorJitter(0.4, 0.4, 0.4, 0.1)", "GaussianBlur(5)", "RandomRotation(20)"]


def some_options(draw: random.Random, photos: bool) -> dict[str, Any]:
    options = {
        "recipe": draw.choice([name for name in PRESETS if not PRESETS[name].ops]),
        "seed": draw.getrandbits(64),
        "batch_size": draw.randint(1, 32 if photos else 512),
        "bits": draw.randint(1, 8),
    }
    if photos or draw.random() < 0.5:
        crop = f"RandomResizedCrop({draw.randint(16, 224 if photos else 40)})"
        options["ops"] = ", ".join([crop, *draw.sample(_OPS, draw.randint(0, 2))])
    elif draw.random() < 0.5:
        options["size"] = draw.randint(8, 40)
    count = draw.randint(1, 20_000)
    selections = [
        {"holdout": draw.randrange(_PHOTOS if photos else 5000)},
        {"indices": draw.choices(range(_PHOTOS), k=count)},
        {"indices": draw.choices(range(_PHOTOS), k=count), "weights": [*range(1, count + 1)]},
    ]
    return options | draw.choice(selections)


def behave_variously(service: ServiceProcess, seed: int, until: float) -> None:
    draw = random.Random(seed)
    while time.monotonic() < until:
        name = draw.choice([LIKE_CIFAR10, "shapes", "photos"])
        with batchwell.Client(service.url, retry_for=60, job=f"job {draw.random()}") as client:
            loader = client.loader(name, framework="numpy", **some_options(draw, name == "photos"))
            *_, batch = islice(loader, draw.randint(1, 30))  # and the rest is abandoned
        if draw.random() < 0.2:
            loader.grid(batch.images[:64])
        with send_and_wait(service, draw.choice([STREAM, upload(MIB) + "x", "GET /"])):
            time.sleep(draw.random() / 20)


def write_photographs(parent: Path) -> Path:
    (folder := parent / "photos").mkdir()
    for number in range(_PHOTOS):
        photograph(240 + number, 500).save(folder / f"{number}.jpg")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--photos", type=Path, help="a folder of 200+ JPEGs; else generated ones")
    args = parser.parse_args()
    seconds, rows = 60 * args.minutes, []
    logging.basicConfig()
    with (
        cifar10_service(None, cache_bytes=_CACHE_BYTES) as service,
        ThreadPoolExecutor(4) as threads,
    ):
        import_into(service.home, "photos", args.photos or write_photographs(service.home.parent))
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
