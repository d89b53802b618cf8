"""Images per second beside torch's DataLoader, on the same work."""

import argparse
from pathlib import Path

from benchmarks.contenders import Work
from benchmarks.harness import Trainer, alternate, cifar10_service, machine


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar10", type=Path, help="its files; without them, noise of its size")
    print(machine())
    with cifar10_service(parser.parse_args().cifar10) as service:
        for recipe in ("crown-ibp", "realnvp"):
            work = Work(recipe, 256, service.url, str(service.home))
            with Trainer("remote", work) as ours, Trainer("dataloader", work) as theirs:
                alternate([ours, theirs], 3, 2, service.process.pid)
            print(f"{recipe}: {ours.summary}; DataLoader, {theirs.setting}: {theirs.summary}")


if __name__ == "__main__":
    main()
