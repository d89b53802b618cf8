"""Reads JSON Lines with pyarrow, and with Python's parser what pyarrow would refuse or change."""

import json
import re
from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

HOLDS_JSON = {b"holds": b"JSON"}  # the metadata of a field whose text stands for values

_BLOCK_BYTES = 1 << 24
_NOT_SPACE = re.compile(r"\S").search


def read_json_lines(text: str) -> pa.Table:
    """Raise `ArrowInvalid` for text that is not JSON Lines."""
    try:
        cells = _parsed(text.encode())
    except pa.ArrowException:  # also for values of several types, a huge number or a long line
        names = dict.fromkeys(name for record in _records(text) for name in record)
        return _as_json_text(text, names)
    if changed := [name for name in cells.column_names if _may_be_changed(cells.column(name))]:
        exact = _as_json_text(text, changed)
        for field, column in zip(exact.schema, exact.columns, strict=True):
            cells = cells.set_column(cells.column_names.index(field.name), field, column)
    return cells


def json_values(texts: pa.Array) -> list[Any]:
    return [text and json.loads(text) for text in texts.to_pylist()]


def _parsed(data: bytes) -> pa.Table:
    def parse(schema: pa.Schema | None) -> pa.Table:
        return pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=_BLOCK_BYTES, use_threads=False),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )

    cells = parse(None)
    schema = pa.schema([(each.name, _without_times(each.type)) for each in cells.schema])
    return cells if schema == cells.schema else parse(schema)


def _without_times(kind: pa.DataType) -> pa.DataType:
    """pyarrow takes JSON's text for a time if it looks like one."""
    if pa.types.is_list(kind):
        return pa.list_(_without_times(kind.value_type))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _may_be_changed(column: pa.ChunkedArray) -> bool:
    """pyarrow rounds huge whole numbers, and gives each record the keys of all the others."""
    while pa.types.is_list(column.type):
        column = pc.list_flatten(column)
    if pa.types.is_floating(column.type):
        return bool((pc.max(pc.abs(column)).as_py() or 0) >= 2**53)
    return bool(pa.types.is_struct(column.type))


def _as_json_text(text: str, names: Collection[str]) -> pa.Table:
    columns: dict[str, list[str | None]] = {name: [] for name in names}
    for record in _records(text):
        for name, values in columns.items():
            values.append(None if record.get(name) is None else json.dumps(record[name]))
    fields = (pa.field(name, pa.large_string(), metadata=HOLDS_JSON) for name in names)
    return pa.table(columns, pa.schema(fields))


def _records(text: str) -> Iterator[dict[str, Any]]:
    decode, end = json.JSONDecoder().raw_decode, 0
    while start := _NOT_SPACE(text, end):
        try:
            record, end = decode(text, start.start())
            if not isinstance(record, dict):
                raise json.JSONDecodeError("Expecting an object", text, start.start())
            json.dumps(record, ensure_ascii=False).encode()  # half of a surrogate pair is no text
        except (ValueError, RecursionError) as error:
            raise pa.ArrowInvalid(str(error)) from None
        yield record
