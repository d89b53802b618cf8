"""Parquet and Arrow files with a column of image files, as Hugging Face's `datasets` writes."""

import io
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from PIL import Image

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.classes import (
    TAKE_THE_IMAGES_ALONE,
    is_several_labels,
    numbered,
    renumbering,
    united,
)
from batchwell_service.ingest.source.contents import Contents, Encoded
from batchwell_service.ingest.source.headings import label_heading, says_file, says_split
from batchwell_service.ingest.source.label_fields import could_name_labels, unrecognised_labels
from batchwell_service.ingest.source.shard_series import check_series
from batchwell_service.ingest.source.split_names import are_splits, as_split, split_within
from batchwell_service.ingest.source.tree import FileTree, folder_of
from batchwell_service.ingest.source.unused_files import first_few

HIVE_FOLDER = re.compile(r"([^/=]+)=([^/]*)/")  # label=3/ holds the rows whose label is 3

_MAX_SPLITS = 8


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
    other_columns: list[str]


def image_columns(schema: Any) -> list[str]:
    """Return the columns that hold bytes, by themselves or as Hugging Face's `Image` does."""
    import pyarrow.types as types

    def holds_bytes(kind: Any) -> bool:
        if types.is_struct(kind):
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
    shards = {}
    for file, split in splits.items():
        with opened(tree.path(file)) as table:
            shards[file] = _survey(tree, file, split, _with_hive_columns(table, file))
    columns = sorted({shard.label_column for shard in shards.values() if shard.label_column})
    if len(columns) > 1:
        raise InvalidInput(
            f"the files have their labels in different columns, {first_few(columns)}: choose one "
            "with --label-column NAME"
        )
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

    others = list(dict.fromkeys(name for shard in shards.values() for name in shard.other_columns))
    note = f"the columns {first_few(others, 8)} are left out"
    counts = Counter(
        pair for file in shards for pair in zip(shards[file].splits, labels[file], strict=True)
    )
    return Contents(
        layout,
        images=images,
        count=counts.total(),
        class_names=class_names,
        notes=[note] if others else [],
        labelled_by=columns,
        image_column=tree.flags.image_column,
        label_counts=counts,
    )


def _with_hive_columns(table: Table, file: str) -> Table:
    """Put back the columns that a partitioned dataset keeps in the names of its folders."""
    import pyarrow

    schema, values = table.schema, dict[str, Any]()
    for name, text in HIVE_FOLDER.findall(folder_of(file)):
        if name not in schema.names:
            value = int(text) if re.fullmatch(r"-?\d{1,18}", text) else unquote(text)
            values[name] = None if text == "__HIVE_DEFAULT_PARTITION__" else value
            kind = pyarrow.dictionary(pyarrow.int8(), pyarrow.scalar(value).type)
            schema = schema.append(pyarrow.field(name, kind))

    def batches(columns: list[str]) -> Iterator[Any]:
        if values.keys().isdisjoint(columns):
            return table.batches(columns)
        rows = table.count_rows()
        return iter([pyarrow.table({name: [values[name]] * rows for name in columns})])

    return Table(schema, batches)


def _survey(tree: FileTree, file: str, split: str | None, table: Table) -> _Shard:
    image, class_lists = _image_column(tree, file, table), _class_lists(table.schema)
    others = [name for name in table.schema.names if name != image]
    label = None if tree.flags.unlabelled else _label_column(tree, file, split, table, others)
    if label:
        labels = [_label(cell, f"row {n} of {file}") for n, cell in enumerate(_cells(table, label))]
        others.remove(label)
    else:
        labels = [None] * table.count_rows()
    splits = [tree.split_of(file, split)] * len(labels)
    for column in [] if tree.flags.gives_splits else others:
        if named := _splits_in(table, column, file, split):
            splits = named
            others.remove(column)
            break
    return _Shard(image, label, labels, class_lists.get(label or "", []), splits, others)


def _image_column(tree: FileTree, file: str, table: Table) -> str:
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
    if len(found) > 1:
        raise InvalidInput(
            f"{file} has several columns of images, {first_few(found, 8)}: choose one with "
            "--image-column NAME"
        )
    return found[0]


def _has_picture(table: Table, column: str) -> bool:
    cell = next(filter(None, _cells(table, column)), b"")
    if isinstance(cell, dict):
        return True
    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(io.BytesIO(cell)):
        return True
    return False


def _label_column(
    tree: FileTree, file: str, split: str | None, table: Table, columns: list[str]
) -> str | None:
    import pyarrow.types as types

    if asked := tree.flags.label_column:
        if asked not in columns and tree.split_of(file, split) == "train":
            raise InvalidInput(f"--label-column {asked}: {file} has only {first_few(columns, 8)}")
        return asked if asked in columns else None
    with_classes = [name for name in _class_lists(table.schema) if name in columns]
    with_classes = [name for name in with_classes if not says_split(name)]
    if (label := label_heading(columns)) or len(with_classes) == 1:
        return label or with_classes[0]
    kinds = types.is_integer, types.is_boolean, types.is_dictionary
    if possible := with_classes or [
        name
        for name in filter(could_name_labels, columns)
        if any(is_kind(table.schema.field(name).type) for is_kind in kinds)
    ]:
        raise unrecognised_labels(file, possible)
    return None


def _splits_in(table: Table, column: str, file: str, split: str | None) -> list[str] | None:
    """Return the split of each row, if that is what a column holds."""
    is_named = says_split(column) or split_within(column)
    if not is_named:
        is_text = "string" in str(table.schema.field(column).type).partition("<item")[0]
        first = set(map(str, islice(_cells(table, column), 100))) if is_text else set()
        if len(first) > _MAX_SPLITS or not any(map(split_within, first)):
            return None
    names = dict(enumerate(_class_lists(table.schema).get(column, [])))
    cells = [names.get(cell, cell) if type(cell) is int else cell for cell in _cells(table, column)]
    found = {"" if cell is None else str(cell) for cell in cells}
    if are_splits(found):
        splits = [as_split(str(cell or "")) for cell in cells]
        # `datasets` calls any data train that has no other name.
        if all(splits) and (split in (None, "train") or set(splits) == {split}):
            return splits
    elif (
        not is_named
        or (split and len(found) < 2)
        or (not says_split(column) and len(found) > _MAX_SPLITS)
    ):
        return None
    raise InvalidInput(
        f"{file} would be {split or 'train'}, but its column {column} holds "
        f"{first_few(list(map(repr, sorted(found))), 4):.200}: write train, val or test in each "
        "row of a file that is not named for a split, or pass over the column with --split NAME "
        "or --split NAME=SUBPATH"
    )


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
