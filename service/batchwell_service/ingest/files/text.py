"""Text files that come with datasets."""

import csv
import gzip
import json
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.faults import check_unpacked, naming_damage

_AS_COMMAS = str.maketrans(";\t", ",,")
_LONGEST_LINE = 1 << 24


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with naming_damage(path), opener(path, "rt", encoding="utf-8-sig") as file:
        try:
            yield file
        except UnicodeDecodeError:
            raise InvalidInput(f"{path.name} is not UTF-8 text: save it as UTF-8") from None


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """Yield an open file's lines, within the limits for a line and for a compressed file."""
    total, checked = 0, 0
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InvalidInput(f"{path.name} has a line of over {_LONGEST_LINE:,} characters")
        if (total := total + len(line)) > checked + _LONGEST_LINE:
            check_unpacked(path, checked := total)
        yield line


def read_rows(path: Path) -> Generator[tuple[int, list[str]], None, None]:
    """Yield the line number and cells of each row that is not blank.

    No value in these files holds a comma, a semicolon or a tab, so any of them ends a cell.
    """
    with open_text(path) as file:
        rows = csv.reader(
            (line.translate(_AS_COMMAS) for line in lines_of(file, path)), skipinitialspace=True
        )
        try:
            for cells in rows:
                while cells and not cells[-1].strip():
                    cells.pop()
                if cells:
                    yield rows.line_num, cells
        except csv.Error as error:
            raise InvalidInput(f"{path.name}, line {rows.line_num}: {error}") from None


def read_json(path: Path) -> Any:
    with open_text(path) as file:
        text = file.read()
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path.name} is not valid JSON: {error}") from None


def read_class_names(path: Path | None, classes: int) -> list[str]:
    if path is None:
        return []
    with open_text(path) as file:
        names = [line.strip() for line in file if line.strip()]
    if len(names) != classes:
        raise InvalidInput(
            f"{path.name} has {len(names)} lines, not the names of {classes} classes: mend it, or "
            "remove it"
        )
    return names
