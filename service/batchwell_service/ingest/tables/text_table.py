"""From a text file to its header and rows, and the column that names the images."""

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX
from batchwell_service.ingest.files.text import lines_of, open_text
from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.classes import as_id
from batchwell_service.ingest.source.split_names import split_named
from batchwell_service.ingest.source.tree import IMAGE_SUFFIXES, is_image
from batchwell_service.ingest.tables.index import ImageIndex

_PROBED_LINES, _PROBED_CELLS = 2000, 16
_TITLE_ROWS = 50  # at most, above the header
_MARKS = re.compile(r'[\s,;|"]+')
_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_NAME_AND_REST = re.compile(rf"(.*?(?:{_SUFFIX}))(?:\s|$)(.*)", re.IGNORECASE)

Rows = list[list[str]]
Parser = Callable[[Iterable[str]], Iterator[list[str]]]


class TextTable(NamedTuple):
    """A table by columns. Without a header, `headings` is empty."""

    headings: list[str]
    columns: list[tuple[str, ...]]
    key: int  # the column that names the images
    spaced: bool = False  # whether spaces divided the columns


def read_table(path: Path, index: ImageIndex) -> TextTable | None:
    """Return None for a file that names no image."""
    if re.fullmatch(rf".*({ARCHIVE_SUFFIX}|\.(parquet|xlsx?|ods|mat|np[yz]))", path.name.lower()):
        raise InvalidInput(f"{path.name} is no text file: unpack it, or save it as CSV")
    with open_text(path) as file:
        lines = (line for line in lines_of(file, path) if line.strip(" \t\r\n,;"))
        start = list(islice(lines, _PROBED_LINES))
        try:
            parser = _best_parser(start, index)
            for line in () if parser else lines:  # the images may be a few of those listed
                start.append(line)
                named = any(map(index.knows, _MARKS.split(line, _PROBED_CELLS)[:_PROBED_CELLS]))
                if named and (parser := _best_parser([line], index)):
                    break
            if not parser:
                return None
            rows = list(parser([*start, *lines]))
        except (csv.Error, json.JSONDecodeError, RecursionError) as error:
            raise InvalidInput(
                f"{path.name} cannot be read as a table ({error}): mend it"
            ) from None
    table = _as_table(rows, index, has_header=parser is _json_lines)
    return table._replace(spaced=parser in (_spaced, _spaced_after_a_name))


def _best_parser(lines: list[str], index: ImageIndex) -> Parser | None:
    if any(line.lstrip(" [").startswith("{") for line in lines[:3]):
        parsers: list[Parser] = [_json_lines]
    else:
        parsers = [
            *(partial(_delimited, mark=mark) for mark in "\t,;|"),
            _spaced_after_a_name,
            _spaced,
        ]

    def score(parser: Parser) -> tuple[int, bool]:
        named = [row for row in parser(lines) if any(map(index.knows, row))]
        return len(named), any(len(row) > 1 for row in named)

    count, _, best = max((*score(parser), -n) for n, parser in enumerate(parsers))
    return parsers[-best] if count else None


def _delimited(lines: Iterable[str], mark: str) -> Iterator[list[str]]:
    reader, line = csv.reader(lines, delimiter=mark, skipinitialspace=True), 0
    for row in reader:
        if reader.line_num > line + 1:  # a cell with a line break, which must not be other rows
            swallowed = mark.join(cell.partition("\n")[2] for cell in row).replace("\n", mark)
            if any(map(is_image, swallowed.split(mark))):
                raise csv.Error(f"a quote is not closed in {mark.join(row)!r:.60}")
        cells, line = list(map(str.strip, row)), reader.line_num
        while cells and not cells[-1]:
            cells.pop()
        yield cells


def _spaced(lines: Iterable[str]) -> Iterator[list[str]]:
    return map(_words, lines)


def _spaced_after_a_name(lines: Iterable[str]) -> Iterator[list[str]]:
    """Split at spaces, but not within a file's name that begins the line."""
    for line in lines:
        cells = _words(line)
        may_be_cut = len(cells) > 1 and "." in line and not is_image(cells[0])
        if may_be_cut and (named := _NAME_AND_REST.match(line.strip())):
            cells = [named[1], *named[2].split()]
        yield cells


def _words(line: str) -> list[str]:
    return next(_delimited([line.strip()], " ")) or [""] if '"' in line else line.split() or [""]


def _json_lines(lines: Iterable[str]) -> Iterator[list[str]]:
    def as_cell(value: Any) -> str:
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, bool):
            value = int(value)
        return "" if value is None else str(value).strip()

    records = [record for record in map(json.loads, lines) if isinstance(record, dict)]
    keys = list(dict.fromkeys(key for record in records for key in record))
    yield keys
    for record in records:
        yield [as_cell(record.get(key)) for key in keys]


def _as_table(rows: Rows, index: ImageIndex, has_header: bool) -> TextTable:
    def is_header(row: list[str]) -> bool:
        return any(map(headings.is_known, row)) and not any(map(is_image, row))

    def is_data(row: list[str]) -> bool:
        return any(map(index.knows, row)) and not all(map(headings.is_known, row))

    first = next((n for n in range(int(has_header), len(rows)) if is_data(rows[n])), len(rows) - 1)
    above = rows[: min(first, _TITLE_ROWS)]
    header = above[0] if has_header else _header_among(list(filter(is_header, above)), rows[first])
    key = _key_column(header, rows[first : first + _PROBED_LINES], index)
    # Above the first image that exists are titles, the header, and rows of images that do not.
    absent = [row for row in above if len(row) > key and _alike(row[key], rows[first][key:][:1])]
    if not header:
        header = _header_among(
            [r for r in above if len(r) == len(rows[first]) and r not in absent], rows[first]
        )
    data = [row for row in [*absent, *rows[len(above) :]] if len(row) > key and row != header]
    columns = list(zip_longest(*data, fillvalue=""))
    if header:
        columns += [("",) * len(data)] * (len(header) - len(columns))
        header = header + [""] * (len(columns) - len(header))
    return TextTable(header, columns, key)


def _header_among(rows: Rows, first_row: list[str]) -> list[str]:
    """Return the last row that is as wide as the data. A title is narrower."""
    rows = [row[1:] if row[0] == "#" and len(row) > len(first_row) else row for row in rows]
    return next((row for row in reversed(rows) if len(row) >= len(first_row)), [])


def _alike(cell: str, others: list[str]) -> bool:
    def form(name: str) -> tuple[bool, bool, bool, bool]:
        is_path = "/" in name or "\\" in name
        return is_image(name), is_path, any(map(str.isdigit, name)), " " in name

    return any(is_image(cell) or (form(cell) == form(each) and any(form(cell))) for each in others)


def _key_column(header: list[str], rows: Rows, index: ImageIndex) -> int:
    """Labels and row numbers may look like the names of numbered images, so headings come first."""

    def merit(numbered_column: tuple[int, tuple[str, ...]]) -> tuple[int, ...]:
        number, column = numbered_column
        heading, known = "".join(header[number : number + 1]), set(filter(index.knows, column))
        return (
            not headings.label_heading([heading]),
            bool(known) or headings.says_image_id(heading),
            any(map(is_image, known)),
            headings.says_file(heading),
            any(as_id(cell) is None and not split_named(cell) for cell in known)
            and 2 * len(known) > len(set(column)),
            headings.says_image_id(heading),
            any(cell.startswith("0") and len(cell) > 1 for cell in known),
            headings.plain(heading) == "id",
            not header or not headings.says_id(heading),
            len(set(column)),
            -number,
        )

    return max(enumerate(zip_longest(*rows, fillvalue="")), key=merit)[0]
