"""Parquet and Arrow files with a column of image files, as Hugging Face's `datasets` writes."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from batchwell._core.schema import PATH
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.attributes import (
    ATTRIBUTES,
    TAKE_AS_ATTRIBUTES,
    Attributes,
    attributes_in,
    note_on_attributes,
)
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
from batchwell_service.ingest.tables.cells import cells_of
from batchwell_service.ingest.tables.roles import are_measurements, in_doubt
from batchwell_service.ingest.tables.table import as_text, class_lists
from batchwell_service.ingest.tables.values import Cells, Field, KeptColumns, is_picture

HIVE_FOLDER = re.compile(r"([^/=]+)=([^/]*)/")  # label=3/ holds the rows whose label is 3

_MAX_SPLITS = 8
_SAMPLE = 2000  # rows, which show what kind of column it is
_ATTRIBUTES = Field(ATTRIBUTES, "the labels")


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
    labels: list[Any]  # its cells
    class_lists: dict[str, list[str]]  # by column
    splits: list[str]
    other_columns: list[str]
    has_paths: bool  # whether each image has one

    @property
    def class_names(self) -> list[str]:
        return self.class_lists.get(self.label_column or "", [])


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
    if len(columns) > 1 and not tree.flags.unlabelled:
        raise InvalidInput(
            f"the files have their labels in different columns, {first_few(columns)}: choose one "
            "with --label-column NAME"
        )
    notes: list[str] = []
    if attributes := _attributes(list(shards.values()), tree.flags.unlabelled):
        notes.append(note_on_attributes(f"the column {columns[0]}"))
    unlabelled = attributes or tree.flags.unlabelled
    labels, class_names = (
        {file: [-1] * len(each.splits) for file, each in shards.items()},
        list[str](),
    )
    if not unlabelled:
        labels, class_names = _numbered(shards)
    keeps_labels = not attributes.is_certain if attributes else tree.flags.unlabelled
    has_paths = all(shard.has_paths for shard in shards.values())
    # Ids are stored as they are, unless the files give them different meanings.
    lists = {(name, *names) for each in shards.values() for name, names in each.class_lists.items()}
    by_name = {name for name, count in Counter(each[0] for each in lists).items() if count > 1}

    def samples(with_images: bool) -> Iterator[tuple[str, str, Cells, int, Any]]:
        for file, shard in shards.items():
            names = shard.other_columns
            names = [*names, shard.label_column] if shard.label_column and keeps_labels else names
            with opened(tree.path(file)) as table:
                image = shard.image_column if with_images else None
                rows = _rows(_with_hive_columns(table, file), names, image, shard, by_name)
                for n, (split, (cells, cell)) in enumerate(zip(shard.splits, rows, strict=True)):
                    if attributes and shard.labels[n] is not None:
                        cells = {_ATTRIBUTES: attributes.of(as_text(shard.labels[n])), **cells}
                    yield split, f"row {n} of {file}", cells, labels[file][n], cell

    surveyed = (each[:3] for each in samples(with_images=False))
    kept = KeptColumns(surveyed, [PATH] if has_paths else [], notes)

    def images() -> Iterator[Encoded]:
        for split, name, cells, label, image in samples(with_images=True):
            path = {PATH: image["path"]} if has_paths else {}
            row = {**path, **kept.row(split, name, cells)}
            yield Encoded(split, name, label, _bytes(image, name), row)

    counts = Counter(
        pair for file in shards for pair in zip(shards[file].splits, labels[file], strict=True)
    )
    return Contents(
        layout,
        images=images,
        count=counts.total(),
        class_names=class_names,
        notes=notes,
        labelled_by=[] if tree.flags.unlabelled else columns,
        image_column=tree.flags.image_column,
        label_counts=counts,
        place_names={ATTRIBUTES: attributes.names} if attributes else {},
    )


def _rows(
    table: Table, names: list[str], image: str | None, shard: _Shard, by_name: set[str]
) -> Iterator[tuple[Cells, Any]]:
    """Yield each row's cells in some columns, and its image if that is asked for."""
    fields = list(map(Field, names))
    for batch in table.batches([*names, image] if image else names):
        columns = [cells_of(batch.column(name)) for name in names]
        for place, name in enumerate(names):
            if name in by_name:
                classes = shard.class_lists.get(name, [])
                columns[place] = [_named(cell, classes) for cell in batch.column(name).to_pylist()]
        images = batch.column(image).to_pylist() if image else [None] * batch.num_rows
        for cell, *cells in zip(images, *columns, strict=True):
            yield dict(zip(fields, cells, strict=True)), cell


def _named(cell: Any, names: list[str]) -> Any:
    if isinstance(cell, list):
        return [_named(each, names) for each in cell]
    return names[cell] if type(cell) is int and 0 <= cell < len(names) else cell


def _attributes(shards: list[_Shard], unlabelled: bool) -> Attributes | None:
    """A null among a split's labels may mean that they are not known, which bits cannot say."""
    pairs = [zip(shard.splits, shard.labels, strict=True) for shard in shards]
    states = {(split, cell is None) for each in pairs for split, cell in each}
    lists = {tuple(shard.class_names) for shard in shards if shard.label_column}
    if len(lists) != 1 or len(states) > len({split for split, _ in states}):
        return None
    cells = (as_text(cell) for shard in shards for cell in shard.labels)
    return attributes_in(cells, unlabelled, lists.pop())


def _numbered(shards: Mapping[str, _Shard]) -> tuple[dict[str, list[int]], list[str]]:
    """Return each file's class ids, and the class names."""
    cells = {
        file: [_label(cell, f"row {n} of {file}") for n, cell in enumerate(shard.labels)]
        for file, shard in shards.items()
    }
    texts = (each for found in cells.values() for each in found if isinstance(each, str))
    ids, text_names = numbered(texts)
    lists = [shard.class_names for shard in shards.values() if shard.class_names]
    class_names = united([*lists, text_names])
    labels = {}
    for file, shard in shards.items():
        own = shard.class_names
        if any(isinstance(each, str) for each in cells[file]):
            own = text_names
        given = [-1 if c is None else ids[c] if isinstance(c, str) else c for c in cells[file]]
        if own != class_names[: len(own)]:
            if not -1 <= min(given, default=0) <= max(given, default=0) < len(own):
                raise InvalidInput(f"{file} has labels that its class list lacks: mend the list")
            given = renumbering(own, class_names, "the source")[given].tolist()
        labels[file] = given
    return labels, class_names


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
        for batch in table.batches([name for name in columns if name not in values]):
            if values.keys().isdisjoint(columns):
                yield batch
                continue
            stored = {name: batch.column(name) for name in batch.schema.names}
            yield pyarrow.table(stored | {k: [v] * batch.num_rows for k, v in values.items()})

    return Table(schema, batches)


def _survey(tree: FileTree, file: str, split: str | None, table: Table) -> _Shard:
    if twice := [name for name, count in Counter(table.schema.names).items() if count > 1]:
        raise InvalidInput(f"{file} has several columns named {twice[0]!r:.80}: rename them")
    image = _image_column(tree, file, table)
    others = [name for name in table.schema.names if name != image]
    if label := _label_column(tree, file, split, table, others):
        others.remove(label)
    labels = list(_cells(table, label)) if label else [None] * table.count_rows()
    splits = [tree.split_of(file, split)] * len(labels)
    for column in [] if tree.flags.gives_splits else others:
        if named := _splits_in(table, column, file, split):
            splits = named
            others.remove(column)
            break
    lists, has_paths = class_lists(table.schema), _has_paths(table, image)
    return _Shard(image, label, labels, lists, splits, others, has_paths)


def _has_paths(table: Table, image: str) -> bool:
    """Parquet reads `image.path` without the bytes beside it."""
    if "path: string" not in str(table.schema.field(image).type):
        return False
    parts = (batch.column(image).flatten() for batch in table.batches([f"{image}.path"]))
    return all(all(each.to_pylist()) for part in parts for each in part if each.type == "string")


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
    if len(named := list(filter(says_file, found))) == 1:  # as image is beside mask or edges
        return named[0]
    if len(found) > 1:
        raise InvalidInput(
            f"{file} has several columns of images, {first_few(found, 8)}: choose one with "
            "--image-column NAME"
        )
    return found[0]


def _has_picture(table: Table, column: str) -> bool:
    cell = next(filter(None, _cells(table, column)), b"")
    return isinstance(cell, dict) or is_picture(cell)


def _label_column(
    tree: FileTree, file: str, split: str | None, table: Table, columns: list[str]
) -> str | None:
    import pyarrow.types as types

    if asked := tree.flags.label_column:
        if (
            asked not in columns
            and not tree.flags.unlabelled
            and tree.split_of(file, split) == "train"
        ):
            raise InvalidInput(f"--label-column {asked}: {file} has only {first_few(columns, 8)}")
        return asked if asked in columns else None
    columns = [name for name in columns if name not in image_columns(table.schema)]
    with_classes = [name for name in class_lists(table.schema) if name in columns]
    with_classes = [name for name in with_classes if not says_split(name)]
    label = label_heading(columns)
    if label and are_measurements(set(map(as_text, islice(_cells(table, label), _SAMPLE)))):
        label = None
    if label or len(with_classes) == 1:
        return label or with_classes[0]
    kinds = types.is_integer, types.is_boolean, types.is_dictionary
    possible = with_classes or [
        name
        for name in in_doubt(filter(could_name_labels, columns), columns)
        if any(is_kind(table.schema.field(name).type) for is_kind in kinds)
    ]
    if possible and not tree.flags.unlabelled:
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
    names = dict(enumerate(class_lists(table.schema).get(column, [])))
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
    way_out = TAKE_AS_ATTRIBUTES if isinstance(cell, str) else TAKE_THE_IMAGES_ALONE
    raise InvalidInput(
        f"{name} has the label {cell!r:.80}, which is {kind}: name another column with "
        f"--label-column, or {way_out}"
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
