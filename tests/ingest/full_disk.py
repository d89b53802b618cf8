"""SMALL FILE: fill a small disk in every way, and print JSON. Run it in a mount namespace."""

import dataclasses
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from batchwell import BatchwellError
from batchwell._core.disk import file_digest
from batchwell_service.catalogue.download import Downloader
from batchwell_service.cli.commands import app
from batchwell_service.ingest.published import CATALOGUE
from batchwell_service.store.store import Store
from tests.support.network.mirror import Mirror


def main(small, file):
    """The file has more pixels than the disk has room, and lies beside an archive of itself."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=128k", "tmpfs", small], check=True)
    home, tempfile.tempdir = small / "home", str(small)
    md5s = {file.name: file_digest(file, "md5")}
    CATALOGUE["cifar10"] = dataclasses.replace(CATALOGUE["cifar10"], md5s=md5s)

    def run(*words):
        app(["import", "mine", *map(str, words), "--home", str(home)], standalone_mode=False)

    found = {}
    with Mirror(file.parent) as mirror:
        address, downloader = (
            mirror.url(f"works/x/{file.name}"),
            Downloader(False, [mirror.url("works")]),
        )
        for way, fill in {
            "pixels": lambda: run(file),
            "archive": lambda: run(file.with_suffix(".tar")),
            "address": lambda: run(address),
            "catalogue": lambda: downloader.pull(Store(home), "cifar10", lambda *_: None),
            "dry archive": lambda: run(file.with_suffix(".tar"), "--dry-run"),
            "dry address": lambda: run(address, "--dry-run"),
        }.items():
            try:
                fill()
            except BatchwellError as error:
                left = {path.name for path in small.rglob("*") if path.suffix != ".lock"}
                found[way] = str(error), sorted(left)
    print(json.dumps(found))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
