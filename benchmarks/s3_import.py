"""The memory of an import of 16 objects of 260 MiB from SeaweedFS. It needs 13 GB of disk."""

import argparse
import io
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import harness
from benchmarks.harness import MIB
from benchmarks.ingest import timed_import
from tests.support.network.seaweed import seaweed
from tests.support.processes import COMMAND, ISOLATED, ROOT

OBJECTS, IMAGES = 16, 22_187  # of 64x64x3 in each, which is 260 MiB


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--other", help="another checkout's `batchwell`, to compare")
    parser.add_argument("--isolated", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if not args.isolated:
        again = [sys.executable, "-m", "benchmarks.s3_import", "--isolated", *sys.argv[1:]]
        sys.exit(subprocess.run([*ISOLATED, *again], cwd=ROOT).returncode)
    print(harness.machine())
    with tempfile.TemporaryDirectory() as scratch, seaweed(Path(scratch, "s3")) as bucket:
        for number in range(OBJECTS):
            images = np.random.default_rng(number).integers(0, 256, (IMAGES, 64, 64, 3), np.uint8)
            np.savez(file := io.BytesIO(), images=images, labels=np.arange(IMAGES) % 10)
            bucket.pipe_file(f"bucket/noise/train-{number:02}.npz", file.getvalue())
        commands = {"this checkout": COMMAND} | ({"the other": [args.other]} if args.other else {})
        for name, command in commands.items():
            with tempfile.TemporaryDirectory() as home:
                seconds, peak = timed_import(Path(home), "noise", "s3://bucket/noise", command)
            print(f"{name}: {seconds:.0f} s, {peak / MIB:,.0f} MiB of private memory", flush=True)


if __name__ == "__main__":
    main()
