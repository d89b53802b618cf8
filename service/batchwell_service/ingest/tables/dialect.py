"""What a text table's first lines say: its delimiter, its header, and where its rows begin."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import chain, islice, pairwise
from typing import NamedTuple

from batchwell_service.ingest.source import headings
from batchwell_service.ingest.source.tree import IMAGE_SUFFIXES, is_image
from batchwell_service.ingest.tables.index import ImageIndex

SPACES = " "

_LINES, _CHARACTERS = 200, 1 << 20  # at most, are looked at
_SUFFIX = "|".join(map(re.escape, sorted(IMAGE_SUFFIXES)))
_NAME_WITH_SPACES = re.compile(rf'[^"]*?(?:{_SUFFIX})(?=\s|$)', re.IGNORECASE)
_WORD = re.compile(r'"([^"]*)"(?!\S)|(\S+)')


class Dialect(NamedTuple):
    """How a text table is written."""

    mark: str  # between cells
    header: list[str]  # empty if there is none
    start: int  # the character at which the rows begin
    width: int
    padded: bool  # whether a space follows each mark


class _Row(NamedTuple):
    """A row that is not blank."""

    cells: list[str]  # without the empty ones at its end
    width: int  # with them
    line: int


def find_dialect(text: str, index: ImageIndex) -> Dialect:
    """The delimiter is that by which most rows name an image, and then most are equally wide."""
    lines = list(islice(io.StringIO(text[:_CHARACTERS], newline=""), _LINES))
    readings = {mark: _rows(lines, mark, index) for mark in ("\t", ",", ";", "|", SPACES)}
    known = index.known(cell for row in chain(*readings.values()) for cell in row.cells)

    def merit(mark: str) -> tuple[int, int, float]:
        named = [known.intersection(row.cells) for row in readings[mark]]
        widths = Counter(row.width for row in readings[mark][::-1])
        regular = sum(count for width, count in widths.most_common(1) if width > 1)
        files = sum(any(map(is_image, cells)) for cells in named)
        return files, sum(map(bool, named)), min(regular, 0.5) if mark == SPACES else regular

    if not (rows := readings[mark := max(readings, key=merit)]):
        return Dialect(mark, [], 0, 1, False)
    header, first = _header_and_first_row(rows, known, mark == SPACES)
    top = lines[(header or first).line]
    padded = top.count(mark) == top.count(f"{mark} ") > 0
    names = header.cells if header else []
    start = sum(map(len, lines[: first.line]))
    return Dialect(mark, names, start, max(first.width, len(names)), padded)


def words_in(lines: list[str], index: ImageIndex) -> list[list[str]]:
    """Split lines at spaces, but not within quotes or the name of an image that begins one."""
    starts = [name[0] if (name := _NAME_WITH_SPACES.match(line)) else "" for line in lines]
    names = index.known(start for start in starts if " " in start)
    # In `dog images/a.png` the first word is a label, although the whole ends in an image's name.
    names = {name for name in names if index.has_folders(name)}

    def words(text: str) -> list[str]:
        return [quoted or bare for quoted, bare in _WORD.findall(text)]

    return [
        [start, *words(line[len(start) :])] if start in names else words(line)
        for line, start in zip(lines, starts, strict=True)
    ]


def _rows(lines: list[str], mark: str, index: ImageIndex) -> list[_Row]:
    found: list[tuple[int, list[str]]] = []
    if mark == SPACES:
        found += enumerate(words_in([line.strip().removeprefix("# ") for line in lines], index))
    else:
        reader, line = csv.reader(lines, delimiter=mark, skipinitialspace=True), 0
        with suppress(csv.Error):  # a cell too long for it: the rows above it will do
            for cells in reader:
                found.append((line, list(map(str.strip, cells))))
                line = reader.line_num
    return [
        _Row(cells[: max(n for n, cell in enumerate(cells) if cell) + 1], len(cells), line)
        for line, cells in found
        if any(cells)
    ]


def _header_and_first_row(
    rows: list[_Row], known: set[str], spaced: bool
) -> tuple[_Row | None, _Row]:
    """Above the first row that names an image are titles, the header, and absent images' rows."""

    def names_image(cell: str) -> bool:
        return cell in known or is_image(cell)

    def is_data(row: _Row) -> bool:
        if headings.is_known(row.cells[0]):  # as in filename,0,1 beside 0.png
            return any(map(is_image, row.cells))
        return any(map(names_image, row.cells))

    def could_head(row: _Row) -> bool:
        spare = len(row.cells) - len(sample.cells)
        if spaced and spare < 0:  # the last heading may stand over several words
            return (
                len(row.cells) > 1
                and bool(headings.label_heading(row.cells[-1:]))
                and headings.is_known(row.cells[0])
            )
        return spare == 0 or (spare > 0 and not spaced)

    def known_headings(number: int) -> int:
        return sum(map(headings.is_known, rows[number].cells)) if could_head(rows[number]) else 0

    # CelebA's list of attributes has a count, and then headings for all but the images' names.
    for above, row in pairwise(rows[:3] if spaced else ()):
        is_signs = len(signs := row.cells[1:]) > 1 and {*signs} <= {"1", "-1"}
        if is_signs and len({*above.cells}) == len(above.cells) == len(signs):
            return above._replace(cells=["image", *above.cells]), row
    first = next((number for number, row in enumerate(rows) if is_data(row)), len(rows) - 1)
    sample = rows[first]
    if first and known_headings(header := max(reversed(range(first)), key=known_headings)):
        return rows[header], rows[header + 1]
    key = next((number for number, cell in enumerate(sample.cells) if names_image(cell)), 0)
    while first and any(form := _form(sample, key)) and _form(rows[first - 1], key) == form:
        first -= 1
    has_header = first and not spaced and could_head(rows[first - 1])
    return rows[first - 1] if has_header else None, rows[first]


def _form(row: _Row, key: int) -> tuple[bool, ...]:
    name = "".join(row.cells[key : key + 1])
    numbered = any(map(str.isdigit, name)) and " " not in name
    return is_image(name), "/" in name or "\\" in name, numbered and not is_image(name)
