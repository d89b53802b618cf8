"""Kaggle's MNIST and Fashion-MNIST: rows of a label and 784 levels, perhaps under a header."""

from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput
from batchwell_service.sources.archives import ARCHIVE_SUFFIX
from batchwell_service.sources.contents import Chunk, Contents
from batchwell_service.sources.source import Source
from batchwell_service.sources.text import read_rows

EXPECTS = "MNIST as CSV: *_train.csv and *_test.csv, with a label and 784 levels in each row"
RANK = 20

_CELLS, _CHUNK_ROWS = 1 + 28 * 28, 4096


def read(source: Source) -> Contents | None:
    files = {}
    for split in ("train", "test"):
        if found := source.find_data(rf"(.*[-_])?{split}\.csv"):
            if len(found) > 1:
                raise InvalidInput(f"found both {found[0]} and {found[1]}: keep one in the folder")
            files[split] = source.path(found[0])
    if source.images or source.find(f".*{ARCHIVE_SUFFIX}"):  # it may be a list of their labels
        rows = (cells for path in files.values() for _, cells in islice(read_rows(path), 50))
        if all(len(cells) < _CELLS // 2 for cells in rows):
            return None
    chunks = (chunk for split, path in files.items() for chunk in _chunks(split, path))
    return Contents("MNIST CSV", chunks) if files else None


def _chunks(split: str, path: Path) -> Iterator[Chunk]:
    def is_heading(row: tuple[int, list[str]]) -> bool:
        line, cells = row
        if sum(cell.strip()[:1].isdigit() and "x" not in cell.lower() for cell in cells) > 10:
            return False
        if len(cells) > 10 and "label" in (cell.strip().lower() for cell in cells[1:]):
            raise InvalidInput(f"{path.name}, line {line}: the label must be the first column")
        return True

    rows = (_parse(path, *row) for row in dropwhile(is_heading, read_rows(path)))
    count = 0
    while block := list(islice(rows, _CHUNK_ROWS)):
        table, count = np.stack(block), count + len(block)
        yield Chunk(split, table[:, 1:].reshape(-1, 1, 28, 28), table[:, 0])
    if not count:
        raise InvalidInput(f"{path.name} has no row of {_CELLS} numbers between commas")


def _parse(path: Path, line: int, cells: list[str]) -> Array:
    where = f"{path.name}, line {line}"
    if len(cells) != _CELLS:
        raise InvalidInput(f"{where} has {len(cells)} cells, not a label and 784 levels")
    try:
        numbers = np.array(cells, float)
    except ValueError as error:
        raise InvalidInput(f"{where}: {error!s:.100}") from None
    if (wrong := numbers[numbers != numbers.clip(0, 255).round()]).size:
        raise InvalidInput(f"{where} has {wrong[0]:g}: give whole numbers from 0 to 255")
    return numbers.astype(np.uint8)
