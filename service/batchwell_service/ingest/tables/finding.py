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
from batchwell_service.ingest.tables.listing import Listing, read_listing

_TABLE = r".*\.(csv|tsv|txt|jsonl|ndjson|lst)(\.gz)?"


def find_listings(tree: FileTree, notes: list[str]) -> list[Listing]:
    """A fault in a table that was asked for is an error, and in any other a warning."""
    if tree.flags.labels:
        index = ImageIndex(tree.images)
        return [_asked_for(tree, index, table) for table in tree.flags.labels]
    listings = [devkit] if (devkit := read_devkit(tree)) else []
    files = [f for f in tree.find_companions(_TABLE) if f not in tree.used and not is_noise(f)]
    if not files:
        return listings
    index, faults = ImageIndex(tree.images), []
    for file in files:
        stem = name_of(file).rpartition(".")[0]
        if index.knows(stem) and not split_within(stem):
            continue  # one image's caption or boxes
        if re.search("submission|predict", stem, re.IGNORECASE):
            continue  # a model's labels
        try:
            listing = read_listing(file, tree.path(file), index, tree.flags.label_column, False)
        except InvalidInput as error:
            faults.append(f"{file} is left out, since {error}")
            tree.used.add(file)
        else:
            listings += [listing] if listing and listing.images else []
    notes += faults[:5] + [f"so are {len(faults) - 5:,} more tables"] * (len(faults) > 5)
    return listings


def _asked_for(tree: FileTree, index: ImageIndex, table: Path) -> Listing:
    file, path = _locate(tree, table)
    tree.used.add(file)
    if is_devkit(path):
        listing = read_devkit(tree, path)
    else:
        listing = read_listing(file, path, index, tree.flags.label_column, True)
    if not listing or not listing.images:
        raise InvalidInput(
            f"--labels {table}: it names none of the images, or each twice, such as "
            f"{first_few(tree.images, 2)}. Give a CSV, TSV, JSON Lines or text file with an "
            "image's path or name in each row. If two folders have the same names, import one of "
            "them"
        )
    return listing


def _locate(tree: FileTree, table: Path) -> tuple[str, Path]:
    """Return the table's name in the source, or else its own, and its path."""
    inside = files_under(within(tree.folders[""], table), [*tree.others, *tree.beside])
    if table.exists():
        same = [file for file in inside if os.path.samefile(tree.path(file), table)]  # noqa: PTH121
        return (same or [table.name])[0], table
    if len(inside) != 1:
        cause = f"it could be {first_few(list(inside))}" if inside else "there is no such file"
        raise InvalidInput(f"--labels {table}: {cause}. Give its path, here or within the source")
    return (file := next(iter(inside))), tree.path(file)
