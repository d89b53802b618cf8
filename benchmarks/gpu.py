"""The Triton kernel beside batched torch on the same card, and beside the CPU kernel."""

import statistics
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial

import torch
import triton

from batchwell._core.values.cuda.launch import Launch
from batchwell_service.engine.backends.cpu import CpuBackend
from batchwell_service.engine.cache import ByteCache
from batchwell_service.engine.engine import Engine
from benchmarks.contenders import Work, remote
from benchmarks.contenders.batched_torch import Batches
from benchmarks.harness import cifar10_service, machine, table
from benchmarks.trainer import warm_rate
from tests.support.data import dataset_of, make_job, random_split
from tests.support.processes import COMMAND, ServiceProcess

_BYTES_PER_IMAGE = 3072 * (1 + 4)  # read as uint8, written as float32
_COLUMNS = ["Triton kernel", "batched torch", "CPU kernel, 1 thread", "HTTP, CUDA", "HTTP, CPU"]


def calls_per_second(work: Callable[[], object], device: torch.device, seconds: float) -> float:
    """The median of three runs. It counts the time that Python takes to launch."""
    synchronize, rates = torch.get_device_module(device).synchronize, []
    work()
    for _ in range(3):
        synchronize()
        calls, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            work()
            calls += 1
        synchronize()
        rates.append(calls / (time.perf_counter() - start))
    return statistics.median(rates)


def main(name: str = "cuda:0", sizes: tuple[int, ...] = (256, 8192), seconds: float = 0.3) -> None:
    device = torch.device(name)
    measure = partial(calls_per_second, device=device, seconds=seconds)
    dataset = dataset_of(random_split(50_000, (3, 32, 32))[0], name="cifar10")
    images = torch.tensor(dataset.split("train").column("image").values, device=device)
    cpu = Engine(CpuBackend(), ByteCache(0))
    source, target = torch.empty((2, 1 << 28), dtype=torch.uint8, device=device)
    bandwidth = 2 * len(source) * measure(partial(target.copy_, source))

    rows = []
    with ExitStack() as services:
        on_cpu = services.enter_context(cifar10_service(None))
        on_gpu = services.enter_context(ServiceProcess(on_cpu.home, COMMAND, device=name))
        for recipe in ("crown-ibp", "realnvp"):
            for size in sizes:
                job = make_job(cpu, dataset, recipe, batch_size=size)
                indices = torch.tensor(job.sampler.indices(0), device=device)
                rates = [
                    size * measure(work)
                    for work in (
                        partial(
                            Launch(job.image.finish, device).run,
                            job.image.finish,
                            images,
                            indices,
                            indices,
                        ),
                        partial(Batches(images, recipe).make, indices),
                        partial(cpu.render, job, [0]),
                    )
                ]
                for service in (on_gpu, on_cpu):
                    with closing(remote.epochs(Work(recipe, size, service.url, ""), "")) as counts:
                        rates.append(warm_rate(counts, 5 * seconds))
                shares = (
                    f"{rates[0] / rates[1]:.1f}x",
                    f"{rates[0] * _BYTES_PER_IMAGE / bandwidth:.0%}",
                )
                rows.append([recipe, size, *(f"{rate:,.0f}" for rate in rates), *shares])
    print(f"{machine()}, Triton {triton.__version__}; the card copies {bandwidth / 1e9:,.0f} GB/s")
    ratios = ["kernel / torch", "of copy bandwidth"]
    print(table(["images/s", "batch", *_COLUMNS, *ratios], rows))


if __name__ == "__main__":
    main()
