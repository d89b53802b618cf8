"""Some numbered rows of one split, as a safetensors document that ends in its checksum.

Column N of the description is the tensor `N`, and for some kinds others that say where each value
lies in it. As a row, an array or a class is an array, a text is a list of its variants, a mask is
(H,W), and an image is uint8 (C,H,W) or a file's bytes.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
from pydantic import ValidationError

from batchwell._core.arrays import Arrays, Bytes, NDArray
from batchwell._core.dtypes import DTYPES
from batchwell._core.messages import explain
from batchwell._core.protocol import wire
from batchwell._core.protocol.writes import MAX_ROWS, About, ColumnSpec, Rows
from batchwell.errors import InvalidInput, ProtocolError

MAX_PART_ROWS = MAX_PART_TEXTS = 1 << 16
_MAX_ABOUT_BYTES = 4 << 20

_Tensor = tuple[
    str, tuple[int, ...], Sequence[Any]
]  # its dtype, its shape, and its bytes in pieces


class Part(NamedTuple):
    """It lacks the columns that `about` says are placed elsewhere."""

    about: About
    numbers: NDArray
    columns: dict[str, Rows]

    def take(self, rows: Sequence[int]) -> "Part":
        columns = {name: [each[row] for row in rows] for name, each in self.columns.items()}
        return Part(self.about, self.numbers[list(rows)], columns)


def pack(part: Part) -> bytes:
    about = np.frombuffer(part.about.model_dump_json(exclude_defaults=True).encode(), np.uint8)
    tensors = {"numbers": _whole(part.numbers), "about": ("uint8", about.shape, [about])}
    for place, (name, spec) in enumerate(part.about.specs.items()):
        for suffix, tensor in _tensors(spec, part.columns[name]) if name in part.columns else ():
            tensors[f"{place}{suffix}"] = tensor
    header = wire.header_for(tuple((name, *each[:2]) for name, each in tensors.items()))
    pieces = (tensors[name][2] for name, *_ in header.tensors if name != wire.CHECKSUM)
    return wire.sealed([header.encoded, *chain.from_iterable(pieces)])


def _tensors(spec: ColumnSpec, rows: Rows) -> Iterator[tuple[str, _Tensor]]:
    if spec.kind == "class":
        yield "", _whole(rows)
        return
    if spec.kind == "array":  # as bytes, since with its variants it may have many axes
        yield "", _end_to_end(rows, DTYPES[spec.dtype][1])[0]
        return
    if spec.kind == "text":
        yield ".counts", _whole(list(map(len, rows)))
        rows = [text.encode() for variants in rows for text in variants]
    else:
        no_shape = (0, 0, 0)  # of a file
        yield ".shapes", _whole([getattr(row, "shape", no_shape) for row in rows])
    data, ends = _end_to_end(rows, "<u2" if spec.kind == "mask" else "u1")
    yield from (("", data), (".ends", _whole(ends)))


def _whole(numbers: Any) -> _Tensor:
    array = np.ascontiguousarray(numbers, "<i8")
    return "int64", array.shape, [array.reshape(-1).view(np.uint8)]


def _end_to_end(rows: Rows, dtype: Any) -> tuple[_Tensor, NDArray]:
    pieces = [
        row if isinstance(row, bytes) else np.ascontiguousarray(row, dtype).reshape(-1).view("u1")
        for row in rows
    ]
    ends = np.cumsum(list(map(len, pieces)))
    return ("uint8", (int(ends[-1]),), pieces), ends


def unpack(document: Bytes) -> Part:
    """Return views of a document, which may be anyone's. Its values are not yet checked."""
    try:
        tensors = wire.parse(document)
        about, numbers = read_head(tensors)
        columns = {
            name: _rows(spec, tensors, str(place), len(numbers))
            for place, (name, spec) in enumerate(about.specs.items())
            if name not in about.placed
        }
    except ValidationError as error:
        raise InvalidInput(f"these rows have a bad description: {explain(error)}") from None
    except (ProtocolError, ValueError, KeyError, OverflowError) as error:
        raise InvalidInput(f"this is not a part with rows: {error!r:.200}") from None
    return Part(about, numbers, columns)


def count_values(document: Bytes) -> int:
    """Return how many of Python's objects `unpack` may make, about."""
    with suppress(ProtocolError):
        tensors = wire.parse(document, check=False)
        return sum(each.size for name, each in tensors.items() if name.endswith(".ends"))
    return 0


def read_head(tensors: Arrays) -> tuple[About, NDArray]:
    numbers, about = _take(tensors, "numbers", "<i8", 1), _take(tensors, "about", "u1", 1)
    if not (0 < len(numbers) <= MAX_PART_ROWS and len(about) <= _MAX_ABOUT_BYTES):
        raise ValueError(f"it must have from 1 to {MAX_PART_ROWS:,} rows, and a short description")
    if numbers[0] < 0 or numbers[-1] >= MAX_ROWS or (numbers[1:] <= numbers[:-1]).any():
        raise ValueError(f"its numbers must rise, from 0 to below {MAX_ROWS:,}")
    return About.model_validate_json(about.tobytes()), numbers


def _rows(spec: ColumnSpec, tensors: Arrays, name: str, count: int) -> Rows:
    if spec.kind == "class":
        return _take(tensors, name, "<i8", 1).reshape(count)
    data = _take(tensors, name, "u1", 1)
    if spec.kind == "array":
        return data.view(DTYPES[spec.dtype][1]).reshape(count, *spec.shape)
    ends = _take(tensors, f"{name}.ends", "<i8", 1)
    if len(ends) > MAX_PART_TEXTS:
        raise ValueError(f"a column may have {MAX_PART_TEXTS:,} values in one part")
    values = _apart(data, ends)
    if spec.kind == "text":
        counts = _take(tensors, f"{name}.counts", "<i8", 1).reshape(count)
        return _apart([each.tobytes().decode() for each in values], np.cumsum(counts))
    axes = 2 if spec.kind == "mask" else 3
    shapes = _take(tensors, f"{name}.shapes", "<i8", 2).reshape(count, axes)
    if shapes.min() < 0:
        raise ValueError("a shape is negative")
    pairs = zip(values, shapes.tolist(), strict=True)
    if spec.kind == "mask":
        return [each.view("<u2").reshape(shape) for each, shape in pairs]
    return [each.reshape(shape) if any(shape) else each.tobytes() for each, shape in pairs]


def _take(tensors: Arrays, name: str, dtype: str, axes: int) -> NDArray:
    if (array := tensors[name]).dtype != dtype or array.ndim != axes:
        raise ValueError(f"{name} is {array.dtype} {array.shape}")
    return array


def _apart(items: Any, ends: NDArray) -> list[Any]:
    bounds = [0, *ends.tolist()]
    if bounds != sorted(bounds) or bounds[-1] != len(items):
        raise ValueError("some ends do not rise to the length of their values")
    return [items[start:stop] for start, stop in pairwise(bounds)]
