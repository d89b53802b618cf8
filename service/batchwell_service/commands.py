"""The subcommands. Each imports what it needs as it runs, since torch takes seconds to load."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

import typer
from tqdm import tqdm

from batchwell._protocol.descriptions import DatasetInfo
from batchwell_service.settings import Settings
from batchwell_service.sources.account import first_few
from batchwell_service.sources.addresses import without_secrets
from batchwell_service.sources.catalogue import canonical
from batchwell_service.sources.library import Library
from batchwell_service.store.dataset import Dataset
from batchwell_service.store.store import Store
from batchwell_service.terminal import printable

if TYPE_CHECKING:
    from batchwell_service.sources.dry_run import Outline

app = typer.Typer(
    help="Serve preprocessed image batches over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Home = Annotated[Path | None, typer.Option(help="The store's folder.", envvar="BATCHWELL_HOME")]
Name = Annotated[str, typer.Argument(help="A catalogue name, or your own.", metavar="NAME")]


@app.command()
def serve(
    host: Annotated[str | None, typer.Option(show_default="127.0.0.1")] = None,
    port: Annotated[int | None, typer.Option(help="0 picks one.", show_default="8000")] = None,
    device: Annotated[
        str | None, typer.Option(help="auto, cpu, cuda or cuda:N.", show_default="auto")
    ] = None,
    tls_cert: Annotated[Path | None, typer.Option(help="A PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, typer.Option(help="Its PEM private key.")] = None,
    no_auth: Annotated[
        bool | None, typer.Option("--no-auth", help="Serve other machines without a token.")
    ] = None,
    home: Home = None,
) -> None:
    """Run the service. BATCHWELL_* variables hold the token, the limits and other settings."""
    access = {"tls_cert": tls_cert, "tls_key": tls_key, "no_auth": no_auth}
    settings = Settings.from_flags(host=host, port=port, device=device, home=home, **access)
    from batchwell_service import server

    def announce(url: str) -> None:
        print(f"batchwell is serving {settings.home} at {url}")
        header = '-H "Authorization: Bearer $BATCHWELL_TOKEN" ' if settings.token else ""
        print(f"Try: curl {header}{url}/datasets/shapes/preview -o shapes.png", flush=True)

    server.serve(settings, announce)


@app.command("import")
def import_(
    name: Name,
    path: Annotated[
        str, typer.Argument(help="A folder, archive or file, or an s3, gs, hf or https address.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Print what would be stored, and store nothing.")
    ] = False,
    layout: Annotated[str | None, typer.Option(metavar="NAME", help="Which reader.")] = None,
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
    from batchwell_service.sources.dry_run import outline
    from batchwell_service.sources.importer import import_dataset
    from batchwell_service.sources.shaping import checked_shaping, parse_crop

    library, box = _library(home), parse_crop(crop) if crop else None
    flags: dict[str, Any] = {
        "layout": layout,
        "splits": split or (),
        "labels": labels or (),
        "label_column": label_column,
        "class_depth": class_depth,
        "classes_from": classes_from,
    }
    checked_shaping(size, box, ops, keep_files)  # these two before an address is copied
    library.store.check_importable(canonical(name), replace or dry_run)
    with _local(path, None if dry_run else library.store) as (local, origin):
        if dry_run:
            found = outline(library.store, name, local, **flags)
            _describe_outline(name, found)
            warnings = found.warnings
        else:
            warnings = import_dataset(
                library.store,
                name,
                local,
                size=size,
                crop=box,
                ops=ops,
                keep_files=keep_files,
                skip_bad=skip_bad,
                replace=replace,
                origin=origin,
                show_progress=sys.stderr.isatty(),
                **flags,
            ).warnings
            _describe(library.info(name))
    for warning in warnings:
        print(f"warning: {printable(warning)}", file=sys.stderr)


@app.command()
def pull(names: Annotated[list[str], typer.Argument(metavar="NAME...")], home: Home = None) -> None:
    """Download catalogue datasets into the store."""
    library = _library(home)
    for name in names:
        dataset = _pull(library, name)
        _describe(library.info(dataset.name))


@app.command("list")
def list_(home: Home = None) -> None:
    """List the datasets that are stored or in the catalogue."""
    library = _library(home)
    for info in map(library.info, library.names()):
        print(f"{info.name:<16} {info.state:<8} {_shape(info):<10} {_splits(info.splits)}".rstrip())


@app.command()
def info(name: Name, home: Home = None) -> None:
    """Describe a dataset."""
    library = _library(home)
    _describe(described := library.info(name))
    if described.state == "ready":
        split = next(iter(described.splits))
        for statistic, values in library.get(name).split(split).stats:
            _row(f"{split} {statistic}", ", ".join(f"{value:.6f}" for value in values))


@app.command()
def remove(name: Name, home: Home = None) -> None:
    """Delete every stored version of a dataset."""
    _library(home).store.remove(canonical(name))
    print(f"removed {canonical(name)}")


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


def _library(home: Path | None) -> Library:
    return Settings.from_flags(home=home).library()


@contextmanager
def _local(path: str, store: Store | None) -> Iterator[tuple[Path, str | None]]:
    """Lend a path, and the address that it was copied from, if it was."""
    from batchwell_service.sources.remote import copy_here, is_address

    if not is_address(path):
        yield Path(path), None
        return
    with store.workspace() if store else TemporaryDirectory(prefix="batchwell-") as folder:
        yield copy_here(path, Path(folder), sys.stderr.isatty()), without_secrets(path)


def _pull(library: Library, name: str) -> Dataset:
    with tqdm(desc=name, unit="B", unit_scale=True, leave=False, disable=None, delay=0.2) as bar:

        def report(done: int, total: int | None) -> None:
            bar.total = total
            bar.update(done - bar.n)

        return library.pull(name, report)


def _describe(info: DatasetInfo) -> None:
    _row(info.name, info.state if info.detail is None else f"{info.state}: {info.detail}")
    if info.state != "ready":
        return
    _row("splits", _splits(info.splits))
    _row("shape", _shape(info))
    _row("classes", _classes(info.class_names))
    _row("fingerprint", str(info.fingerprint))
    for key, value in info.provenance.items():
        _row(key.replace("_", " "), str(value))


def _describe_outline(name: str, found: "Outline") -> None:
    _row(name, "not stored: this is a dry run")
    _row("splits", _splits(found.tally.counts))
    _row("classes", _classes(found.class_names))
    for split, counts in found.tally.labels.items() if found.class_names else ():
        names = [*found.class_names, "unlabelled"]
        _row(
            split, first_few([f"{names[label]} {counts[label]:,}" for label in sorted(counts)], 10)
        )
    for key, value in found.provenance.items():
        _row(key.replace("_", " "), str(value))


def _classes(names: list[str]) -> str:
    shown = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    return f"{len(names)}: {shown}" if names else "none"


def _row(key: str, value: str) -> None:
    print(f"{key:<16}", printable(value))


def _shape(info: DatasetInfo) -> str:
    if info.channels and not info.image_shape:
        return f"{info.channels}x(mixed)"
    return "x".join(map(str, info.image_shape or ()))


def _splits(counts: dict[str, int]) -> str:
    return ", ".join(f"{split} {count:,}" for split, count in counts.items())
