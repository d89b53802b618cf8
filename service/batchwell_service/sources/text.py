"""Text files that come with datasets."""

import csv
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from batchwell.errors import InvalidInput

_AS_COMMAS = str.maketrans(";\t", ",,")


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError:
        raise InvalidInput(f"{path.name} is not UTF-8 text: save it as UTF-8") from None


def read_rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield the line number and cells of each row that is not blank.

    No value in these files holds a comma, a semicolon or a tab, so any of them ends a cell.
    """
    with open_text(path) as file:
        rows = csv.reader((line.translate(_AS_COMMAS) for line in file), skipinitialspace=True)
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
