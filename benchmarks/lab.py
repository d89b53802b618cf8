"""Many jobs on one service: waits beside costly requests, shares of the cores, and memory."""

import argparse
import select
import statistics
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import httpx

import batchwell
from benchmarks.contenders import LIKE_CIFAR10, Work
from benchmarks.harness import MIB, Trainer, cifar10_service, import_into, machine, table
from benchmarks.scenarios import Rows
from tests.support.network.careless import metrics
from tests.support.network.crowd import PeakMemory, ask_cheaply, in_lock_step, start_costly
from tests.support.processes import COMMAND, ServiceProcess, wait_until


def beside_costly_requests(service: ServiceProcess) -> Rows:
    waits, stops = defaultdict(list), []
    with httpx.Client(base_url=service.url, timeout=60) as http:
        list(ask_cheaply(http))
        for _ in range(5):
            with ExitStack() as stack:
                costly = start_costly(service, stack)
                while not select.select(costly, [], [], 0.05)[0]:  # until the first is answered
                    asked = time.perf_counter()
                    for what, expected, status in ask_cheaply(http):
                        assert status == expected, what
                        answered = time.perf_counter()
                        waits[what].append(answered - asked)
                        asked = answered
            gone = time.perf_counter()
            wait_until(lambda: metrics(service)["in_flight_bytes"] == 0)
            stops.append(time.perf_counter() - gone)
    rows = [(f"Beside six costly requests, {what}", _span(each)) for what, each in waits.items()]
    return [*rows, ("Their work stops after their clients have gone", _span(stops))]


def _span(seconds: list[float]) -> str:
    median, longest = 1000 * statistics.median(seconds), 1000 * max(seconds)
    return f"{median:.0f} ms, and at most {longest:.0f} ms, of {len(seconds)}"


def beside_a_photo_trainer(service: ServiceProcess) -> Rows:
    rows = []
    with Trainer("remote", Work("imagenet", 64, service.url, "", "photos")) as photos:
        for recipe in ("crown-ibp", "realnvp"):
            with Trainer("remote", Work(recipe, 256, service.url, "")) as cifar:
                rounds = [
                    (*_rates(cifar), *_rates(photos), *_rates(cifar, photos)) for _ in range(5)
                ]
            alone, photos_alone, beside, photos_beside = map(
                statistics.median, zip(*rounds, strict=True)
            )
            result = (
                f"{beside / alone:.0%} of its rate alone ({beside:,.0f} of {alone:,.0f}). "
                f"The photo trainer keeps {photos_beside / photos_alone:.0%}"
            )
            rows.append((f"A CIFAR-10 trainer, `{recipe}`, beside a photo trainer", result))
    return rows


def _rates(*trainers: Trainer) -> list[float]:
    for seconds in (1, 2):  # the first uses up what they prefetched
        for trainer in trainers:
            trainer.ask(seconds)
        rates = [float(trainer.answer()) for trainer in trainers]
    time.sleep(1.5)  # lets them fill their queues
    return rates


def ranks_in_lock_step(service: ServiceProcess) -> Rows:
    rows = []
    for budget, name, options in (
        (13, LIKE_CIFAR10, {"recipe": "realnvp", "batch_size": 256, "wire": "values"}),
        (64, "photos", {"recipe": "imagenet", "batch_size": 32, "indices": [*range(200)] * 20}),
    ):
        limits = {"max_in_flight_bytes": budget * MIB, "cache_bytes": MIB}
        with ServiceProcess(service.home, COMMAND, **limits) as small:
            client = batchwell.Client(small.url)
            list(client.loader(name, recipe=options["recipe"], limit=1))
            loaders = [client.loader(name, rank=n, world_size=12, **options) for n in range(12)]
            peak, began = PeakMemory(small.process.pid), time.perf_counter()
            steps = len(in_lock_step(loaders))
            seconds, totals = time.perf_counter() - began, metrics(small)
            result = (
                f"An epoch of {steps} steps in {seconds:.1f} s, with "
                f"{totals.get('dropped_connections_total stalled_reader', 0):.0f} stalls, and a "
                f"peak of {peak.nbytes / MIB:.0f} MiB over idle"
            )
        rows.append((f"Twelve ranks in lock-step, {name}, with a budget of {budget} MiB", result))
    return rows


def main() -> None:
    cases = (beside_costly_requests, beside_a_photo_trainer, ranks_in_lock_step)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, help="its files; else noise of its size")
    parser.add_argument("--photos", type=Path, required=True, help="an ImageFolder of 200+ JPEGs")
    parser.add_argument("--only", choices=[each.__name__ for each in cases])
    args = parser.parse_args()
    with cifar10_service(args.cifar10, cache_bytes=0) as service:
        import_into(service.home, "photos", args.photos)
        chosen = [each for each in cases if args.only in (None, each.__name__)]
        rows = [row for case in chosen for row in case(service)]
    print(machine())
    print(table(["Case", "Result"], rows))


if __name__ == "__main__":
    main()
