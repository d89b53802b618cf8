"""Text files that come with datasets."""

import gzip
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.faults import check_unpacked, naming_damage

_LONGEST_LINE = 1 << 24


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    """Line ends are left as they are, since a table's cell may hold one."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with (
        naming_damage(path),
        opener(path, "rt", encoding="utf-8-sig", errors=errors, newline="") as file,
    ):
        try:
            yield file
        except UnicodeDecodeError:
            raise _not_utf8(path) from None


def _not_utf8(path: Path) -> InvalidInput:
    return InvalidInput(f"{path.name} is not UTF-8 text: save it as UTF-8")


def lines_of(file: TextIO, path: Path) -> Iterator[str]:
    """Yield an open file's lines, within the limits for a line and for a compressed file."""
    total, checked = 0, 0
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InvalidInput(f"{path.name} has a line of over {_LONGEST_LINE:,} characters")
        if (total := total + len(line)) > checked + _LONGEST_LINE:
            check_unpacked(path, checked := total)
        yield line


def read_text(path: Path) -> str:
    """Return a whole file, within the limit for a compressed one."""
    blocks: list[str] = []
    with open_text(path) as file:
        while block := file.read(_LONGEST_LINE):
            if "\0" in block:  # as in UTF-16 without a BOM
                raise _not_utf8(path)
            check_unpacked(path, len(blocks) * _LONGEST_LINE)
            blocks.append(block)
    return "".join(blocks)


def read_lines(path: Path) -> list[str]:
    """Return the lines that are not blank, without the spaces around them."""
    return list(filter(None, map(str.strip, read_text(path).splitlines())))


def read_json(path: Path) -> Any:
    text = read_text(path)
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InvalidInput(f"{path.name} is not valid JSON: {error}") from None


def read_class_names(path: Path | None, classes: int) -> list[str]:
    if path is None:
        return []
    names = read_lines(path)
    if len(names) != classes:
        raise InvalidInput(
            f"{path.name} has {len(names)} lines, not the names of {classes} classes: mend it, or "
            "remove it"
        )
    return names
