"""Hugging Face's parquet shards: a column of encoded images, and perhaps one of labels."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX
from batchwell_service.ingest.files.faults import check_unpacked, expecting_whole
from batchwell_service.ingest.source.contents import Contents
from batchwell_service.ingest.source.split_names import as_split, natural_order, split_of_path
from batchwell_service.ingest.source.tree import FileTree, name_of
from batchwell_service.ingest.tables.arrow_images import (
    HIVE_FOLDER,
    Table,
    image_columns,
    read_columns,
)

EXPECTS = "Hugging Face parquet: train-00000-of-00001.parquet, with a column of images"
RANK = 30

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(-[0-9a-f]+)?\.parquet", re.IGNORECASE)


def read(tree: FileTree) -> Contents | None:
    if not (files := tree.find_data(r".*\.parquet", _count)):
        return None
    beside_images = tree.images or tree.find(f".*{ARCHIVE_SUFFIX}")
    if beside_images and not tree.flags.layout and not any(map(_has_images, map(tree.path, files))):
        return None
    splits = {file: _split_of(file, len(files) == 1) for file in sorted(files, key=natural_order)}
    return read_columns(tree, "parquet", splits, _opened)


def _split_of(file: str, alone: bool) -> str | None:
    """Hugging Face names a shard for its split, whatever that is called."""
    shard = _SHARD.fullmatch(name_of(file))
    is_own_name = shard and not alone and not re.search(r"\d$|^data$|^part", shard[1])
    named = split_of_path(HIVE_FOLDER.sub("", file))
    return named or (as_split(shard[1]) if shard and is_own_name else None)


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
