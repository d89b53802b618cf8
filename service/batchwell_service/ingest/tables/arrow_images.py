"""Parquet and Arrow files with a column of image files, as Hugging Face's `datasets` writes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.headings import label_heading, says_file
from batchwell_service.ingest.source.shard_series import check_series
from batchwell_service.ingest.source.tree import FileTree, folder_of
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.ingest.tables import table as tables
from batchwell_service.ingest.tables.cells import cells_of
from batchwell_service.ingest.tables.containers import Samples, Shard
from batchwell_service.ingest.tables.roles.contents import hints_at_classes, is_other_text
from batchwell_service.ingest.tables.values import Cells, Field, is_picture

HIVE_FOLDER = re.compile(r"([^/=]+)=([^/]*)/")  # label=3/ holds the rows whose label is 3


class Table(NamedTuple):
    """An open file: its Arrow schema, and a function that yields some columns in batches."""

    schema: Any
    batches: Callable[[list[str]], Iterator[Any]]

    def count_rows(self) -> int:
        return sum(batch.num_rows for batch in self.batches([]))


Opener = Callable[[Path], AbstractContextManager[Table]]


def image_columns(schema: Any) -> list[str]:
    """Return the columns that hold bytes, by themselves or as Hugging Face's `Image` does."""

    def holds_bytes(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return "bytes" in (field.name for field in kind)
        return str(kind) in ("binary", "large_binary", "binary_view")

    return [field.name for field in schema if holds_bytes(field.type)]


def read_columns(
    tree: FileTree, layout: str, splits: Mapping[str, str | None], opened: Opener
) -> Contents:
    """`splits` has the split that each file's path names, if any."""
    tree.used.update(splits)
    partitions = defaultdict[str, dict[str, str]](dict)
    for file, split in splits.items():
        partitions[str(HIVE_FOLDER.findall(file))][file] = tree.split_of(file, split)
    for files in partitions.values():
        check_series(tree, files)
    shards, image_of, has_paths = {}, {}, True
    for file, split in splits.items():
        with opened(tree.path(file)) as stored:
            table = _with_hive_columns(stored, file)
            image_of[file] = _image_column(tree, file, table)
            has_paths = has_paths and _has_paths(table, image_of[file])
            shards[file] = Shard(split, _as_text(table, tree.flags.label_column))
    samples = Samples(tree, shards, tree.flags)
    samples.check_labelled(lambda file, n: f"row {n} of {file}")
    # Ids are stored as they are, unless the files give them different meanings.
    declared = {file: tables.Table(each.cells, []).class_lists for file, each in shards.items()}
    lists = {(name, *names) for each in declared.values() for name, names in each.items()}
    by_name = {name for name, count in Counter(each[0] for each in lists).items() if count > 1}

    def read(file: str, rows: list[int], with_images: bool) -> Iterator[tuple[str, Cells, Any]]:
        classes, wanted = {name: declared[file].get(name, []) for name in by_name}, set(rows)
        with opened(tree.path(file)) as stored:
            table, column = _with_hive_columns(stored, file), image_of[file]
            names = [n for n in table.schema.names if n != column and n not in samples.taken]
            found = _rows(table, names, column if with_images else None, classes)
            for n, (cells, image) in enumerate(found):
                if n in wanted:
                    name, path = f"row {n} of {file}", has_paths and image and image["path"]
                    yield name, cells, (path, _bytes(image, name))

    return samples.contents(layout, read, has_paths)


def _as_text(table: Table, asked: str | None) -> pa.Table:
    """Return what may give labels or splits. Captions and embeddings are not held in memory."""
    said = {asked, *tables.Table(table.schema.empty_table(), []).class_lists}
    columns, pictures = {}, image_columns(table.schema)
    blank = pa.nulls(table.count_rows(), pa.string())
    for name, kind in ((f.name, f.type) for f in table.schema if f.name not in pictures):
        is_said = name in said or label_heading([name]) or hints_at_classes(f"{name} {kind}")
        is_nested = pa.types.is_nested(getattr(kind, "storage_type", kind))
        if not is_said and (is_nested or (is_other_text(name) and "string" in str(kind))):
            columns[name] = blank
        elif len(blank):
            parts = pa.chunked_array([batch.column(name) for batch in table.batches([name])])
            text = tables.Table(cells := pa.table({name: parts}).flatten(), [])
            for n, (key, each) in enumerate(zip(cells.column_names, cells.columns, strict=True)):
                if key == name or (hints_at_classes(key) and not pa.types.is_nested(each.type)):
                    columns[key] = pc.if_else(each.is_null(), None, text.text(n))
    return pa.table({**columns, "": blank}, metadata=table.schema.metadata)


def _rows(
    table: Table, names: list[str], image: str | None, classes: Mapping[str, list[str]]
) -> Iterator[tuple[Cells, Any]]:
    """Yield each row's cells in some columns, and its image if that is asked for."""
    fields = list(map(Field, names))
    for batch in table.batches([*names, image] if image else names):
        columns = [
            _named(batch[n].to_pylist(), classes[n]) if n in classes else cells_of(batch[n])
            for n in names
        ]
        images = batch.column(image).to_pylist() if image else [None] * batch.num_rows
        for cell, *cells in zip(images, *columns, strict=True):
            yield dict(zip(fields, cells, strict=True)), cell


def _named(cell: Any, names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(each, names) for each in cell]
    return names[cell] if type(cell) is int and 0 <= cell < len(names) else cell


def _with_hive_columns(table: Table, file: str) -> Table:
    """Put back the columns that a partitioned dataset keeps in the names of its folders."""
    schema, values = table.schema, dict[str, Any]()
    for name, text in HIVE_FOLDER.findall(folder_of(file)):
        if name not in schema.names:
            value = int(text) if re.fullmatch(r"-?\d{1,18}", text) else unquote(text)
            values[name] = pa.scalar(None if text == "__HIVE_DEFAULT_PARTITION__" else value)
            schema = schema.append(pa.field(name, values[name].type))

    def batches(columns: list[str]) -> Iterator[Any]:
        for batch in table.batches([name for name in columns if name not in values]):
            stored = dict(zip(batch.schema.names, batch.columns, strict=True))
            repeated = {name: pa.repeat(each, batch.num_rows) for name, each in values.items()}
            yield pa.RecordBatch.from_pydict(stored | repeated)

    return Table(schema, batches) if values else table


def _has_paths(table: Table, image: str) -> bool:
    """Parquet reads `image.path` without the bytes beside it."""
    if "path: string" not in str(table.schema.field(image).type):
        return False
    parts = (batch.column(image).flatten() for batch in table.batches([f"{image}.path"]))
    return all(all(each.to_pylist()) for part in parts for each in part if each.type == "string")


def _image_column(tree: FileTree, file: str, table: Table) -> str:
    if twice := [name for name, count in Counter(table.schema.names).items() if count > 1]:
        raise InvalidInput(f"{file} has several columns named {twice[0]!r:.80}: rename them")
    found, asked = image_columns(table.schema), tree.flags.image_column
    if not found:
        raise InvalidInput(
            f"{file} has no column of image bytes, only {first_few(table.schema.names, 8)}. If it "
            "holds paths, import the folder of images, and give it with --labels"
        )
    if asked:
        if asked not in found:
            raise InvalidInput(f"--image-column {asked}: {file} has only {first_few(found, 8)}")
        return asked
    if len(found) > 1:  # of which some may be hashes or embeddings
        found = [name for name in found if says_file(name) or _has_picture(table, name)] or found
    if len(named := list(filter(says_file, found))) == 1:  # as image is beside mask or edges
        return named[0]
    if len(found) > 1:
        raise InvalidInput(
            f"{file} has several columns of images, {first_few(found, 8)}: choose one with "
            "--image-column NAME"
        )
    return found[0]


def _has_picture(table: Table, column: str) -> bool:
    cells = (cell for batch in table.batches([column]) for cell in batch.column(column).to_pylist())
    cell = next(filter(None, cells), b"")
    return isinstance(cell, dict) or is_picture(cell)


def _bytes(cell: Any, name: str) -> bytes:
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    # Never a path: a file must not be able to name another on this machine.
    if data is None and isinstance(cell, dict) and cell.get("path"):
        raise InvalidInput(
            f"{name} holds the path {cell['path']!r:.80} and no bytes: import the folder of images "
            "instead, or save the dataset with save_to_disk, which embeds them"
        )
    return data if isinstance(data, bytes) else b""
