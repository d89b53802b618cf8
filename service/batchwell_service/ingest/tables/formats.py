"""Reads CSV and its relatives, lists split by spaces, JSON Lines and parquet, with pyarrow."""

import re
from functools import reduce
from itertools import zip_longest
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.archives import ARCHIVE_SUFFIX
from batchwell_service.ingest.files.faults import check_unpacked
from batchwell_service.ingest.files.text import read_text
from batchwell_service.ingest.source.split_names import split_named
from batchwell_service.ingest.tables.dialect import SPACES, Dialect, find_dialect, words_in
from batchwell_service.ingest.tables.index import ImageIndex
from batchwell_service.ingest.tables.json_lines import read_json_lines
from batchwell_service.ingest.tables.table import Table

_JSON_START = re.compile(r'[\s\[]*\{\s*"').match
_JSON_NAME = re.compile(r".*\.(jsonl?|ndjson)(\.gz)?", re.IGNORECASE).fullmatch
_BLOCK_BYTES = 1 << 24  # no row may be longer


def read_table(path: Path, index: ImageIndex) -> Table:
    """`index` tells the rows of images from a title and a header."""
    if re.fullmatch(rf".*({ARCHIVE_SUFFIX}|\.(xlsx?|ods|mat|np[yz]))", path.name.lower()):
        raise InvalidInput(f"{path.name} is no text file: unpack it, or save it as CSV")
    try:
        if path.suffix.lower() == ".parquet":
            cells = _parquet(path)
        elif _JSON_START(text := read_text(path)) or _JSON_NAME(path.name):
            cells = read_json_lines(text)
        else:
            dialect = find_dialect(text, index)
            body = text[dialect.start :]
            cells = (
                _spaced(body, index, len(dialect.header))
                if dialect.mark == SPACES
                else _delimited(body, dialect)
            )
            return _under_header(cells, dialect.header, dialect.mark)
    except pa.ArrowException as error:
        raise InvalidInput(
            f"{path.name} cannot be read as a table ({error!s:.200}): mend it"
        ) from None
    return Table(cells, cells.column_names)


def parse_csv(text: str, mark: str, kinds: list[pa.DataType], quote: str | bool = '"') -> pa.Table:
    """Parse rows of one cell for each of the types. Blank rows of another width are skipped."""
    names = [str(number + 1) for number in range(len(kinds))]
    return pyarrow.csv.read_csv(
        pa.BufferReader(f"{text}\n".encode()),
        pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
        pyarrow.csv.ParseOptions(
            delimiter=mark,
            quote_char=quote,
            newlines_in_values=True,
            invalid_row_handler=lambda row: "error" if row.text.strip(f" \t{mark}") else "skip",
        ),
        pyarrow.csv.ConvertOptions(
            column_types=dict(zip(names, kinds, strict=True)), null_values=[]
        ),
    )


def _delimited(text: str, dialect: Dialect) -> pa.Table:
    if dialect.padded:  # pyarrow would keep the space, and take a quote after it for text
        cell = rf'(^|{re.escape(dialect.mark)}) *("[^"]*(?:""[^"]*)*")?'
        text = re.sub(cell, r"\1\2", text, flags=re.MULTILINE)
    cells = parse_csv(text, dialect.mark, [pa.string()] * dialect.width)
    filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "") for column in cells.columns)
    return cells.filter(reduce(pc.or_, filled))


def _spaced(text: str, index: ImageIndex, headings: int) -> pa.Table:
    """Words past the shortest line's last belong to it, as in `0034309 Cessna 172`."""
    lines = pc.utf8_trim_whitespace(parse_csv(text, "\x1f", [pa.string()], False).column(0))
    lines = lines.filter(pc.not_equal(lines, ""))
    words, first = pc.utf8_split_whitespace(lines), lines[:1].to_pylist()
    widths = pc.unique(pc.list_value_length(words)).to_pylist()
    if '"' not in text and widths == list(map(len, words_in(first, index))):
        columns = [pc.list_element(words, number) for number in range(max(widths, default=0))]
    else:
        rows = words_in(lines.to_pylist(), index)
        last = max(min(map(len, rows)) - 1, 1)
        cells = ([*row[:last], " ".join(row[last:])] for row in rows)
        columns = list(map(pa.array, zip_longest(*cells, fillvalue="")))
    if (last := headings - 1 if headings else 1) + 1 < len(columns):
        joined = pc.binary_join_element_wise(*columns[last:], " ")
        if headings or _are_one_name(columns[last:], joined):
            columns[last:] = [joined]
    return pa.table({str(number + 1): column for number, column in enumerate(columns)})


def _are_one_name(columns: list[pa.Array], joined: pa.Array) -> bool:
    """In `great white` and `tiger shark`, either word sorts the images as both do."""
    classes = pc.count_distinct(joined).as_py()
    words = ([*pc.unique(column).to_pylist()] for column in columns)
    return all(
        len(each) == classes
        and all(word[:1].isalpha() and "." not in word and not split_named(word) for word in each)
        for each in words
    )


def _under_header(cells: pa.Table, header: list[str], mark: str) -> Table:
    headings = header and (header + [""] * cells.num_columns)[: cells.num_columns]
    names = list(map(Table(cells, headings).name, range(cells.num_columns)))
    return Table(cells.rename_columns(names), headings, mark)


def _parquet(path: Path) -> pa.Table:
    with pyarrow.parquet.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        check_unpacked(path, sum(group.total_byte_size for group in groups))
        return file.read()
