"""The subcommands. Each imports what it needs as it runs, since torch takes seconds to load."""

import os
import shutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any

import typer
from tqdm import tqdm

from batchwell._core.protocol.descriptions import DatasetInfo, JobInfo
from batchwell.client import Client
from batchwell.errors import DatasetUnavailable, NotFound
from batchwell_service.catalogue.library import Library
from batchwell_service.cli import reports
from batchwell_service.ingest.files.addresses import without_secrets
from batchwell_service.ingest.published import canonical
from batchwell_service.settings import Settings
from batchwell_service.store.store import Store
from batchwell_service.store.version import StoredVersion
from batchwell_service.system.progress import Report
from batchwell_service.system.terminal import printable

app = typer.Typer(
    help="Serve preprocessed image batches over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Home = Annotated[Path | None, typer.Option(help="The store's folder.", envvar="BATCHWELL_HOME")]
Name = Annotated[str, typer.Argument(help="A catalogue name, or your own.", metavar="NAME")]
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


@app.command("import")
def import_(
    name: Name,
    path: Annotated[
        str, typer.Argument(help="A folder, archive or file, or an s3, gs, hf or https address.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be stored, and store nothing.")
    ] = False,
    layout: Annotated[str | None, typer.Option(metavar="NAME", help="Which layout.")] = None,
    split: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME[=SUBPATH]", help="Which files form a split. Repeatable."),
    ] = None,
    labels: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="A table that names the images. Repeatable."),
    ] = None,
    label_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column or array of labels.")
    ] = None,
    class_depth: Annotated[
        int | None, typer.Option(min=0, help="How many folder levels name a class. 0: no labels.")
    ] = None,
    classes_from: Annotated[
        str | None, typer.Option(metavar="DATASET", help="Take its class ids, by name.")
    ] = None,
    image_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column, array or member of images.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Files or folders to leave out. Repeatable."),
    ] = None,
    unlabelled: Annotated[
        list[str] | None,
        typer.Option(metavar="SPLIT", help="Store this split without labels. Repeatable."),
    ] = None,
    rename_class: Annotated[
        list[str] | None,
        typer.Option(metavar="OLD=NEW", help="Rename a class, or merge it. Repeatable."),
    ] = None,
    distinct_classes: Annotated[
        bool, typer.Option("--distinct-classes", help="No two classes are spellings of one.")
    ] = False,
    size: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Resize the short side, crop the centre.")
    ] = None,
    crop: Annotated[
        str | None, typer.Option(metavar="TOP,LEFT,HEIGHT,WIDTH", help="Crop before resizing.")
    ] = None,
    ops: Annotated[
        str | None, typer.Option(help="Operations that draw nothing, such as 'Resize(256)'.")
    ] = None,
    keep_files: Annotated[
        bool, typer.Option("--keep-files", help="Store the files, even if they have one size.")
    ] = False,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave out bad images.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Supersede a stored version.")] = False,
    home: Home = None,
) -> None:
    """Put a dataset into the store: as pixels, or as its own files if their sizes differ."""
    from batchwell_service.ingest.dry_run import outline
    from batchwell_service.ingest.importer import import_dataset
    from batchwell_service.ingest.shaping import checked_shaping, parse_crop

    library, box = _library(home), parse_crop(crop) if crop else None
    flags: dict[str, Any] = {
        "layout": layout,
        "splits": split or (),
        "labels": labels or (),
        "label_column": label_column,
        "class_depth": class_depth,
        "classes_from": classes_from,
        "image_column": image_column,
        "exclude": exclude or (),
        "unlabelled_splits": unlabelled or (),
        "rename_class": rename_class or (),
        "distinct_classes": distinct_classes,
        "skip_bad": skip_bad,
    }
    checked_shaping(size, box, ops, keep_files)  # these two before an address is copied
    library.store.check_importable(canonical(name), replace or dry_run)
    with _local(path, None if dry_run else library.store) as (local, origin):
        if dry_run:
            reports.show_outline(name, outline(library.store, name, local, **flags))
        else:
            import_dataset(
                library.store,
                name,
                local,
                size=size,
                crop=box,
                ops=ops,
                keep_files=keep_files,
                replace=replace,
                origin=origin,
                show_progress=sys.stderr.isatty(),
                **flags,
            )
            reports.show_dataset(library.info(name))


@app.command()
def pull(names: Annotated[list[str], typer.Argument(metavar="NAME...")], home: Home = None) -> None:
    """Download catalogue datasets into the store."""
    library = _library(home)
    for name in names:
        dataset = _pull(library, name)
        reports.show_dataset(library.info(dataset.name))


@app.command("list")
def list_(home: Home = None, url: Url = None) -> None:
    """List the datasets that are stored or in the catalogue."""
    if url:
        infos = [DatasetInfo(**each) for each in _client(url).datasets()]
    else:
        library = _library(home, takes_url=True)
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
        described = (library := _library(home, takes_url=True)).info(name)
    reports.show_dataset(described)
    if described.state == "ready":
        split = next(iter(described.splits))
        stats = _client(url).stats(name, split) if url else library.get(name).split(split).stats
        for statistic, values in dict(stats).items():
            reports.show_row(f"{split} {statistic}", ", ".join(f"{value:.6f}" for value in values))


@app.command()
def verify(
    name: Annotated[str | None, typer.Argument(metavar="[NAME]", show_default="all")] = None,
    home: Home = None,
) -> None:
    """Read every stored version, and check it against its fingerprint. It fails on any damage."""
    from batchwell_service.upkeep import verifying

    store, damaged = _library(home).store, False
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
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    home: Home = None,
) -> None:
    """Delete every stored version of a dataset. On a terminal, it asks first."""
    store, name = _library(home).store, canonical(name)
    store.check_stored(name)
    if sys.stdin.isatty() and not yes:
        question = f"Delete every version of {name} from {store.home}, with any kept files?"
        typer.confirm(printable(question), abort=True, err=True)
    store.remove(name)
    print(f"removed {name}")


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
    dataset = _pull(_library(home), name)
    from batchwell_service.pictures.preview import preview_preset

    output.write_bytes(preview_preset(dataset, recipe, ops, split, count, zoom))
    print(f"wrote {output}")


def _library(home: Path | None, takes_url: bool = False) -> Library:
    settings = Settings.from_flags(home=home)
    if url := os.environ.get("BATCHWELL_URL"):
        way = "give --url" if takes_url else "run it on the service's machine"
        note = f"note: this uses the store in {settings.home}, not the service at "
        print(printable(f"{note}{without_secrets(url)}. For that, {way}"), file=sys.stderr)
    return settings.library()


def _client(url: str | None) -> Client:
    return Client(url, retry_for=0)


@contextmanager
def _local(path: str, store: Store | None) -> Iterator[tuple[Path, str | None]]:
    """Lend a path, and the address that it was copied from, if it was."""
    from batchwell_service.ingest.files.remote_copy import copy_here, is_address

    if not is_address(path):
        yield Path(path), None
        return
    with store.workspace() if store else TemporaryDirectory(prefix="batchwell-") as folder:
        yield copy_here(path, Path(folder), sys.stderr.isatty()), without_secrets(path)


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
