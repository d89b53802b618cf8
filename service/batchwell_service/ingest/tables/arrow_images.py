"""Parquet and Arrow files with a column of image files, as Hugging Face's `datasets` writes."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import (
    TAKE_THE_IMAGES_ALONE,
    is_several_labels,
    numbered,
    renumbering,
    united,
)
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.headings import label_heading, says_split
from batchwell_service.ingest.source.split_names import are_splits, as_split, split_within
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import first_few


class Table(NamedTuple):
    """An open file: its Arrow schema, and a function that yields some columns in batches."""

    schema: Any
    batches: Callable[[list[str]], Iterator[Any]]

    def count_rows(self) -> int:
        return sum(batch.num_rows for batch in self.batches([]))


Opener = Callable[[Path], AbstractContextManager[Table]]


class _Shard(NamedTuple):
    """What a file holds, apart from the images themselves."""

    image_column: str
    label_column: str | None
    labels: list[Any]
    class_names: list[str]
    splits: list[str]


def image_columns(schema: Any) -> list[str]:
    """Return the columns that are named for images, or else those that hold bytes."""
    import pyarrow.types as types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
            return "bytes" in (field.name for field in kind)
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    named = [name for name in ("image", "img") if name in schema.names]
    with_bytes = [field.name for field in schema if holds_bytes(field.type)]
    return [name for name in named if name in with_bytes][:1] or with_bytes


def read_columns(
    tree: FileTree, layout: str, splits: Mapping[str, str], opened: Opener
) -> Contents:
    """`splits` has the split of each file, unless a flag or a column gives another."""
    notes: dict[str, None] = {}
    shards = {}
    tree.used.update(splits)
    for file, split in splits.items():
        with opened(tree.path(file)) as table:
            shards[file] = _survey(tree, file, split, table, notes)
    texts = (each for shard in shards.values() for each in shard.labels if isinstance(each, str))
    ids, text_names = numbered(texts)
    lists = [shard.class_names for shard in shards.values() if shard.class_names]
    class_names = united([*lists, text_names])
    labels = {}
    for file, shard in shards.items():
        own = shard.class_names
        if any(isinstance(each, str) for each in shard.labels):
            own = text_names
        given = [-1 if each is None else ids.get(each, each) for each in shard.labels]
        if own != class_names[: len(own)]:
            if not -1 <= min(given, default=0) <= max(given, default=0) < len(own):
                raise InvalidInput(f"{file} has labels that its class list lacks: mend the list")
            given = renumbering(own, class_names, "the source")[given].tolist()
        labels[file] = given

    def images() -> Iterator[Encoded]:
        for file, shard in shards.items():
            with opened(tree.path(file)) as table:
                cells = _cells(table, shard.image_column)
                for number, row in enumerate(zip(shard.splits, labels[file], cells, strict=True)):
                    name = f"row {number} of {file}"
                    yield Encoded(row[0], name, row[1], _bytes(row[2], name))

    columns = sorted({shard.label_column for shard in shards.values() if shard.label_column})
    count = sum(map(len, labels.values()))
    return Contents(layout, (), images, count, class_names, list(notes), columns)


def _survey(tree: FileTree, file: str, split: str, table: Table, notes: dict[str, None]) -> _Shard:
    columns, images = table.schema.names, image_columns(table.schema)
    if not images:
        raise InvalidInput(
            f"{file} has no column of image bytes, only {first_few(columns, 8)}. If it holds "
            "paths, import the folder of images, and give it as a CSV with --labels"
        )
    if len(images) > 1:
        raise InvalidInput(
            f"{file} has several columns of images, {first_few(images)}: rename one to image"
        )
    class_lists = _class_lists(table.schema)
    label = tree.flags.label_column or label_heading(columns)
    if label is None and len(class_lists) == 1:
        (label,) = class_lists
    if tree.flags.unlabelled:
        label = None
    elif label is None and (others := [name for name in columns if name != images[0]]):
        notes[
            f"it is unlabelled, since no column is named label: --label-column takes one of "
            f"{first_few(others, 8)}, and --class-depth 0 none"
        ] = None
    elif label is not None and label not in columns:
        if label == tree.flags.label_column and split == "train":
            raise InvalidInput(f"--label-column {label}: {file} has only {first_few(columns, 8)}")
        label = None
    if label:
        labels = [_label(cell, f"row {n} of {file}") for n, cell in enumerate(_cells(table, label))]
    else:
        labels = [None] * table.count_rows()
    splits = [tree.split_of(file, split)] * len(labels)
    for column in () if tree.flags.gives_splits else columns:
        if column in (images[0], label):
            continue
        is_text = "string" in str(table.schema.field(column).type).partition("<item")[0]
        first = set(map(str, islice(_cells(table, column), 100))) if is_text else set()
        may_be_splits = any(map(split_within, first)) and len(first) < 9
        cells = list(map(str, _cells(table, column))) if may_be_splits else []
        if are_splits(set(cells)):
            splits = list(map(as_split, cells))
        elif says_split(column) or split_within(column):
            notes[
                f"the column {column} gives no splits, since it does not hold their names: to use "
                "it, write train, val or test there"
            ] = None
    return _Shard(images[0], label, labels, class_lists.get(label or "", []), splits)


def _class_lists(schema: Any) -> dict[str, list[str]]:
    """Return the names that Hugging Face's metadata gives the classes of each column."""
    with suppress(LookupError, TypeError, ValueError, AttributeError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: list(map(str, feature["names"]))
            for column, feature in features.items()
            if isinstance(feature, dict) and "names" in feature
        }
    return {}


def _cells(table: Table, column: str) -> Iterator[Any]:
    for batch in table.batches([column]):
        yield from batch.column(column).to_pylist()


def _label(cell: Any, name: str) -> int | str | None:
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, str) and not is_several_labels(cell):
        return cell.strip() or None
    if cell is None or cell != cell:  # pandas writes NaN for a missing number
        return None
    if isinstance(cell, int | float) and cell % 1 == 0:
        return int(cell)
    kind = "multi-label" if isinstance(cell, list | str) else "no class"
    raise InvalidInput(
        f"{name} has the label {cell!r:.80}, which is {kind}: name another column with "
        f"--label-column, or {TAKE_THE_IMAGES_ALONE}"
    )


def _bytes(cell: Any, name: str) -> bytes:
    data = cell.get("bytes") if isinstance(cell, dict) else cell
    # Never a path: a file must not be able to name another on this machine.
    if data is None and isinstance(cell, dict) and cell.get("path"):
        raise InvalidInput(
            f"{name} holds the path {cell['path']!r:.80} and no bytes: import the folder of images "
            "instead, or save the dataset with save_to_disk, which embeds them"
        )
    return data if isinstance(data, bytes) else b""
