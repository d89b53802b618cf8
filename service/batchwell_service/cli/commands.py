"""The subcommands. Each imports what it needs as it runs, since torch takes seconds to load."""

import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer
from tqdm import tqdm

from batchwell._core.protocol.descriptions import DatasetInfo, JobInfo
from batchwell._core.schema import IMAGE
from batchwell.client import Client
from batchwell.errors import DatasetUnavailable, NotFound
from batchwell_service.catalogue.library import Library
from batchwell_service.cli import reports
from batchwell_service.cli.importing import import_
from batchwell_service.cli.options import Home, Name, local_library
from batchwell_service.ingest.published import canonical
from batchwell_service.settings import Settings
from batchwell_service.store.version import StoredVersion
from batchwell_service.system.progress import Report
from batchwell_service.system.terminal import printable

app = typer.Typer(
    help="Serve preprocessed image batches over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Url = Annotated[str | None, typer.Option(help="Ask this service, not the store on this machine.")]

_TOP_SECONDS, _CLEAR_SCREEN = 2, "\x1b[H\x1b[2J"


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks one.", show_default="8000")] = None,
    device: Annotated[
        str | None,
        typer.Option(help="auto, cpu, cuda or cuda:N. auto takes a GPU.", show_default="auto"),
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its PEM private key.")] = None,
    no_auth: Annotated[
        bool | None, typer.Option("--no-auth", help="Serve anyone, without a token.")
    ] = None,
    home: Home = None,
) -> None:
    """Run the service. BATCHWELL_* variables hold the token, the limits and other settings."""
    access = {"tls_cert": tls_cert, "tls_key": tls_key, "no_auth": no_auth}
    settings = Settings.from_flags(host=host, port=port, device=device, home=home, **access)
    from batchwell_service.server import serving

    def announce(url: str) -> None:
        print(f"batchwell is serving {settings.home} at {url}")
        header = '-H "Authorization: Bearer $BATCHWELL_TOKEN" ' if settings.needs_token else ""
        print(f"Try: curl {header}{url}/datasets/shapes/preview -o shapes.png", flush=True)

    serving.serve(settings, announce)


app.command("import")(import_)


@app.command()
def pull(names: Annotated[list[str], typer.Argument(metavar="NAME...")], home: Home = None) -> None:
    """Download catalogue datasets into the store."""
    library = local_library(home)
    for name in names:
        dataset = _pull(library, name)
        reports.show_dataset(library.info(dataset.name))


@app.command("list")
def list_(home: Home = None, url: Url = None) -> None:
    """List the datasets that are stored or in the catalogue."""
    if url:
        infos = [DatasetInfo(**each) for each in _client(url).datasets()]
    else:
        library = local_library(home, takes_url=True)
        infos = [library.info(name) for name in library.names()]
    for info in infos:
        reports.show_listed(info)


@app.command()
def info(name: Name, home: Home = None, url: Url = None) -> None:
    """Describe a dataset."""
    if url:
        found = {each["name"]: each for each in _client(url).datasets()}
        if canonical(name) not in found:
            raise NotFound(f"unknown dataset {name!r:.80}: that service has {', '.join(found)}")
        described = DatasetInfo(**found[canonical(name)])
    else:
        described = (library := local_library(home, takes_url=True)).info(name)
    reports.show_dataset(described)
    if described.state == "ready" and IMAGE in described.columns:
        split = described.columns[IMAGE].splits[0]
        stats = (
            _client(url).stats(name, split) if url else _pull(library, name).split(split).stats()
        )
        for statistic, values in dict(stats).items():
            reports.show_row(f"{split} {statistic}", ", ".join(f"{value:.6f}" for value in values))


@app.command()
def verify(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", show_default="all")] = None,
    home: Home = None,
) -> None:
    """Read every stored version, and check it against its checksums. It fails on any damage."""
    from batchwell_service.upkeep import verifying

    store, damaged = local_library(home).store, False
    if name:
        store.check_stored(name := canonical(name))
    elif not store.names():
        print(f"{store.home} holds no dataset")
    for each in [name] if name else store.names():
        with _progress(each) as report:
            findings = verifying.verify_versions(store, each, report)
        for finding in findings:
            damaged |= isinstance(finding, DatasetUnavailable)
            reports.show_row(each, str(finding))
    raise typer.Exit(damaged)


@app.command()
def top(
    url: Annotated[str | None, typer.Option(show_default="BATCHWELL_URL, or this machine")] = None,
    once: Annotated[bool, typer.Option("--once", help="Print one table, and end.")] = False,
) -> None:
    """Show each recent job's rate, and how much it waits for batches."""
    client, patient = _client(url), Client(url)  # once it has answered, a restart is waited out
    while True:
        lines = reports.job_lines([JobInfo(**each) for each in client.jobs()])
        if once or not sys.stdout.isatty():
            print("\n".join(lines))
            return
        print(_CLEAR_SCREEN + "\n".join(lines[: shutil.get_terminal_size().lines - 1]), flush=True)
        time.sleep(_TOP_SECONDS)
        client = patient


@app.command()
def remove(
    name: Name,
    column: Annotated[
        str | None, typer.Option(help="Only this column, from every version.")
    ] = None,
    old_versions: Annotated[
        bool, typer.Option("--old-versions", help="Only the versions before the current one.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    home: Home = None,
) -> None:
    """Delete a dataset, or a part of it. On a terminal, it asks first."""
    from batchwell_service.upkeep import removing

    store, name = local_library(home).store, canonical(name)
    store.check_stored(name)
    parts = ["the old versions"] * old_versions
    if column is not None:
        removing.check_removable(store, name, column)
        parts.append(f"the column {column}")
    what = f"{' and '.join(parts) or 'every version'} of {name}"
    if sys.stdin.isatty() and not yes:
        question = f"Delete {what} from {store.home}, with any kept files?"
        typer.confirm(printable(question), abort=True, err=True)
    with _progress(name) as report:
        if column is not None:
            removing.remove_column(store, name, column, report)
        if old_versions:
            removing.remove_old_versions(store, name, report)
    if not parts:
        store.remove(name)
    print(printable(f"removed {what if parts else name}"))


@app.command()
def preview(
    name: Name,
    output: Annotated[Path, typer.Option("--output", "-o", help="The PNG.")] = Path("grid.png"),
    recipe: Annotated[str, typer.Option(help="A preset.")] = "plain",
    ops: Annotated[str | None, typer.Option(help="Operations, in place of the preset's.")] = None,
    split: Annotated[str | None, typer.Option(show_default="the first")] = None,
    count: Annotated[int, typer.Option(min=1, max=1024, help="How many images.")] = 64,
    zoom: Annotated[int, typer.Option(min=1, max=8)] = 1,
    home: Home = None,
) -> None:
    """Write a grid of a dataset's images, as a recipe serves them."""
    dataset = _pull(local_library(home), name)
    from batchwell_service.pictures.preview import preview_preset

    output.write_bytes(preview_preset(dataset, recipe, ops, split, count, zoom))
    print(f"wrote {output}")


def _client(url: str | None) -> Client:
    return Client(url, retry_for=0)


def _pull(library: Library, name: str) -> StoredVersion:
    with _progress(name) as report:
        return library.pull(name, report)


@contextmanager
def _progress(name: str) -> Iterator[Report]:
    with tqdm(desc=name, unit="B", unit_scale=True, leave=False, disable=None, delay=0.2) as bar:

        def report(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield report
