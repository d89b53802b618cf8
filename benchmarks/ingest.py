"""How long an import takes and how much memory, up to ImageNet32's size. It needs 10 GB of disk."""

import argparse
import hashlib
import itertools
import os
import pickle
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import batchwell
from batchwell_service.ingest.layouts import image_folders
from batchwell_service.ingest.source.flags import Flags
from batchwell_service.ingest.source.tree import FileTree
from benchmarks import harness
from benchmarks.contenders import LIKE_CIFAR10, Work
from benchmarks.harness import MIB, Trainer
from tests.support.processes import COMMAND, ServiceProcess, environment

IMAGENET = 1_281_167


def timed_import(
    home: Path, name: str, source: Path | str, program: Sequence[str] = COMMAND
) -> tuple[float, int]:
    """Return the whole command's seconds, and its peak of private memory."""
    command, peak = [*program, "import", name, str(source), "--replace"], 0
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment(home=home), stdout=subprocess.DEVNULL) as run:
        while run.poll() is None:
            peak = max(peak, harness.private_bytes(run.pid))
            time.sleep(0.02)
    if run.returncode:
        raise RuntimeError(f"{source} did not import")
    return time.perf_counter() - start, peak


def read_hash_write(source: Path, target: Path) -> float:
    """The least that an import could do. It too ends with the bytes safely on disk."""
    start, digest = time.perf_counter(), hashlib.sha256()
    with target.open("wb") as out:
        for path in source.glob("*.bin"):
            digest.update(data := path.read_bytes())
            out.write(data)
        os.fsync(out.fileno())
    seconds = time.perf_counter() - start
    target.unlink()
    return seconds


def write_imagenet_pickles(folder: Path, count: int) -> Path:
    folder.mkdir()
    sizes = {f"train_data_batch_{n + 1}": len(range(n, count, 10)) for n in range(10)}
    for seed, (name, size) in enumerate({**sizes, "val_data": count * 50_000 // IMAGENET}.items()):
        data = np.random.default_rng(seed).integers(0, 256, (size, 3072), np.uint8)
        with (folder / name).open("wb") as file:
            pickle.dump({"data": data, "labels": (np.arange(size) % 1000 + 1).tolist()}, file, 4)
    return folder


def repeat_photographs(photos: Path, folder: Path, count: int) -> Path:
    files = sorted(photos.resolve().glob("*/*"))
    for number in range(count):
        file = files[number % len(files)]
        (folder / file.parent.name).mkdir(parents=True, exist_ok=True)
        (folder / file.parent.name / f"{number}{file.suffix}").symlink_to(file)
    return folder


def photographs(photos: Path, scratch: Path) -> None:
    home = scratch / "home"
    for count in (25_000, 100_000):
        source = repeat_photographs(photos, scratch / str(count), count)
        seconds, peak = timed_import(home, f"photos{count}", source)
        print(f"{count:,} photographs: {seconds:.0f} s, {peak / MIB:.0f} MiB of private memory")
    (stored,) = home.glob("datasets/photos100000/*/train-images.npy")
    with ServiceProcess(home, COMMAND, cache_bytes=0) as service, stored.open("rb") as file:
        options = {"recipe": "imagenet", "batch_size": 64}
        loader = batchwell.Client(service.url).loader("photos100000", **options)
        for page_cache in ("cold", "warm") * 2:  # the same 12,800 images each time
            if page_cache == "cold":
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            loader.set_epoch(0)
            start = time.perf_counter()
            images = sum(len(batch.images) for batch in itertools.islice(loader, 200))
            print(
                f"{page_cache} page cache: {images / (time.perf_counter() - start):,.0f} images/s"
            )


def table_joins(scratch: Path) -> None:
    """Read a table and join it to images that exist only as names. No file is decoded."""
    rows = np.random.default_rng(0).permutation(1_300_000).tolist()
    kinds = {
        "path,label": lambda n, c: (f"train/{c}/{c}_{n}.JPEG",) * 2,
        "id,label": lambda n, c: (f"train/{n * 2654435761:016x}.jpg", f"{n * 2654435761:016x}"),
    }
    for header, names in kinds.items():
        files, lines = [], [header]
        for number in rows:
            file, cell = names(number, label := f"n{number % 1000:08}")
            files.append(file)
            lines.append(f"{cell},{label}")
        (scratch / "labels.csv").write_text("\n".join(lines))
        files = "\n".join(sorted([*files, "labels.csv"])).split("\n")  # in order in memory too
        tree = FileTree("big", {"": scratch}, files, scratch, Flags())
        _ = tree.images, tree.others
        start = time.process_time()
        contents = image_folders.read(tree)
        seconds = time.process_time() - start
        print(f"{header}: {contents.count:,} rows, {seconds:.1f} s of CPU")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, help="its .bin files; else noise of its size")
    parser.add_argument("--photos", type=Path, help="class folders of JPEGs, to measure instead")
    parser.add_argument("--tables", action="store_true", help="measure label tables instead")
    args = parser.parse_args()
    print(harness.machine())
    with tempfile.TemporaryDirectory() as temporary:
        scratch, home = Path(temporary), Path(temporary, "home")
        if args.tables:
            return table_joins(scratch)
        if args.photos:
            return photographs(args.photos, scratch)
        files = args.cifar10 or harness.write_noise_like_cifar10(scratch / "noise")
        rounds = [
            (timed_import(home, LIKE_CIFAR10, files)[0], read_hash_write(files, scratch / "copy"))
            for _ in range(5)
        ]
        ours, floor = map(statistics.median, zip(*rounds, strict=True))
        print(f"CIFAR-10: {ours:.2f} s, {ours / floor:.1f}x read, hash and write ({floor:.2f} s)")

        for name, count in (("quarter", IMAGENET // 4), ("half", IMAGENET // 2), ("big", IMAGENET)):
            seconds, peak = timed_import(home, name, write_imagenet_pickles(scratch / name, count))
            print(f"{count:,} images: {seconds:.1f} s, {peak / MIB:.0f} MiB of private memory")
            shutil.rmtree(scratch / name)
            if name != "big":
                shutil.rmtree(home / "datasets" / name)

        with ServiceProcess(home, COMMAND) as service:
            for recipe in ("crown-ibp", "realnvp"):
                works = (Work(recipe, 256, service.url, "", name) for name in ("big", LIKE_CIFAR10))
                with Trainer("remote", next(works)) as big, Trainer("remote", next(works)) as small:
                    harness.alternate([big, small], 5, 2, service.process.pid)
                print(
                    f"{recipe}: {big.summary}, {big.median / small.median:.0%} of {small.summary}"
                )


if __name__ == "__main__":
    main()
