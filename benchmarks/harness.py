"""Starts services and trainers, and measures them in alternating rounds."""

import json
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

import numpy as np
import psutil

import batchwell
from benchmarks.contenders import LIKE_CIFAR10, Work
from tests.support.processes import COMMAND, ServiceProcess, environment

MIB = 1 << 20


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{len(psutil.Process().cpu_affinity())} cores of {model[1] if model else 'a CPU'}, "
        f"Python {platform.python_version()}, torch {version('torch')}, numba {version('numba')}"
    )


def import_into(
    home: Path, name: str, source: Path, *options: str, command: Sequence[str] = COMMAND
) -> None:
    command = [*command, "import", name, str(source), *options]
    subprocess.run(command, env=environment(home=home), check=True, capture_output=True)


def write_noise_like_cifar10(folder: Path) -> Path:
    folder.mkdir()
    for seed, name in enumerate([*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]):
        records = np.random.default_rng(seed).integers(0, 256, (10_000, 3073), np.uint8)
        records[:, 0] %= 10
        records.tofile(folder / f"{name}.bin")
    return folder


@contextmanager
def cifar10_service(files: Path | None, **settings: object) -> Iterator[ServiceProcess]:
    """Serve a new store that holds CIFAR-10, or noise of its size."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        import_into(home, LIKE_CIFAR10, files or write_noise_like_cifar10(Path(scratch, "noise")))
        with ServiceProcess(home, COMMAND, **settings) as service:
            yield service


@contextmanager
def photos_service(photos: Path, name: str, side: int | None) -> Iterator[ServiceProcess]:
    """Serve a new store of photographs, as files or resized to a short side, with no cache."""
    with tempfile.TemporaryDirectory() as scratch:
        home = Path(scratch, "home")
        import_into(home, name, photos, *(["--ops", f"Resize({side})"] if side else []))
        with ServiceProcess(home, COMMAND, cache_bytes=0) as service:
            yield service


def store_latents(service: ServiceProcess) -> Work:
    """Give a service 20,000 latents, and return the work of serving them."""
    work, rng = Work("", 256, service.url, str(service.home), "latents"), np.random.default_rng(0)
    latents = (rng.standard_normal(work.LATENT_SHAPE).astype(np.float16) for _ in range(20_000))
    items = ({"z": z, "label": n % 1000} for n, z in enumerate(latents))
    batchwell.Client(service.url).create(work.dataset, items, key="noise")
    return work


def family(pid: int) -> list[psutil.Process]:
    return [parent := psutil.Process(pid), *parent.children(recursive=True)]


def cpu_seconds(pid: int) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in family(pid))


def private_bytes(pid: int) -> int:
    """Anonymous memory, with shared pages divided. Mapped files are the system's to reclaim."""
    total = 0
    with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
        for process in family(pid):
            rollup = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
            total += 1024 * sum(map(int, re.findall(r"Pss_(?:Anon|Shmem):\s*(\d+)", rollup)))
    return total


class Trainer(ExitStack):
    """A contender that waits for its turns, and what they measured."""

    def __init__(self, contender: str, work: Work, python: Sequence[str] = (sys.executable,)):
        super().__init__()
        self._log = self.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        given = {name: value for name, value in asdict(work).items() if value is not None}
        command = [*python, "-m", "benchmarks.trainer", contender, json.dumps(given)]
        pipe = subprocess.PIPE
        self.process = self.enter_context(
            subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._log, text=True)
        )
        self.setting = self.answer()
        self.rates: list[float] = []
        self.cpu_per_image: list[tuple[float, float]] = []  # seconds of the trainer and the service
        self.peak_bytes = [0, 0]

    def ask(self, seconds: float) -> None:
        print(seconds, file=self.process.stdin, flush=True)

    def answer(self) -> str:
        assert self.process.stdout
        if line := self.process.stdout.readline().strip():
            return line
        self._log.seek(0)
        raise RuntimeError(f"the trainer failed:\n{self._log.read()[-3000:]}")

    def take_turn(self, seconds: float, service_pid: int) -> None:
        self.ask(0.4)  # uses up what it prefetched while it waited
        time.sleep(0.3)  # reading the memory's size takes a core, so it is kept out of the timing
        pids = self.process.pid, service_pid
        self.peak_bytes = list(map(max, self.peak_bytes, map(private_bytes, pids)))
        self.answer()
        before = list(map(cpu_seconds, pids))
        self.ask(seconds)
        self.rates.append(rate := float(self.answer()))
        trainer, service = np.subtract(list(map(cpu_seconds, pids)), before) / (rate * seconds)
        self.cpu_per_image.append((trainer, service))
        time.sleep(0.5)  # lets it fill its queues before the next one starts

    @property
    def median(self) -> float:
        return statistics.median(self.rates)

    @property
    def summary(self) -> str:
        return f"{self.median:,.0f} ({min(self.rates):,.0f} to {max(self.rates):,.0f})"


def alternate(trainers: Sequence[Trainer], rounds: int, seconds: float, service_pid: int) -> None:
    """Give each a turn in each round, so that a noisy machine is noisy for all."""
    for _ in range(rounds):
        for trainer in trainers:
            trainer.take_turn(seconds, service_pid)


def table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)
