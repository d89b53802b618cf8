"""`batchwell import`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import typer

from batchwell.errors import InvalidInput
from batchwell_service.cli import reports
from batchwell_service.cli.options import Home, Name, local_library
from batchwell_service.ingest.files.addresses import without_secrets
from batchwell_service.ingest.published import canonical
from batchwell_service.settings import Settings
from batchwell_service.store.store import Store
from batchwell_service.system.full_disk import temporary_folder


class Pages(str, Enum):
    """The values of `--pages`."""

    first = "first"
    all = "all"


def import_(
    name: Name,
    path: Annotated[
        str, typer.Argument(help="A folder, archive or file, or an s3, gs, hf or https address.")
    ],
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Read and check everything, and store nothing.")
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
    mask_names: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The names of the class ids in masks.")
    ] = None,
    image_column: Annotated[
        str | None, typer.Option(metavar="NAME", help="The column, array or member of images.")
    ] = None,
    column: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=SUBPATH[:KIND]",
            help="A column of each image's partner: an image, a mask or an array. Repeatable.",
        ),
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
    bits: Annotated[
        int | None, typer.Option(min=8, max=16, help="The depth of 16-bit files that declare none.")
    ] = None,
    pages: Annotated[
        Pages | None, typer.Option(help="Which pages or frames of a file become samples.")
    ] = None,
    drop_bands: Annotated[
        bool, typer.Option("--drop-bands", help="Leave out bands that are not colour or alpha.")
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
    in_place: Annotated[
        bool, typer.Option("--in-place", help="Copy no image: store paths and checksums.")
    ] = False,
    skip_bad: Annotated[bool, typer.Option("--skip-bad", help="Leave out bad images.")] = False,
    replace: Annotated[bool, typer.Option("--replace", help="Supersede a stored version.")] = False,
    home: Home = None,
) -> None:
    """Put a dataset into the store: as pixels, or as its own files if their sizes differ."""
    from batchwell_service.decoders.pages import PixelFlags
    from batchwell_service.ingest import importer
    from batchwell_service.ingest.files.remote_copy import is_address
    from batchwell_service.ingest.shaping import checked_shaping, parse_crop

    library, box = local_library(home), parse_crop(crop) if crop else None
    options: dict[str, Any] = {
        "layout": layout,
        "splits": split or (),
        "columns": column or (),
        "labels": labels or (),
        "label_column": label_column,
        "class_depth": class_depth,
        "classes_from": classes_from,
        "mask_names": mask_names,
        "image_column": image_column,
        "exclude": exclude or (),
        "unlabelled_splits": unlabelled or (),
        "rename_class": rename_class or (),
        "distinct_classes": distinct_classes,
        "skip_bad": skip_bad,
        "pixels": PixelFlags(bits, pages.value if pages else None, drop_bands),
        "size": size,
        "crop": box,
        "ops": ops,
        "keep_files": keep_files,
        "in_place": in_place,
        "replace": replace,
        "workers": Settings.from_flags(home=home).threads,
        "show_progress": sys.stderr.isatty(),
    }
    if in_place and is_address(path):
        raise InvalidInput("--in-place needs files on this machine: download them, or leave it out")
    checked_shaping(size, box, ops, keep_files, in_place)  # these two before an address is copied
    library.store.check_importable(canonical(name), replace)
    with _local(path, None if dry_run else library.store) as (local, origin):
        if dry_run:
            built = importer.dry_run(library.store, name, local, origin=origin, **options)
            reports.show_dry_run(canonical(name), built)
        else:
            importer.import_dataset(library.store, name, local, origin=origin, **options)
            reports.show_dataset(library.info(name))


@contextmanager
def _local(path: str, store: Store | None) -> Iterator[tuple[Path, str | None]]:
    """Lend a path, and the address that it was copied from, if it was."""
    from batchwell_service.ingest.files.remote_copy import copy_here, is_address

    if not is_address(path):
        yield Path(path), None
        return
    timeout = Settings.from_flags().download_timeout
    with store.workspace() if store else temporary_folder() as folder:
        yield copy_here(path, folder, timeout, sys.stderr.isatty()), without_secrets(path)
