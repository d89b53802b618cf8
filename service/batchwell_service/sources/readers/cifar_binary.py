"""CIFAR's binary files: records of a label byte and 3,072 planar RGB bytes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from batchwell.errors import InvalidInput
from batchwell_service.sources.source import CHUNK_BYTES, Chunk, Contents, Source

EXPECTS = "CIFAR's binary files (data_batch_1.bin ... test_batch.bin)"
RANK = 10

_RECORD = 1 + 3 * 32 * 32


def read(source: Source) -> Contents | None:
    if not source.find(r"(data_batch_\d|test_batch)\.bin"):
        return None
    files = [("train", source.require(f"data_batch_{number}.bin")) for number in range(1, 6)]
    files.append(("test", source.require("test_batch.bin")))
    return Contents("CIFAR binary", (chunk for file in files for chunk in _chunks(*file)))


def _chunks(split: str, path: Path) -> Iterator[Chunk]:
    size = path.stat().st_size
    if size == 0 or size % _RECORD:
        raise InvalidInput(f"{path.name} has {size} bytes, not whole records of {_RECORD}")
    with path.open("rb") as file:
        while data := file.read(CHUNK_BYTES // _RECORD * _RECORD):
            records = np.frombuffer(data, np.uint8).reshape(-1, _RECORD)
            yield Chunk(split, records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0])
