"""MNIST's IDX files: 0, 0, 8 (for bytes), the number of axes, their big-endian sizes, the data."""

import gzip
import math
import re
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.files.faults import check_unpacked, naming_damage
from batchwell_service.ingest.files.text import read_lines
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.ingest.source.tree import FileTree, name_of

EXPECTS = "MNIST's or EMNIST's IDX files: train-images-idx3-ubyte ..., gzipped or not"
RANK = 10

_PREFIXES = {"train": "train", "t10k": "test"}
_EMNIST = "emnist-[a-z]+"  # whose images are stored transposed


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

    def read(self, nbytes: int) -> NDArray:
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


def read(tree: FileTree) -> Contents | None:
    found = tree.find(
        rf"({_EMNIST}-(train|test)|train|t10k)-(images|labels)[-.]idx[13]-ubyte(\.gz)?"
    )
    if not found:
        return None
    kind = _emnist_kind(tree, found)
    prefixes = {f"{kind}-{split}": split for split in ("train", "test")} if kind else _PREFIXES
    names = {f"{prefix}-images-idx3-ubyte": split for prefix, split in prefixes.items()}
    pairs = []
    for images, split in tree.standard_files(names, _spelled).items():
        labels = name_of(images).lower().partition("-images")[0] + "-labels-idx1-ubyte"
        pairs.append((split, tree.path(images), tree.path(tree.require(labels, _spelled(labels)))))
    for images in names:
        if tree.find(_spelled(images.replace("images-idx3", "labels-idx1"))):
            tree.require(images, _spelled(images))
    chunks = (chunk for pair in pairs for chunk in read_pair(*pair))
    if not kind:
        return Contents("IDX", chunks)
    upright = (chunk._replace(images=chunk.images.swapaxes(2, 3)) for chunk in chunks)
    return Contents("EMNIST IDX", upright, class_names=_characters(tree, kind))


def _spelled(name: str) -> str:
    return name.replace("-idx", "[-.]idx") + r"(\.gz)?"


def _emnist_kind(tree: FileTree, found: list[str]) -> str:
    """Return `emnist-letters` or the like, or nothing for MNIST. EMNIST ships six kinds at once."""
    kinds = {
        kind[0] if (kind := re.match(_EMNIST, name_of(file).lower())) else "" for file in found
    }
    if tree.name.lower() in kinds:
        return tree.name.lower()
    if "" in kinds or len(kinds) == 1:
        return min(kinds)
    raise InvalidInput(
        f"the source holds {', '.join(sorted(kinds))}: give one of those as the dataset's name, "
        f"or choose files, as in --split 'train={min(kinds)}-train-*'"
    )


def _characters(tree: FileTree, kind: str) -> list[str]:
    """A line of the mapping has a label and its character's code. The letters count from 1."""
    path = tree.optional_path(rf"{kind}-mapping\.txt")
    rows = [re.split(r"[\s,;]+", line) for line in read_lines(path)] if path else []
    if not all(
        len(row) > 1 and all(re.fullmatch("[0-9]{1,3}", cell) for cell in row) for row in rows
    ):
        raise InvalidInput(f"{kind}-mapping.txt has other lines than a label and a code: remove it")
    characters = {int(row[0]): chr(int(row[1])) for row in rows}
    return [characters.get(label, "N/A") for label in range(max(characters, default=-1) + 1)]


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
