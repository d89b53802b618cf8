"""This checkout's rates beside those of another, which has a .venv of its own."""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.contenders import LIKE_CIFAR10, PRESETS, TRANSFORMS, Work, remote
from benchmarks.harness import Trainer, import_into, machine, write_noise_like_cifar10
from tests.support.data import random_split
from tests.support.processes import ServiceProcess


def cases(has_photos: bool) -> Iterator[tuple[str, str, Work]]:
    """Yield a name, a contender and its work for each of `make bench`'s rates of one trainer."""
    base = Work("crown-ibp", 256, "", "")
    for recipe in TRANSFORMS + PRESETS:
        yield recipe, "remote", replace(base, recipe=recipe)
    for recipe in PRESETS:
        yield f"{recipe}, batch 32", "remote", replace(base, recipe=recipe, batch_size=32)
        yield f"{recipe}, dataset", "remote_dataset", replace(base, recipe=recipe)
    yield "size=32", "remote", replace(base, recipe="standard", dataset="digits", size=32)
    for choice in remote.CHOICES:
        yield choice, "remote", replace(base, choosing=choice)
    for name in ("files", "pixels") if has_photos else ():
        yield f"photographs as {name}", "remote", Work("imagenet", 64, "", "", name)


def rate(trainer: Trainer, seconds: float) -> float:
    for turn in (0.1, seconds):  # the first uses up what it prefetched
        trainer.ask(turn)
        answer = trainer.answer()
    time.sleep(0.1)  # it fills its queue again
    return float(answer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path)
    parser.add_argument("--cifar10", type=Path, help="its files; else noise of its size")
    parser.add_argument("--photos", type=Path, help="an ImageFolder of JPEGs")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of the cases' names")
    args = parser.parse_args()
    other = args.other.resolve()
    pythons = [sys.executable], ["env", "-C", str(other), str(other / ".venv/bin/python")]
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        commands = [[*python, "-m", "batchwell_service"] for python in pythons]
        homes = [Path(scratch, name) for name in ("ours", "theirs")]  # their formats may differ
        np.savez(digits := Path(scratch, "digits.npz"), *random_split(60_000, (28, 28)))
        sources = {LIKE_CIFAR10: [args.cifar10 or write_noise_like_cifar10(Path(scratch, "in"))]}
        sources["digits"] = [digits]
        if args.photos:
            sources |= {"files": [args.photos], "pixels": [args.photos, "--ops", "Resize(256)"]}
        for home, command in zip(homes, commands, strict=True):
            for name, (source, *flags) in sources.items():
                import_into(home, name, source.resolve(), *flags, command=command)
        print(f"{machine()}\n\n| Case | This | The other | Median ratio |\n|---|---|---|---|")
        cached, uncached = (
            [
                stack.enter_context(ServiceProcess(*each, **settings))
                for each in zip(homes, commands, strict=True)
            ]
            for settings in ({}, {"cache_bytes": 0})
        )
        for name, contender, work in cases(bool(args.photos)):
            if not any(part in name for part in args.only):
                continue
            services = uncached if work.recipe == "imagenet" else cached
            with ExitStack() as running:
                ours, theirs = (
                    running.enter_context(Trainer(contender, replace(work, url=each.url), python))
                    for each, python in zip(services, pythons, strict=True)
                )
                for number in range(args.rounds):
                    for trainer in (ours, theirs)[:: -1 if number % 2 else 1]:
                        trainer.rates.append(rate(trainer, 0.6))
            ratio = statistics.median(np.divide(ours.rates, theirs.rates))
            print(f"| {name} | {ours.summary} | {theirs.summary} | {ratio:.3f} |", flush=True)


if __name__ == "__main__":
    main()
