"""What matters beside raw speed. Each function returns rows of (case, result)."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import psutil

import batchwell
from benchmarks.contenders import CORES, LIKE_CIFAR10, OPAQUE, Work, remote
from benchmarks.harness import MIB, Trainer, alternate, import_into, private_bytes, store_latents
from benchmarks.training import training
from tests.support.data import put, random_split
from tests.support.processes import COMMAND, ISOLATED, ServiceProcess

Rows = list[tuple[str, str]]

_GIGABIT_RATE = 1e9 / 8 / 3072


def _pair(service: ServiceProcess, ours: Trainer, theirs: Trainer) -> str:
    with ours, theirs:
        alternate([ours, theirs], 3, 2, service.process.pid)
    return f"{ours.median / theirs.median:.2f}x: {ours.summary} against {theirs.summary}"


def small_batches_and_datasets(service: ServiceProcess, base: Work) -> Rows:
    rows = []
    for case, contender, size in (
        ("Batch 32", "remote", 32),
        ("`dataset.dataloader()`", "remote_dataset", 256),
    ):
        for recipe in ("crown-ibp", "realnvp"):
            work = replace(base, recipe=recipe, batch_size=size)
            result = _pair(service, Trainer(contender, work), Trainer("dataloader", work))
            rows.append((f"{case}, `{recipe}`, against torchvision", result))
    return rows


def one_changed_line(service: ServiceProcess, base: Work) -> Rows:
    """The running service takes no part."""
    cases = {"CIFAR-10, `crown-ibp`": ("dataloader", replace(base, photos=None))}
    if base.photos:
        cases["JPEG files, `imagenet`"] = (
            "photos_dataloader",
            replace(base, recipe="imagenet", batch_size=64),
        )
    rows = []
    for case, (theirs, work) in cases.items():
        rounds = [[_to_first_batch(each, work) for each in ("one_line", theirs)] for _ in range(6)]
        ours, torchs = map(statistics.median, zip(*rounds[1:], strict=True))
        start = f"{ours / torchs:.2f}x as long: {ours:.1f} s against {torchs:.1f}"
        start += f". Its first run took {rounds[0][0]:.1f} s"
        rate = _pair(service, Trainer("one_line", work), Trainer(theirs, work))
        rows.append((f"`batchwell.DataLoader` on {case}, against torch's", rate))
        rows.append(("From that script's start to its first batch", start))
    return rows


def _to_first_batch(contender: str, work: Work) -> float:
    command = [sys.executable, "-m", "benchmarks.first_batch", contender, json.dumps(asdict(work))]
    start, quiet = time.perf_counter(), {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **quiet) as script:
        if not script.stdout.readline():
            raise RuntimeError(f"{command} gave no batch")
        seconds = time.perf_counter() - start
    time.sleep(0.5)  # for its service to end
    return seconds


def local_steps(service: ServiceProcess, base: Work) -> Rows:
    """The service runs none of the transform. Photographs take part if there are any."""
    cases = {"CIFAR-10": ("dataloader", replace(base, recipe=f"{OPAQUE}crown-ibp"))}
    if base.photos:
        import_into(service.home, "photos", Path(base.photos))
        work = replace(base, recipe=f"{OPAQUE}imagenet", dataset="photos", batch_size=64)
        # That DataLoader too goes from one short epoch into the next.
        cases["JPEG files"] = "photos_dataloader", replace(work, choosing="`endless`")
    rows = []
    for case, (contender, work) in cases.items():
        work = replace(work, workers=CORES)
        result = _pair(service, ours := Trainer("remote", work), theirs := Trainer(contender, work))
        cpu = (1e6 * statistics.median(map(sum, each.cpu_per_image)) for each in (ours, theirs))
        result += "; CPU, us/image: {:.0f} against {:.0f}".format(*cpu)
        rows.append((f"A lambda on {case}, against a DataLoader, with {CORES} workers", result))
    return rows


def resizing(service: ServiceProcess, base: Work) -> Rows:
    put(service.home, "digits", {"train": random_split(60_000, (1, 28, 28))})
    work = replace(base, recipe="standard", dataset="digits")
    result = _pair(service, Trainer("remote", replace(work, size=32)), Trainer("remote", work))
    return [("MNIST's shape at `size=32`, against 28", result)]


def choosing(service: ServiceProcess, base: Work) -> Rows:
    with ExitStack() as stack:
        plain, *others = (
            stack.enter_context(Trainer("remote", replace(base, choosing=each)))
            for each in (None, *remote.CHOICES)
        )
        alternate([plain, *others], 7, 1, service.process.pid)
    shares = {
        name: statistics.median(np.divide(trainer.rates, plain.rates))
        for name, trainer in zip(remote.CHOICES, others, strict=True)
    }
    case = f"The slowest of {len(shares)} ways to choose samples, against a plain loader"
    slowest = min(shares, key=shares.__getitem__)
    waits: dict[int, list[float]] = {0: [], 40_000_000: []}
    for _ in range(30):
        for step, seconds in waits.items():
            loader = batchwell.Client(base.url).loader(
                LIKE_CIFAR10, endless=True, batch_size=256, step=step
            )
            start, batches = time.perf_counter(), iter(loader)
            next(batches)
            seconds.append(time.perf_counter() - start)
            del batches
            time.sleep(0.02)
    first, far = (f"{1000 * statistics.median(each):.1f} ms" for each in waits.values())
    return [
        (case, f"{shares[slowest]:.0%}, with {slowest}"),
        ("An endless loader's step 40,000,000", f"{far}, against {first} for step 0"),
    ]


def crowd(service: ServiceProcess, base: Work) -> Rows:
    rows = []
    for recipe in ("crown-ibp", "realnvp"):
        with ExitStack() as stack:
            work = replace(base, recipe=recipe, framework="numpy")
            trainers = [stack.enter_context(Trainer("remote", work)) for _ in range(32)]
            totals, slowest = [], []
            for _ in range(3):
                trainers[0].take_turn(2, service.process.pid)
                for seconds in (1, 5):  # the first uses up what they prefetched
                    for trainer in trainers:
                        trainer.ask(seconds)
                for _ in range(2):
                    rates = [float(trainer.answer()) for trainer in trainers]
                totals.append(sum(rates))
                slowest.append(min(rates) / statistics.mean(rates))
                time.sleep(1)
        total, alone = statistics.median(totals), trainers[0].median
        result = (
            f"{total / alone:.0%} of one in total ({total:,.0f} against {alone:,.0f}); "
            f"the slowest gets {min(slowest):.0%} of the mean"
        )
        rows.append((f"32 trainers at once, `{recipe}`", result))
    return rows


def resuming(_service: ServiceProcess, base: Work) -> Rows:
    loader = batchwell.Client(base.url).loader(LIKE_CIFAR10, recipe="realnvp", batch_size=256)
    waits: dict[int, list[float]] = {offset: [] for offset in (0, 256, 25_000, 49_000)}
    for epoch in range(40):
        for offset, seconds in waits.items():
            loader.load_state_dict({**loader.state_dict(), "epoch": epoch, "offset": offset})
            start, batches = time.perf_counter(), iter(loader)
            next(batches)
            seconds.append(time.perf_counter() - start)
            del batches
            time.sleep(0.02)
    first, *resumed = (f"{1000 * statistics.median(each):.1f}" for each in waits.values())
    result = f"{', '.join(resumed)} ms, against {first} ms at the start"
    return [("First batch after a resume at sample 256, 25,000 and 49,000", result)]


def memory(service: ServiceProcess, _base: Work) -> Rows:
    with ServiceProcess(service.home, COMMAND) as fresh:
        idle, extra = private_bytes(fresh.process.pid), []
        loader = batchwell.Client(fresh.url).loader(LIKE_CIFAR10, recipe="realnvp", batch_size=256)
        for _ in range(200):
            for step, _ in enumerate(loader):
                if step == 100:
                    extra.append((private_bytes(fresh.process.pid) - idle) / MIB)
    result = (
        f"{max(extra[:20]):.0f} MiB in epochs 1 to 20 and {max(extra[20:]):.0f} MiB up to 200, "
        f"over {idle / MIB:.0f} MiB idle"
    )
    return [("The service's extra private memory with one trainer", result)]


def gigabit(service: ServiceProcess, _base: Work) -> Rows:
    with tempfile.NamedTemporaryFile("r") as result:
        command = [
            *ISOLATED,
            sys.executable,
            "-m",
            "benchmarks.scenarios",
            service.home,
            result.name,
        ]
        subprocess.run(command, check=True)
        return json.load(result)


def _on_a_slow_link(home: Path) -> Rows:
    """Runs in a network namespace of its own, whose loopback it slows down."""
    if [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        raise RuntimeError("this would slow down the machine's own loopback")
    throttle = "tc qdisc add dev lo root tbf rate 1gbit burst 256kb latency 50ms"
    subprocess.run(throttle.split(), check=True)
    rows = []
    with ServiceProcess(home, COMMAND) as service:
        for recipe in ("crown-ibp", "glow", "realnvp"):
            with Trainer("remote", Work(recipe, 256, service.url, "")) as trainer:
                alternate([trainer], 3, 4, service.process.pid)
            result = f"{trainer.median / _GIGABIT_RATE:.1%} of the link: {trainer.summary}"
            rows.append((f"1 Gbit/s, `{recipe}`", result))
        work = store_latents(service)
    # Only its owner's service names its files, which the client would read in place of the link.
    with (
        ServiceProcess(home, COMMAND, no_auth=True) as service,
        Trainer("latents_remote", replace(work, url=service.url)) as trainer,
    ):
        alternate([trainer], 3, 4, service.process.pid)
    share = trainer.median * work.latents()[0][0].nbytes * 8 / 1e9
    return [*rows, ("1 Gbit/s, latents", f"{share:.1%} of the link: {trainer.summary}")]


CLAIMS = {  # each is a table of docs/performance.md
    "one-line": [one_changed_line],
    "uses": [small_batches_and_datasets, local_steps, training],
    "options": [resizing, choosing, resuming],
    "gigabit": [gigabit],
    "crowd": [crowd, memory],
}

if __name__ == "__main__":
    Path(sys.argv[2]).write_text(json.dumps(_on_a_slow_link(Path(sys.argv[1]))))
