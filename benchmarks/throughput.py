"""batchwell beside its peers, on the same work in one run. It rewrites docs/performance.md."""

import argparse
import re
import statistics
import sys
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks import scenarios
from benchmarks.chart import bar_chart
from benchmarks.contenders import PRESETS, TRANSFORMS, Work
from benchmarks.harness import MIB, Trainer, alternate, cifar10_service, machine, table
from tests.support.processes import ISOLATED, ROOT, ServiceProcess

_COLUMNS = ["images/s", "batchwell is", "best setting", "CPU, us/image", "peak MiB"]
_RACES = {None: TRANSFORMS + PRESETS, "transforms": TRANSFORMS, "races": PRESETS}


def race(service: ServiceProcess, work: Work, peers: str | None) -> dict[str, Trainer]:
    here = [sys.executable]
    entries = {"batchwell": ("remote", here), "DataLoader": ("dataloader", here)}
    if work.recipe in TRANSFORMS:
        entries["Albumentations"] = "albumentations_loader", here
    else:
        entries["batched torch"] = "batched_torch", here
        if peers:
            entries["tf.data service"] = "tf_service", [*ISOLATED, peers]
            entries["DALI on the CPU"] = "dali", [peers]
        entries["bare socket"] = "bare_socket", here
    with ExitStack() as stack:
        trainers = {
            name: stack.enter_context(Trainer(module, work, python))
            for name, (module, python) in entries.items()
        }
        alternate(list(trainers.values()), 5, 2, service.process.pid)
    return trainers


def describe(name: str, trainer: Trainer, ours: Trainer) -> list[str]:
    ends = 2 if trainer is ours else 1  # a peer's servers are its trainer's children
    cpu = (
        f"{1e6 * statistics.median(end):.1f}" for end in zip(*trainer.cpu_per_image, strict=True)
    )
    peak = (f"{nbytes / MIB:,.0f}" for nbytes in trainer.peak_bytes)
    ratio = "" if trainer is ours else f"{ours.median / trainer.median:.2f}x"
    costs = (" + ".join(list(each)[:ends]) for each in (cpu, peak))
    return [name, trainer.summary, ratio, trainer.setting, *costs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, help="its files; else noise of its size")
    parser.add_argument("--peers", help="a Python that has TensorFlow and DALI")
    parser.add_argument(
        "--only", help="print just transforms, races (of presets), or a function of scenarios.py"
    )
    args = parser.parse_args()
    data = "the real CIFAR-10" if args.cifar10 else "noise of CIFAR-10's size"
    sections, rates = [f"Measured on {machine()}, with {data}.\n"], {}
    with cifar10_service(args.cifar10) as service:
        base = Work("crown-ibp", 256, service.url, str(service.home))
        for recipe in _RACES.get(args.only, ()):
            trainers = race(service, replace(base, recipe=recipe), args.peers)
            rows = [describe(name, each, trainers["batchwell"]) for name, each in trainers.items()]
            sections.append(table([f"`{recipe}`", *_COLUMNS], rows))
            print(sections[-1], flush=True)
            trainers.pop("bare socket", None)
            rates[f"{recipe}, images/s"] = {name: each.median for name, each in trainers.items()}
        chosen = [each for each in scenarios.ALL if args.only in (None, each.__name__)]
        rows = [row for scenario in chosen for row in scenario(service, base)]
        sections.append(table(["Case", "Result", "Target"], rows))
        print(sections[-1])
    if args.peers and not args.only:
        (ROOT / "docs/throughput.svg").write_text(bar_chart(rates, "batchwell"))
        page, results = ROOT / "docs/performance.md", "\n".join(sections)
        between = r"(?s)(?<=<!-- make bench -->\n).*(?=<!-- end -->)"
        page.write_text(re.sub(between, lambda _: f"\n{results}\n", page.read_text()))


if __name__ == "__main__":
    main()
