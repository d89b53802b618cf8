"""XXH3 checksums: of each block of an array's bytes, and of small files as a whole."""

from array import array
from collections.abc import Mapping

import numpy as np
import safetensors.numpy
import xxhash

from batchwell._core.arrays import Arrays, NDArray

BLOCK_BYTES = 1 << 16
CHECKSUMS = "checksums.bin"

_DIGEST_BYTES = 16
_OPENING = b'{\n  "checksum": "%s",'


class BlockSums:
    """The checksums of bytes that come in pieces of any size."""

    def __init__(self) -> None:
        self._sums, self._block, self._filled = array("Q"), xxhash.xxh3_64(), 0

    def add(self, data: memoryview) -> None:
        while len(data):
            piece, data = data[: (room := BLOCK_BYTES - self._filled)], data[room:]
            self._block.update(piece)
            if not (filled := (self._filled + len(piece)) % BLOCK_BYTES):
                self._sums.append(self._block.intdigest())
                self._block.reset()
            self._filled = filled

    def result(self) -> NDArray:
        return np.array([*self._sums, *[self._block.intdigest()] * bool(self._filled)], "<u8")


def block_sum(block: memoryview) -> int:
    return xxhash.xxh3_64_intdigest(block)


def digest(data: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(data)


def seal_json(text: str) -> bytes:
    """Give an object a first key, with the checksum of every byte after that key's comma."""
    rest = text.encode().removeprefix(b"{")
    return _OPENING % digest(rest).encode() + rest


def is_sealed_json(data: bytes) -> bool:
    length = len(_OPENING % digest(b"").encode())
    return data[:length] == _OPENING % digest(data[length:]).encode()


def seal_arrays(arrays: Mapping[str, NDArray]) -> bytes:
    """Return a safetensors document, after its checksum."""
    document = safetensors.numpy.save(dict(arrays))
    return xxhash.xxh3_128_digest(document) + document


def unseal_arrays(data: bytes) -> Arrays:
    if data[:_DIGEST_BYTES] != xxhash.xxh3_128_digest(document := data[_DIGEST_BYTES:]):
        raise ValueError(f"{CHECKSUMS} fails its own checksum")
    return safetensors.numpy.load(document)
