"""What several commands take, and the store that they then work on."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from batchwell_service.catalogue.library import Library
from batchwell_service.ingest.files.addresses import without_secrets
from batchwell_service.settings import Settings
from batchwell_service.system.terminal import printable

Home = Annotated[Path | None, typer.Option(help="The store's folder.", envvar="BATCHWELL_HOME")]
Name = Annotated[str, typer.Argument(help="A catalogue name, or your own.", metavar="NAME")]


def local_library(home: Path | None, takes_url: bool = False) -> Library:
    settings = Settings.from_flags(home=home)
    if url := os.environ.get("BATCHWELL_URL"):
        way = "give --url" if takes_url else "run it on the service's machine"
        note = f"note: this uses the store in {settings.home}. If the service at "
        print(printable(f"{note}{without_secrets(url)} has another, {way}"), file=sys.stderr)
    return settings.library()
