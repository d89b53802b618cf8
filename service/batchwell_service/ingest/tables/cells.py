"""A column of Arrow as Python's values, and the numbers in a text table."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.tables.json_lines import HOLDS_JSON, json_values

_SAMPLE = 2000  # rows
_BOOL = "true|false|True|False|TRUE|FALSE"
_WHOLE = r"0|-?[1-9]\d*"
_NUMBER = r"-?((0|[1-9]\d*)(\.\d+)?|\.\d+)([eE][-+]?\d{1,3})?|(?i:nan|-?inf(inity)?)"
_THOUSANDS = r"-?[1-9]\d{0,2}\.\d{3}|[^.]*"  # 1.200 may be 1200 where cells are split by semicolons
_LIKE_NUMBER = r"^[-+(\x{2212}]?[\pN.,\s\x{a0}]*\pN[-)%]?$"
_EXACT_DIGITS = 15  # float64 gives back any number with no more than these


def cells_of(array: pa.Array, field: pa.Field | None = None) -> list[Any]:
    """Numbers come as numpy's, which keep their dtype. Times and decimals come as text."""
    if isinstance(array, pa.ChunkedArray):
        return [cell for chunk in array.chunks for cell in cells_of(chunk, field)]
    if field is not None and field.metadata == HOLDS_JSON:
        return json_values(array)
    if pa.types.is_dictionary(kind := array.type):
        return cells_of(array.dictionary_decode())
    if isinstance(array, pa.ExtensionArray) and not isinstance(array, pa.FixedShapeTensorArray):
        return cells_of(array.storage)
    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:  # Hugging Face's Image
        return cells_of(pc.struct_field(array, "bytes"))
    if (numbers := _numbers(array.drop_null() if array.null_count else array)) is not None:
        rest = iter(numbers)
        return [next(rest) if is_valid else None for is_valid in array.is_valid().to_pylist()]
    try:
        is_text = pa.types.is_temporal(kind) or pa.types.is_decimal(kind)
        return list((array.cast(pa.string()) if is_text else array).to_pylist())
    except (ValueError, OverflowError, pa.ArrowNotImplementedError):  # as for nested nanoseconds
        return [b""] * len(array)


def _numbers(array: pa.Array) -> NDArray | None:
    """Return numbers, or lists of them of one shape, as one array."""
    kind, types = array.type, pa.types
    if array.null_count or not len(array):
        return None
    if isinstance(array, pa.FixedShapeTensorArray):
        return np.asarray(array.to_numpy_ndarray())
    if types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind):
        return np.array(array.to_numpy(zero_copy_only=False))  # a copy outlives a mapped file
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        is_regular = len(pc.unique(pc.list_value_length(array))) == 1
        if is_regular and (inner := _numbers(array.flatten())) is not None:
            return inner.reshape(len(array), -1, *inner.shape[1:])
    return None


def typed(
    columns: Sequence[pa.ChunkedArray], by_semicolons: bool
) -> tuple[list[pa.ChunkedArray], bool]:
    """Give the parts of a text table's column one type, in which nothing of any cell is lost.

    Also return whether it stays text although most of it looks like numbers. A part that is all
    empty, as a test table's targets are, has no values.
    """
    filled = [pc.any(pc.not_equal(column, "")).as_py() for column in columns]
    chunks = [c for column, has in zip(columns, filled, strict=True) if has for c in column.chunks]
    cells = pa.chunked_array(chunks, pa.string())
    if like_numbers := _is_mostly(cells[:_SAMPLE], _LIKE_NUMBER) or _all_match(
        cells, f"{_BOOL}|{_NUMBER}"
    ):
        kind = _type_of(pc.unique(pc.utf8_trim(cells, " ")), by_semicolons)
    else:
        kind = pa.string()

    def converted(column: pa.ChunkedArray, has_values: bool) -> pa.ChunkedArray:
        if not has_values and (kind != pa.string() or not any(filled)):
            return pa.chunked_array([pa.nulls(len(column))])
        return column if kind == pa.string() else pc.utf8_trim(column, " ").cast(kind)

    return list(map(converted, columns, filled)), like_numbers and kind == pa.string()


def _all_match(texts: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, f"^ *({pattern}) *$")).as_py())


def _is_mostly(texts: pa.Array, pattern: str) -> bool:
    return bool(2 * (pc.sum(pc.match_substring_regex(texts, pattern)).as_py() or 0) > len(texts))


def _type_of(texts: pa.Array, by_semicolons: bool) -> pa.DataType:
    """`texts` are distinct."""
    if _all_match(texts, _BOOL):
        return pa.bool_()
    if _all_match(texts, _WHOLE):
        long = texts.filter(pc.greater(pc.binary_length(texts), 18)).to_pylist()
        fits = all(len(text) <= 20 and -(2**63) <= int(text) < 2**63 for text in long)
        return pa.int64() if fits else pa.string()
    if not _all_match(texts, _NUMBER) or (by_semicolons and _all_match(texts, _THOUSANDS)):
        return pa.string()
    is_long = pc.greater(pc.binary_length(texts), _EXACT_DIGITS)
    doubtful = texts.filter(pc.or_(is_long, pc.match_substring(texts, "e", ignore_case=True)))
    # 1.1 beside 1.10 are versions or sections.
    fractions = texts.filter(pc.match_substring_regex(texts, r"\.\d*[1-9]"))
    are_distinct = len(pc.unique(fractions.cast(pa.float64()))) == len(fractions)
    is_exact = are_distinct and all(_survives_float64(text.as_py()) for text in doubtful)
    return pa.float64() if is_exact else pa.string()


def _survives_float64(text: str) -> bool:
    """Whether the nearest float64 is written so: at its shortest, or with that many digits."""
    if repr(number := float(text)) == text:
        return True
    digits = len(re.sub(r"[eE].*|\D", "", text).strip("0")) or 1
    return math.isfinite(number) and Decimal(text) in map(
        Decimal, (repr(number), f"{number:.{digits}g}")
    )
