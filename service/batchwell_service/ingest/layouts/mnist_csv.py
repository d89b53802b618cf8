"""MNIST and its relatives as CSV: rows of 784 levels and perhaps a label, under a header or not."""

import re
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX
from batchwell_service.ingest.files.text import lines_of, open_text
from batchwell_service.ingest.source.contents import Chunk, Contents
from batchwell_service.ingest.source.headings import label_heading, plain, says_id
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import FileTree, name_of
from batchwell_service.ingest.tables.formats import parse_csv

EXPECTS = "MNIST as CSV, gzipped or not: train.csv and test.csv, with 784 levels in each row"
RANK = 20

_SIDE, _LEVELS, _CHUNK_ROWS = 28, 28 * 28, 4096
_USUAL_NAME = r"(.*[-_])?(train|test)\.csv"
_PIXEL_HEADING = re.compile(r"[a-z]*\d+([xc]\d+)?")
_MARKS = ",;\t"


class _Line(NamedTuple):
    """A line that is not blank."""

    place: int  # counted from 1
    text: str

    @property
    def mark(self) -> str:
        return max(_MARKS, key=self.text.count)

    @property
    def cells(self) -> list[str]:
        return [cell.strip(' "') for cell in self.text.split(self.mark)]


class _Columns(NamedTuple):
    """Where a file has what."""

    top: _Line  # the first row
    levels: list[int]
    label: int | None


def read(tree: FileTree) -> Contents | None:
    tables = tree.find_data(r".*\.[ct]sv(\.gz)?")
    files = [file for file in tables if _is_wide(tree.path(file))]
    if not files and not tree.images and not tree.find(f".*{ARCHIVE_SUFFIX}"):
        files = tree.find(_USUAL_NAME)  # so that the refusal says what is wrong with them
        files = files if len(tree.others) == len(files) or tree.flags.layout else []
    if not files:
        return None
    notes: list[str] = []
    splits = _splits(tree, files)
    columns = {file: _columns(tree, file, notes) for file in splits}
    chunks = (
        chunk for file in splits for chunk in _chunks(splits[file], tree.path(file), columns[file])
    )
    places = sorted({each.label for each in columns.values() if each.label is not None})
    labelled_by = [f"column {place + 1}" for place in places]
    return Contents("MNIST CSV", chunks, notes=notes, labelled_by=labelled_by)


def _is_wide(path: Path) -> bool:
    with suppress(InvalidInput), closing(_lines(path)) as lines:
        return any(_is_of_levels(line) for line in islice(lines, 50))
    return False


def _is_of_levels(line: _Line) -> bool:
    """A long caption may have as many commas, but not such short cells."""
    return len(line.cells) > _LEVELS // 2 and sum(" " in cell for cell in line.cells) < 10


def _splits(tree: FileTree, files: list[str]) -> dict[str, str]:
    tree.used.update(copies := [file for file in files if f"{file}.gz" in files])
    files = [file for file in files if file not in copies]
    if tree.flags.gives_splits:
        tree.used.update(files)
        return {file: tree.split_of(file, "") for file in files}
    files = [file for file in files if name_of(file).startswith(f"{tree.name}-")] or files
    by_split = defaultdict(list)
    for file in [file for file in files if split_of_path(file)] or files:
        by_split[split_of_path(file) or "train"].append(file)
    splits = {}
    for split, found in by_split.items():
        usual = [file for file in found if re.fullmatch(_USUAL_NAME, name_of(file), re.I)] or found
        if len(usual) > 1:
            raise InvalidInput(
                f"found both {usual[0]} and {usual[1]} for {split}: choose with --split "
                "NAME=SUBPATH"
            )
        tree.used.add(usual[0])
        splits[usual[0]] = split
    return splits


def _lines(path: Path) -> Generator[_Line, None, None]:
    """Yield the lines that are not blank, without the empty cells at their ends."""
    with open_text(path) as file:
        for number, line in enumerate(lines_of(file, path), 1):
            if text := line.rstrip(f" \r\n{_MARKS}"):
                yield _Line(number, text)


def _is_heading(line: _Line) -> bool:
    if line.cells[-2:] in ([str(n - 1), str(n)] for n in (_LEVELS - 1, _LEVELS)):
        return True  # pandas numbers the columns that have no name
    return sum(cell[:1].isdigit() and "x" not in cell.lower() for cell in line.cells) <= 10


def _data(path: Path) -> Iterator[_Line]:
    return dropwhile(_is_heading, _lines(path))


def _columns(tree: FileTree, file: str, notes: list[str]) -> _Columns:
    path, asked = tree.path(file), tree.flags.label_column
    above = (line.cells for line in takewhile(_is_heading, _lines(path)))
    header = max(above, key=len, default=[])
    if (first := next(_data(path), None)) is None:
        raise InvalidInput(f"{path.name} has no row of {_LEVELS} levels between commas")
    width = len(first.cells)
    if len(header) > _LEVELS // 2 and len(header) != width:
        raise InvalidInput(
            f"{path.name}, line {first.place} has {width} cells, and the header {len(header)}"
        )
    headings = header if len(header) == width else []
    label = None
    if asked and asked.isdigit() and 0 < int(asked) <= width and width > _LEVELS:
        label = int(asked) - 1
    elif heading := (asked in headings and asked) if asked else label_heading(headings):
        label = headings.index(heading)
    rest = [n for n in range(width) if n != label and not (headings and says_id(headings[n]))]
    odd = [n for n in rest if headings and not _PIXEL_HEADING.fullmatch(plain(headings[n]))]
    if asked and label is None and len(rest) > _LEVELS:
        raise InvalidInput(
            f"--label-column {asked}: give a heading of {path.name}, or a number from 1"
        )
    if label is None and len(rest) == _LEVELS + 1:
        label = odd[0] if len(odd) == 1 else _first_if_labels(path, first, rest[0], rest[-1])
        rest.remove(label)
    elif label is not None and odd and len(rest) - len(odd) == _LEVELS:
        notes.append(
            f"{file}'s column {headings[odd[0]]} is left out: --label-column takes it for the "
            "labels"
        )
        rest = [n for n in rest if n not in odd]
    if len(rest) != _LEVELS or (len(odd) == 1 and label is None):
        raise InvalidInput(
            f"{path.name}, line {first.place} has {width} cells, not {_LEVELS} levels and perhaps "
            "a label: save other images as a .npy array"
        )
    if headings and not set(odd) & set(rest):  # a join may have put pixel10 before pixel2
        rest.sort(key=lambda n: list(map(int, re.findall(r"\d+", headings[n]))))
    return _Columns(first, rest, label)


def _first_if_labels(path: Path, top: _Line, first: int, last: int) -> int:
    """The label is first, unless that column looks like a corner's level or a row's number."""
    firsts, lasts = set[int](), set[int]()
    for numbers in _blocks(path, top, [first, last], highest=np.inf):
        firsts.update(numbers[:, 0].tolist())
        lasts.update(numbers[:, 1].tolist())
        if len(firsts) > 1:
            break
    if (firsts == {0} and len(lasts) > 1) or max(firsts) > 100:
        raise InvalidInput(
            f"{path.name} names no label column, and its first does not look like one: give "
            f"--label-column {last + 1} for the last, or --label-column {first + 1}"
        )
    return first


def _chunks(split: str, path: Path, columns: _Columns) -> Iterator[Chunk]:
    transposed = "emnist" in path.name.lower()  # as in its IDX files
    wanted = [*columns.levels, *([] if columns.label is None else [columns.label])]
    for numbers in _blocks(path, columns.top, wanted):
        table = numbers.astype(np.uint8)
        labels = np.full(len(table), -1) if columns.label is None else table[:, -1]
        images = table[:, :_LEVELS].reshape(-1, 1, _SIDE, _SIDE)
        yield Chunk(split, images.swapaxes(2, 3) if transposed else images, labels)


def _blocks(path: Path, top: _Line, wanted: list[int], highest: float = 255) -> Iterator[NDArray]:
    """Yield the wanted columns, some thousand rows at a time."""
    lines, width = _data(path), len(top.cells)
    while block := list(islice(lines, _CHUNK_ROWS)):
        try:
            numbers = _parse(block, top.mark, width, wanted)
        except pa.ArrowInvalid:  # which does not know the line
            numbers = np.concatenate([_parse_one(path, line, top, wanted) for line in block])
        if len(wrong := np.argwhere(numbers != numbers.clip(0, highest).round())):
            raise InvalidInput(
                f"{path.name}, line {block[wrong[0, 0]].place} has {numbers[tuple(wrong[0])]:g}: "
                "give whole numbers from 0 to 255"
            )
        yield numbers


def _parse(lines: list[_Line], mark: str, width: int, wanted: list[int]) -> NDArray:
    kinds = [pa.string()] * width
    for number in wanted:
        kinds[number] = pa.float64()
    cells = parse_csv("\n".join(line.text for line in lines), mark, kinds)
    return np.stack([cells.column(number).to_numpy() for number in wanted], axis=1)


def _parse_one(path: Path, line: _Line, top: _Line, wanted: list[int]) -> NDArray:
    where, width = f"{path.name}, line {line.place}", len(top.cells)
    if (count := len(line.cells)) != width:
        raise InvalidInput(f"{where} has {count} cells, and the first row {width}: mend it")
    try:
        return _parse([line], line.mark, width, wanted)
    except pa.ArrowInvalid as error:
        raise InvalidInput(f"{where}: {error!s:.120}") from None
