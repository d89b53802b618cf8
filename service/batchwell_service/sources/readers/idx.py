"""MNIST's IDX files: 0, 0, 8 (for bytes), the number of axes, their big-endian sizes, the data."""

import gzip
import math
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from batchwell._protocol.wire import Array
from batchwell.errors import InvalidInput
from batchwell_service.sources.archives import naming_damage
from batchwell_service.sources.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.sources.limits import check_unpacked
from batchwell_service.sources.source import Source

EXPECTS = "MNIST's IDX files: train-images-idx3-ubyte ..., gzipped or not"
RANK = 10

_PREFIXES = {"train": "train", "test": "t10k"}


class _IdxFile(ExitStack):
    """An open IDX file, plain or gzipped, whose header has been checked."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path, self.name = path, path.name
        self._file = self.enter_context(
            gzip.GzipFile(path) if path.suffix.lower() == ".gz" else path.open("rb")
        )

    def read_shape(self, axes: int) -> list[int]:
        if self.read(4).tobytes() != bytes([0, 0, 8, axes]):
            raise InvalidInput(f"{self.name} is not an IDX file of bytes with {axes} axes")
        shape: list[int] = self.read(4 * axes).view(">u4").tolist()
        if not all(shape) or math.prod(shape[1:]) > CHUNK_BYTES:
            raise InvalidInput(f"{self.name} claims the shape {shape}")
        check_unpacked(self._path, math.prod(shape))
        return shape

    def read(self, nbytes: int) -> Array:
        data = self._read_up_to(nbytes)
        if len(data) < nbytes:
            raise InvalidInput(f"{self.name} is cut short")
        return np.frombuffer(data, np.uint8)

    def expect_end(self) -> None:
        if self._read_up_to(1):  # reaching the end is also what makes gzip check its CRC
            raise InvalidInput(f"{self.name} has more data than its header says")

    def _read_up_to(self, nbytes: int) -> bytes:
        with naming_damage(self._path):
            return self._file.read(nbytes)


def read(source: Source) -> Contents | None:
    if not source.find(r"(train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?"):
        return None

    def locate(prefix: str, kind: str, axes: int) -> Path:
        pattern = rf"{prefix}-{kind}[-.]idx{axes}-ubyte(\.gz)?"
        return source.require(f"{prefix}-{kind}-idx{axes}-ubyte", pattern)

    pairs = [
        (split, locate(prefix, "images", 3), locate(prefix, "labels", 1))
        for split, prefix in _PREFIXES.items()
    ]
    return Contents("IDX", (chunk for pair in pairs for chunk in read_pair(*pair)))


def read_pair(split: str, image_path: Path, label_path: Path) -> Iterator[Chunk]:
    with _IdxFile(image_path) as images, _IdxFile(label_path) as labels:
        (count, height, width), (label_count,) = images.read_shape(3), labels.read_shape(1)
        if count != label_count:
            raise InvalidInput(
                f"{images.name} has {count} images, but {labels.name} has {label_count} labels"
            )
        rows = CHUNK_BYTES // (height * width)
        for start in range(0, count, rows):
            taken = min(rows, count - start)
            pixels = images.read(taken * height * width).reshape(taken, 1, height, width)
            yield Chunk(split, pixels, labels.read(taken))
        images.expect_end()
        labels.expect_end()
