"""Gathers the tables that `--labels` gives, or else those of the source that name its images."""

import os
import re
import shlex
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.text import lines_of, open_text
from batchwell_service.ingest.source.flags import files_under, within
from batchwell_service.ingest.source.headings import label_heading
from batchwell_service.ingest.source.split_names import split_within, words_of
from batchwell_service.ingest.source.tree import FileTree, is_image, name_of
from batchwell_service.ingest.source.unused_files import first_few, is_noise
from batchwell_service.ingest.tables.devkit import is_devkit, read_devkit
from batchwell_service.ingest.tables.formats import read_table
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.listing import Listing, as_listing
from batchwell_service.ingest.tables.multi_label import MultiLabel
from batchwell_service.ingest.tables.numbering import settle_labels
from batchwell_service.ingest.tables.roles.labels import is_named_for_labels

_TABLE = r".*\.((csv|tsv|txt|jsonl|ndjson|lst)(\.gz)?|parquet)"
_PROMPTS = r".*prompts?\.json"  # as ControlNet names its JSON Lines
_FIRST_LINES = 50


@dataclass(frozen=True)
class Tables:
    """The tables of a source."""

    index: ImageIndex
    listings: list[Listing]
    # For those that name no image but seem to have labels or splits, the doubt if nothing else has.
    label_doubts: list[str]
    split_doubts: list[str]
    attributes: MultiLabel | None = None


def find_tables(tree: FileTree) -> Tables:
    tables = _gathered(tree)
    attributes = settle_labels(tables.listings, tree.flags)
    for listing in tables.listings:
        if tree.flags.labels and not (listing.is_used or split_within(name_of(listing.file))):
            raise InvalidInput(
                listing.labels.doubt
                or f"{listing.file} has no labels: name their column with --label-column, or leave "
                "out --labels"
            )
    return replace(tables, attributes=attributes)


def _gathered(tree: FileTree) -> Tables:
    tables = Tables(index := ImageIndex(tree.images), [], [], [])
    if tree.flags.labels:
        tables.listings.extend(_asked_for(tree, index, table) for table in tree.flags.labels)
        return tables
    if tree.flags.class_depth is None and (devkit := read_devkit(tree)):
        tables.listings.append(devkit)
    for file in _candidates(tree, index):
        cause, headings = f"it names none of them, such as {tree.images[0]}", list[str]()
        try:
            table = read_table(tree.path(file), index)
        except InvalidInput as error:
            if _mentions_images(tree.path(file), index):
                raise InvalidInput(f"{error}, or {_leave_out(file)}") from None
            cause = str(error)
        else:
            listing, headings = as_listing(file, table, index, tree.flags), table.headings
            if listing and len(listing.found):
                tables.listings.append(listing)
                continue
            if listing:
                cause = "each of its names fits several of them, or lies in another folder"
        doubt = f"{file} seems to be about the images, but {cause}. Mend it, or {_leave_out(file)}"
        if is_named_for_labels(file) or label_heading(headings) or split_within(name_of(file)):
            tables.label_doubts.append(doubt)
        if split_within(name_of(file)) or {"split", "splits"} & {*words_of(name_of(file))}:
            tables.split_doubts.append(doubt)
    return tables


def _leave_out(file: str) -> str:
    return f"do without it with --exclude {shlex.quote(file)}"


def _candidates(tree: FileTree, index: ImageIndex) -> list[str]:
    """Pass over one image's caption or boxes, and a model's predictions."""
    in_json = (f for f in tree.find_companions(_PROMPTS) if _is_json_lines(tree.path(f)))
    found = *tree.find_companions(_TABLE), *in_json
    files = (f for f in found if f not in tree.used and not is_noise(f))
    stems = {file: name_of(file).rpartition(".")[0] for file in files}
    of_one_image = index.known(stems.values()) - {"labels", "metadata", "train", "val", "test"}
    return [
        file
        for file, stem in stems.items()
        if stem not in of_one_image and not re.search("submission|predict", stem, re.IGNORECASE)
    ]


def _is_json_lines(path: Path) -> bool:
    with suppress(InvalidInput), open_text(path, errors="ignore") as file:
        return bool(re.fullmatch(r"\s*\{[^{}]*\}\s*", file.readline(1 << 20)))
    return False


def _mentions_images(path: Path, index: ImageIndex) -> bool:
    """Whether a file's first lines name images, in whichever encoding. A stem may be by chance."""
    lines: list[str] = []
    with suppress(InvalidInput), open_text(path, errors="ignore") as file:
        lines += islice(lines_of(file, path), _FIRST_LINES)
    texts = filter(None, (line.replace("\0", "").strip() for line in lines))
    rows = [{*re.split(r'[\s,;|"]+', text), *re.split(r'[\t,;|"]', text)} for text in texts]
    known = index.known(cell for row in rows for cell in row)
    naming = sum(not known.isdisjoint(row) for row in rows)
    return any(map(is_image, known)) or 3 * naming >= len(rows)


def _asked_for(tree: FileTree, index: ImageIndex, table: Path) -> Listing:
    file, path = _locate(tree, table)
    tree.used.add(file)
    if is_devkit(path):
        listing = read_devkit(tree, path)
    else:
        listing = as_listing(file, read_table(path, index), index, tree.flags)
    if not listing or not len(listing.found):
        raise InvalidInput(
            f"--labels {table}: it names none of the images, or each twice, such as "
            f"{first_few(tree.images, 2)}. Give a CSV, TSV, JSON Lines, parquet or text file with "
            "an image's path or name in each row. If two folders have the same names, import one "
            "of them"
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
