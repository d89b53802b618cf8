"""Hugging Face's parquet shards: a column of encoded images, and perhaps one of labels."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX
from batchwell_service.ingest.files.faults import check_unpacked, expecting_whole
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.tables.arrow_images import Table, image_columns, read_columns

EXPECTS = "Hugging Face parquet: train-00000-of-00001.parquet, with a column of images"
RANK = 30

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(-[0-9a-f]+)?\.parquet", re.IGNORECASE)


def read(tree: FileTree) -> Contents | None:
    if not (files := tree.find_data(r".*\.parquet", _count)):
        return None
    beside_images = tree.images or tree.find(f".*{ARCHIVE_SUFFIX}")
    if beside_images and not tree.flags.layout and not any(map(_has_images, map(tree.path, files))):
        return None
    by_split = defaultdict(list)
    for file in files:
        by_split[_split_of(file, len(files) == 1)].append(file)
    for shards in () if tree.chosen else by_split.values():
        _check_complete(shards)
    splits = {file: split for split, shards in by_split.items() for file in shards}
    return read_columns(tree, "parquet", splits, _opened)


def _split_of(file: str, alone: bool) -> str:
    folder, _, name = file.rpartition("/")
    stem = shard[1] if (shard := _SHARD.fullmatch(name)) else name.rpartition(".")[0]
    named = split_of_path(f"{folder}/{stem}")
    return named or ("train" if alone or re.search(r"\d$|^data$|^part", stem) else stem.lower())


def _check_complete(files: list[str]) -> None:
    # The shards of one set differ only in their own number.
    sets = {re.sub(r"-[0-9a-f]{8,}|(?<!of-)(?<!\d)\d+(?=[^/]*$)", "", file): file for file in files}
    if len(sets) > 1:
        raise InvalidInput(
            f"{' and '.join([*sets.values()][:2])} would be one split: say which files form which "
            "with --split NAME=SUBPATH"
        )
    shards = [shard for file in files if (shard := _SHARD.fullmatch(file))]
    numbers = {int(shard[2]) for shard in shards}
    if shards and len(numbers) < int(shards[0][3]):
        missing = min(set(range(len(numbers) + 1)) - numbers)
        raise InvalidInput(
            f"{shards[0][1]}-{missing:05}-of-{shards[0][3]}.parquet is missing: add it, or take "
            "the rest with --split NAME=SUBPATH"
        )


@contextmanager
def _opened(path: Path) -> Iterator[Table]:
    import pyarrow
    import pyarrow.parquet

    whole = expecting_whole(path.name, "parquet file", pyarrow.ArrowException, OSError)
    with whole, pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_unpacked(path, sum(group.total_byte_size for group in groups))
        yield Table(file.schema_arrow, lambda columns: file.iter_batches(64, columns=columns))


def _has_images(path: Path) -> bool:
    with _opened(path) as table:
        return bool(image_columns(table.schema))


def _count(path: Path) -> int:
    with _opened(path) as table:
        return table.count_rows() if image_columns(table.schema) else 0
