"""Hugging Face's parquet shards: a column of encoded images, and perhaps one of labels."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from batchwell.errors import BatchwellError, InvalidInput
from batchwell_service.sources.contents import Contents, Encoded
from batchwell_service.sources.limits import check_unpacked
from batchwell_service.sources.source import Source
from batchwell_service.sources.split_names import split_within

EXPECTS = "Hugging Face parquet: train-00000-of-00001.parquet, with a column image or img"
RANK = 30

_SHARD = re.compile(r"(.*)-(\d+)-of-(\d+)(-[0-9a-f]+)?\.parquet", re.IGNORECASE)


def read(source: Source) -> Contents | None:
    if not (files := source.find_data(r".*\.parquet")):
        return None
    by_split = defaultdict(list)
    for file in files:
        by_split[_split_of(file, len(files) == 1)].append(file)
    for shards in by_split.values():
        _check_complete(shards)
    count, class_names, warnings = 0, list[str](), []
    for file in files:
        with _opened(source.path(file)) as (table, _, label):
            count += table.metadata.num_rows
            if label is None and len(columns := table.schema_arrow.names) > 1:
                warnings = [f"it is unlabelled: none of the columns {columns} is named label"]
            with suppress(LookupError, TypeError, ValueError):  # the names are a courtesy
                features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"][
                    "features"
                ]
                class_names = list(map(str, features[label]["names"]))

    def images() -> Iterator[Encoded]:
        for split, shards in by_split.items():
            for file in shards:
                yield from _rows(split, source.path(file))

    return Contents(
        "parquet", images=images, count=count, class_names=class_names, warnings=warnings
    )


def _split_of(file: str, alone: bool) -> str:
    *folders, name = file.split("/")
    stem = shard[1] if (shard := _SHARD.fullmatch(name)) else name.rpartition(".")[0]
    named = next(filter(None, map(split_within, [stem, *reversed(folders)])), None)
    return named or ("train" if alone or re.search(r"\d$|^data$|^part", stem) else stem.lower())


def _check_complete(files: list[str]) -> None:
    # The shards of one set differ only in their own number.
    sets = {re.sub(r"-[0-9a-f]{8,}|(?<!of-)(?<!\d)\d+(?=[^/]*$)", "", file): file for file in files}
    if len(sets) > 1:
        raise InvalidInput(f"{' and '.join([*sets.values()][:2])} would be one split: keep one set")
    shards = [shard for file in files if (shard := _SHARD.fullmatch(file))]
    numbers = {int(shard[2]) for shard in shards}
    if shards and len(numbers) < int(shards[0][3]):
        missing = min(set(range(len(numbers) + 1)) - numbers)
        raise InvalidInput(f"{shards[0][1]}-{missing:05}-of-{shards[0][3]}.parquet is missing")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[Any, str, str | None]]:
    """Give the file, and the names of its image and label columns."""
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as table:
            groups = map(table.metadata.row_group, range(table.num_row_groups))
            check_unpacked(path, sum(group.total_byte_size for group in groups))
            columns = table.schema_arrow.names
            image = next((name for name in ("image", "img") if name in columns), None)
            if image is None:
                raise InvalidInput(f"{path.name} has no column image or img, only {columns}")
            labels = (
                name for name in ("label", "fine_label", "labels", "class") if name in columns
            )
            yield table, image, next(labels, None)
    except BatchwellError:
        raise
    except (pyarrow.ArrowException, OSError) as error:
        raise InvalidInput(f"{path.name} is not a whole parquet file: {error!s:.200}") from None


def _rows(split: str, path: Path) -> Iterator[Encoded]:
    with _opened(path) as (table, image_column, label_column):
        batches = table.iter_batches(64, columns=list(filter(None, (image_column, label_column))))
        for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
            name, image, label = (
                f"row {number} of {path.name}",
                row[image_column],
                row.get(label_column),
            )
            data = image.get("bytes") if isinstance(image, dict) else image
            if not isinstance(label, int | None):
                raise InvalidInput(f"{name} has the label {label!r:.80}: give whole numbers")
            # Never a path: a file must not be able to name another on this machine.
            data = data if isinstance(data, bytes) else b""
            yield Encoded(split, name, -1 if label is None else label, data)
