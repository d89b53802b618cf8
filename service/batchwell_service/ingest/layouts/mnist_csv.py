"""MNIST and its relatives as CSV: rows of 784 levels and perhaps a label, under a header or not."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, suppress
from itertools import dropwhile, islice, takewhile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX
from batchwell_service.ingest.files.text import read_rows
from batchwell_service.ingest.source.contents import Chunk, Contents
from batchwell_service.ingest.source.headings import label_heading, plain, says_id
from batchwell_service.ingest.source.split_names import split_of_path
from batchwell_service.ingest.source.tree import FileTree, name_of

EXPECTS = "MNIST as CSV, gzipped or not: train.csv and test.csv, with 784 levels in each row"
RANK = 20

_SIDE, _LEVELS, _CHUNK_ROWS = 28, 28 * 28, 4096
_USUAL_NAME = r"(.*[-_])?(train|test)\.csv"
_PIXEL_HEADING = re.compile(r"[a-z]*\d+([xc]\d+)?")

Row = tuple[int, list[str]]


class _Columns(NamedTuple):
    """Where a file has what."""

    width: int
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
    with suppress(InvalidInput), closing(read_rows(path)) as rows:
        return any(len(cells) > _LEVELS // 2 for _, cells in islice(rows, 50))
    return False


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


def _is_heading(row: Row) -> bool:
    cells = [cell.strip() for cell in row[1]]
    if cells[-2:] in ([str(n - 1), str(n)] for n in (_LEVELS - 1, _LEVELS)):
        return True  # pandas numbers the columns that have no name
    return sum(cell[:1].isdigit() and "x" not in cell.lower() for cell in cells) <= 10


def _data(path: Path) -> Iterator[Row]:
    return dropwhile(_is_heading, read_rows(path))


def _columns(tree: FileTree, file: str, notes: list[str]) -> _Columns:
    path, asked = tree.path(file), tree.flags.label_column
    header = max(
        (cells for _, cells in takewhile(_is_heading, read_rows(path))), key=len, default=[]
    )
    if (first := next(_data(path), None)) is None:
        raise InvalidInput(f"{path.name} has no row of {_LEVELS} levels between commas")
    width = len(first[1])
    if len(header) > _LEVELS // 2 and len(header) != width:
        raise InvalidInput(
            f"{path.name}, line {first[0]} has {width} cells, and the header {len(header)}"
        )
    headings = [cell.strip() for cell in header] if len(header) == width else []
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
        label = odd[0] if len(odd) == 1 else _label_at_an_end(path, rest[0], rest[-1], notes)
        rest.remove(label)
    elif label is not None and odd and len(rest) - len(odd) == _LEVELS:
        notes.append(
            f"{file}'s column {headings[odd[0]]} is left out: --label-column takes it for the "
            "labels"
        )
        rest = [n for n in rest if n not in odd]
    if len(rest) != _LEVELS or (len(odd) == 1 and label is None):
        raise InvalidInput(
            f"{path.name}, line {first[0]} has {width} cells, not {_LEVELS} levels and perhaps a "
            "label: save other images as a .npy array"
        )
    return _Columns(width, rest, label)


def _label_at_an_end(path: Path, first: int, last: int, notes: list[str]) -> int:
    """The label is first, unless that column looks like a corner's level and the last does not."""
    firsts, lasts = set[float](), set[float]()
    for count, (_, cells) in enumerate(_data(path)):
        with suppress(ValueError, IndexError):  # reading the row says what is wrong with it
            firsts.add(float(cells[first]))
            lasts.add(float(cells[last]))
        if count > 1000 and len(firsts) > 1:
            break
    blank, noisy = firsts == {0} and len(lasts) > 1, max(firsts, default=0) > 100
    if (blank or noisy) and max(lasts, default=0) < 100 and len(lasts) > 1:
        notes.append(
            f"{path.name} names no label column, and the last looks more like one than the first, "
            f"so it was taken: --label-column {last + 1} or --label-column {first + 1} settles it"
        )
        return last
    return first


def _chunks(split: str, path: Path, columns: _Columns) -> Iterator[Chunk]:
    transposed = "emnist" in path.name.lower()  # as in its IDX files
    wanted = [*columns.levels, *([] if columns.label is None else [columns.label])]
    rows = (_parse(path, row, columns.width, wanted) for row in _data(path))
    while block := list(islice(rows, _CHUNK_ROWS)):
        table = np.stack(block)
        labels = np.full(len(table), -1) if columns.label is None else table[:, -1]
        images = table[:, :_LEVELS].reshape(-1, 1, _SIDE, _SIDE)
        yield Chunk(split, images.swapaxes(2, 3) if transposed else images, labels)


def _parse(path: Path, row: Row, width: int, wanted: list[int]) -> NDArray:
    where, cells = f"{path.name}, line {row[0]}", row[1]
    if len(cells) != width:
        raise InvalidInput(f"{where} has {len(cells)} cells, and the first row {width}: mend it")
    try:
        numbers = np.array([cells[n] for n in wanted], float)
    except ValueError as error:
        raise InvalidInput(f"{where}: {error!s:.100}") from None
    if (wrong := numbers[numbers != numbers.clip(0, 255).round()]).size:
        raise InvalidInput(f"{where} has {wrong[0]:g}: give whole numbers from 0 to 255")
    return numbers.astype(np.uint8)
