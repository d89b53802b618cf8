"""Gathers the tables that `--labels` gives, or else those of the source that name its images."""

import os
import re
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.flags import files_under, within
from batchwell_service.ingest.source.split_names import split_within
from batchwell_service.ingest.source.tree import FileTree, name_of
from batchwell_service.ingest.source.unused_files import first_few, is_noise
from batchwell_service.ingest.tables.devkit import is_devkit, read_devkit
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.listing import Listing, as_listing
from batchwell_service.ingest.tables.text_table import read_grid

_TABLE = r".*\.(csv|tsv|txt|jsonl|ndjson|lst)(\.gz)?"


def find_listings(source: FileTree, warnings: list[str]) -> list[Listing]:
    """A fault in a table that was asked for is an error, and in any other a warning."""
    if source.guidance.tables:
        index = ImageIndex(source.images)
        return [_asked_for(source, index, table) for table in source.guidance.tables]
    listings = [devkit] if (devkit := read_devkit(source)) else []
    files = [f for f in source.find_companions(_TABLE) if f not in source.used and not is_noise(f)]
    if not files:
        return listings
    index, faults = ImageIndex(source.images), []
    for file in files:
        stem = name_of(file).rpartition(".")[0]
        if index.knows(stem) and not split_within(stem):
            continue  # one image's caption or boxes
        if re.search("submission|predict", stem, re.IGNORECASE):
            continue  # a model's labels
        try:
            grid = read_grid(source.path(file), index)
            listing = grid and as_listing(file, grid, index, source.guidance.label_column, False)
        except InvalidInput as error:
            faults.append(f"{file} is left out, since {error}")
            source.used.add(file)
        else:
            listings += [listing] if listing and listing.images else []
    warnings += faults[:5] + [f"so are {len(faults) - 5:,} more tables"] * (len(faults) > 5)
    return listings


def _asked_for(source: FileTree, index: ImageIndex, table: Path) -> Listing:
    file, path = _locate(source, table)
    source.used.add(file)
    if is_devkit(path):
        listing = read_devkit(source, path)
    else:
        grid = read_grid(path, index)
        listing = grid and as_listing(file, grid, index, source.guidance.label_column, True)
    if not listing or not listing.images:
        raise InvalidInput(
            f"--labels {table}: it names none of the images, or each twice, such as "
            f"{first_few(source.images, 2)}. Give a CSV, TSV, JSON Lines or text file with an "
            "image's path or name in each row. If two folders have the same names, import one of "
            "them"
        )
    return listing


def _locate(source: FileTree, table: Path) -> tuple[str, Path]:
    """Return the table's name in the source, or else its own, and its path."""
    inside = files_under(within(source.folders[""], table), [*source.others, *source.beside])
    if table.exists():
        same = [file for file in inside if os.path.samefile(source.path(file), table)]  # noqa: PTH121
        return (same or [table.name])[0], table
    if len(inside) != 1:
        cause = f"it could be {first_few(list(inside))}" if inside else "there is no such file"
        raise InvalidInput(f"--labels {table}: {cause}. Give its path, here or within the source")
    return (file := next(iter(inside))), source.path(file)
