"""A batch as bytes: one safetensors document. In a stream, each follows its own length.

The stock library copies on both save and load, and has no bfloat16 for numpy. So the header is
written and read here, and the tensors are views of the buffer that crosses the socket.
"""

import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import xxhash

from batchwell._core.arrays import Arrays, Bytes
from batchwell._core.dtypes import DTYPES
from batchwell._core.schema import MAX_ARRAY_AXES
from batchwell.errors import ProtocolError

TensorSpecs = tuple[tuple[str, str, tuple[int, ...]], ...]  # each has a name, a dtype and a shape

LENGTH_BYTES = 8
_MAX_HEADER_BYTES = 1 << 17
_ALIGNMENT = 64
_LEADING = ("labels", "indices")  # a URL's bytes never change, and they have these first

CHECKSUM, _CHECKSUM_BYTES = "checksum", 8
_NUMPY_BY_TAG = dict(DTYPES.values())


@dataclass(frozen=True)
class Header:
    """The header of a safetensors document, which says where each tensor lies."""

    encoded: bytes  # with its length in front
    tensors: tuple[tuple[str, np.dtype[Any], tuple[int, ...], int], ...]  # ..., shape, offset
    document_bytes: int

    def views(self, document: Bytes) -> Arrays:
        return {
            name: np.ndarray(shape, dtype, document, len(self.encoded) + offset)
            for name, dtype, shape, offset in self.tensors
        }


def pack_length(length: int) -> bytes:
    return length.to_bytes(LENGTH_BYTES, "little")


@lru_cache(maxsize=256)
def batch_header(count: int, of_columns: TensorSpecs) -> Header:
    """Return a batch's header. The widest types come first, so that every tensor is aligned."""
    specs = [*of_columns, ("indices", "int64", (count,)), ("mask", "bool", (count,))]
    specs.sort(key=lambda spec: (spec[0] not in _LEADING, -DTYPES[spec[1]][1].itemsize))
    return _laid_out(specs)


def header_for(specs: TensorSpecs) -> Header:
    """Return the header of any other document."""
    return _laid_out(sorted(specs, key=lambda spec: -DTYPES[spec[1]][1].itemsize))


def _laid_out(specs: list[tuple[str, str, tuple[int, ...]]]) -> Header:
    entries, end = {}, 0
    for name, tensor_dtype, shape in (*specs, (CHECKSUM, "uint8", (_CHECKSUM_BYTES,))):
        tag, held_as = DTYPES[tensor_dtype]
        start, end = end, end + math.prod(shape) * held_as.itemsize
        entries[name] = {"dtype": tag, "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-(LENGTH_BYTES + len(text)) % _ALIGNMENT)
    return _parse_header(pack_length(len(text)) + text)


@lru_cache(maxsize=256)
def _parse_header(header: bytes) -> Header:
    tensors, end = [], 0
    try:
        entries = json.loads(header[LENGTH_BYTES:])
        entries.pop("__metadata__", None)
        for name, entry in sorted(entries.items(), key=lambda item: item[1]["data_offsets"]):
            start, (first, end) = end, entry["data_offsets"]
            dtype, shape = _NUMPY_BY_TAG[entry["dtype"]], tuple(entry["shape"])
            if not all(type(number) is int and number >= 0 for number in (*shape, end)):
                raise ValueError(f"{name} has the shape {shape} and ends at {end}")
            # numpy has limits on the axes and their product, even without any bytes.
            if len(shape) > 1 + MAX_ARRAY_AXES or (0 in shape and len(shape) > 1):
                raise ValueError(f"{name} has the shape {shape}")
            if (first, end) != (start, start + math.prod(shape) * dtype.itemsize):
                raise ValueError(f"{name} does not fill {start}..{end}")
            tensors.append((name, dtype, shape, start))
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ProtocolError(f"bad batch header: {error!r:.200}") from None
    return Header(header, tuple(tensors), len(header) + end)


def seal(document: Bytes) -> None:
    """Fill in a document's last tensor, the XXH3 of all the bytes before it."""
    document.data[-_CHECKSUM_BYTES:] = _checksum(document)


def sealed(pieces: list[Any]) -> bytes:
    """Join a document's header and tensors, and add its checksum."""
    checksum = xxhash.xxh3_64()
    for piece in pieces:
        checksum.update(piece)
    return b"".join([*pieces, checksum.digest()])


def _checksum(document: Bytes) -> bytes:
    """xxhash lets go of the GIL past 64 KiB. To get it back takes longer than a batch's hash."""
    if len(data := document.data[:-_CHECKSUM_BYTES]) <= 1 << 16:
        return xxhash.xxh3_64_digest(data)
    checksum = xxhash.xxh3_64()
    step = 1 << 16 if len(data) <= 1 << 21 else len(data)
    for start in range(0, len(data), step):
        checksum.update(data[start : start + step])
    return checksum.digest()


def parse(document: Bytes, check: bool = True) -> Arrays:
    """Return a sealed document's tensors as views of it, if it is whole."""
    length = int.from_bytes(document[:LENGTH_BYTES].tobytes(), "little")
    if length > min(_MAX_HEADER_BYTES, len(document) - LENGTH_BYTES):
        raise ProtocolError(f"a batch of {len(document)} bytes claims a header of {length}")
    header = _parse_header(document[: LENGTH_BYTES + length].tobytes())
    if header.document_bytes != len(document):
        raise ProtocolError(f"a batch of {len(document)} bytes describes {header.document_bytes}")
    if check and _checksum(document) != document.data[-_CHECKSUM_BYTES:].tobytes():
        raise ProtocolError("a batch fails its checksum, and so was damaged on the way")
    tensors = header.views(document)
    tensors.pop(CHECKSUM, None)
    return tensors


def read_frames(
    fill: Callable[[memoryview], int], allocate: Callable[[int], Bytes], max_bytes: int
) -> Iterator[Bytes]:
    """Yield the whole documents of a stream. `fill` fills its argument unless the stream ends."""
    prefix = bytearray(LENGTH_BYTES)
    while received := fill(memoryview(prefix)):
        if received < LENGTH_BYTES:
            raise ProtocolError("the stream ended inside a frame's length")
        length = int.from_bytes(prefix, "little")
        if not LENGTH_BYTES < length <= max_bytes:
            raise ProtocolError(f"a frame claims {length} bytes; at most {max_bytes} were due")
        document = allocate(length)
        if (received := fill(document.data)) < length:
            raise ProtocolError(f"the stream ended {received} bytes into a frame of {length}")
        yield document
