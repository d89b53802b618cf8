"""batchwell beside its peers, on the same work in one run. It rewrites docs/performance.md."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from benchmarks import scenarios
from benchmarks.chart import bar_chart
from benchmarks.contenders import DEIT, PRESETS, TRANSFORMS, Work
from benchmarks.harness import (
    MIB,
    Trainer,
    alternate,
    cifar10_service,
    machine,
    photos_service,
    store_latents,
    table,
)
from tests.support.processes import COMMAND, ISOLATED, ROOT, ServiceProcess

_COLUMNS = ["images/s", "batchwell is", "best setting", "CPU, us/image", "peak MiB"]
_RACES = {  # and the option that gives their files
    "cifar10": None,
    "photos": "photos",
    "deit": "photos",
    "dino": "photos",
    "masks": "coco",
    "latents": None,
}
_PHOTO_RACES = {
    "JPEG files": ("flowers", None),
    "decoded pixels, side 256": ("flowers256", 256),
}

Entries = dict[str, tuple[str, list[str]]]  # by name: a contender, and the Python that runs it
Rates = dict[str, dict[str, float]]  # by race and contender


def cifar10_entries(work: Work, peers: str | None) -> Entries:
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
    return entries


def photo_entries(work: Work, peers: str | None) -> Entries:
    here = [sys.executable]
    entries = {"batchwell": ("remote", here)}
    if not work.side:
        entries["DataLoader"] = "photos_dataloader", here
    if not peers:
        return entries
    if not work.side:
        entries["DALI on the CPU"] = "photos_dali", [peers]
    entries["TurboLoader, square" if work.side else "TurboLoader"] = "photos_turboloader", [peers]
    if subprocess.run([peers, "-c", "import ffcv"], capture_output=True).returncode:
        print(f"FFCV is left out, since {peers} cannot import it.", file=sys.stderr)
    else:
        entries["FFCV" if work.side else "FFCV, encoded again"] = "photos_ffcv", [peers]
    return entries


def race(
    service: ServiceProcess, work: Work, entries: Entries, seconds: float = 2
) -> dict[str, Trainer]:
    with ExitStack() as stack:
        trainers = {
            name: stack.enter_context(Trainer(module, work, python))
            for name, (module, python) in entries.items()
        }
        alternate(list(trainers.values()), 5, seconds, service.process.pid)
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


def report(title: str, trainers: dict[str, Trainer]) -> str:
    rows = [describe(name, each, trainers["batchwell"]) for name, each in trainers.items()]
    section = table([title, *_COLUMNS], rows)
    print(section, flush=True)
    return section


def race_photos(photos: Path, peers: str | None) -> list[str]:
    sections = []
    for title, (name, side) in _PHOTO_RACES.items():
        with photos_service(photos, name, side) as service:
            home = str(service.home)
            work = Work("imagenet", 64, service.url, home, name, photos=str(photos), side=side)
            trainers = race(service, work, photo_entries(work, peers))
        sections.append(report(f"`imagenet`, {title}", trainers))
    return sections


def race_deit(photos: Path, peers: str | None) -> str:
    here = [sys.executable]
    entries = {"batchwell": ("remote", here), "DataLoader": ("photos_dataloader", here)}
    entries["Albumentations"] = "deit_albumentations", here
    if peers:
        entries["DALI on the CPU"] = "deit_dali", [peers]
    with photos_service(photos, "flowers", None) as service:
        work = Work(DEIT, 64, service.url, str(service.home), "flowers", photos=str(photos))
        return report(f"`{DEIT}`, JPEG files", race(service, work, entries))


def race_dino(photos: Path, peers: str | None) -> str:
    here = [sys.executable]
    names = {"batchwell": "remote", "DataLoader": "dataloader", "Albumentations": "albumentations"}
    entries = {name: (f"dino_{module}", here) for name, module in names.items()}
    if peers:
        entries["DALI on the CPU"] = "dino_dali", [peers]
    with photos_service(photos, "flowers", None) as service:
        work = Work("", 32, service.url, str(service.home), "flowers", photos=str(photos))
        # A DataLoader gives only a few batches in a second.
        return report("DINO's ten views, JPEG files", race(service, work, entries, seconds=6))


def race_masks(coco: Path) -> str:
    names = {
        "batchwell": "remote",
        "DataLoader with v2": "dataloader",
        "Albumentations": "albumentations",
    }
    entries = {name: (f"masks_{module}", [sys.executable]) for name, module in names.items()}
    with photos_service(coco, "coco", None) as service:
        work = Work("", 32, service.url, str(service.home), "coco", photos=str(coco))
        return report("Photographs with masks", race(service, work, entries))


def race_latents(peers: str | None) -> str:
    here = [sys.executable]
    entries = {"batchwell": ("latents_remote", here), "DataLoader": ("latents_dataloader", here)}
    entries["Hugging Face datasets"] = "latents_datasets", here
    if peers:
        entries |= {
            name: (f"latents_{name.lower()}", [peers]) for name in ("LitData", "Grain", "Lance")
        }
    with tempfile.TemporaryDirectory() as home, ServiceProcess(Path(home), COMMAND) as service:
        return report("Latents", race(service, store_latents(service), entries))


def race_cifar10(service: ServiceProcess, base: Work, peers: str | None, rates: Rates) -> str:
    sections = []
    for recipe in TRANSFORMS + PRESETS:
        work = replace(base, recipe=recipe)
        trainers = race(service, work, cifar10_entries(work, peers))
        sections.append(report(f"`{recipe}`", trainers))
        trainers.pop("bare socket", None)
        rates[f"{recipe}, images/s"] = {name: each.median for name, each in trainers.items()}
    return "\n".join(sections)


def measure(name: str, service: ServiceProcess, work: Work) -> str:
    rows = [row for scenario in scenarios.CLAIMS[name] for row in scenario(service, work)]
    print(section := table(["Case", "Result"], rows), flush=True)
    return section


def rewrite(part: str, text: str) -> None:
    page = ROOT / "docs/performance.md"
    between = rf"(?s)(<!-- {part} -->\n).*?(?=<!-- end -->)"
    rewritten, count = re.subn(between, lambda found: f"{found[1]}\n{text}\n", page.read_text())
    if count != 1:
        raise RuntimeError(f"{page} has no place for {part}")
    page.write_text(rewritten)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, help="its files; else noise of its size")
    parser.add_argument("--photos", type=Path, help="an ImageFolder of JPEGs; else no photo races")
    parser.add_argument("--coco", type=Path, help="photographs beside masks/; else no such race")
    parser.add_argument("--peers", help="a Python with the other loaders, as `make bench` makes")
    parser.add_argument("--only", choices=[*_RACES, *scenarios.CLAIMS], help="print just this")
    args, rates = parser.parse_args(), Rates()
    if args.photos and not args.photos.is_dir():
        parser.error(f"--photos: {args.photos} is not a folder")
    if (needed := _RACES.get(args.only)) and not getattr(args, needed):
        parser.error(f"--only {args.only} needs --{needed}")
    is_whole = not args.only and args.cifar10 and args.photos and args.coco and args.peers
    with cifar10_service(args.cifar10) as service:
        base = Work("crown-ibp", 256, service.url, str(service.home))
        with_photos = replace(base, photos=args.photos and str(args.photos))
        parts = {
            "cifar10": lambda: race_cifar10(service, base, args.peers, rates),
            "photos": lambda: "\n".join(race_photos(args.photos, args.peers)),
            "deit": lambda: race_deit(args.photos, args.peers),
            "dino": lambda: race_dino(args.photos, args.peers),
            "masks": lambda: race_masks(args.coco),
            "latents": lambda: race_latents(args.peers),
            **{name: partial(measure, name, service, with_photos) for name in scenarios.CLAIMS},
        }
        print(f"Measured on {machine()}.\n")
        for name, run in parts.items():
            needed = _RACES.get(name)
            if args.only in (None, name) and (not needed or getattr(args, needed)):
                text = run()
                if is_whole:
                    rewrite(name, text)
    if is_whole:
        rewrite("machine", f"The figures are from {machine()}.\n")
        (ROOT / "docs/throughput.svg").write_text(bar_chart(rates, "batchwell"))


if __name__ == "__main__":
    main()
