"""SVHN's cropped digits: MATLAB files with `X` (32,32,3,N) and `y`, in which 10 is the digit 0."""

from collections.abc import Iterator
from pathlib import Path

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.mapping import (
    check_levels,
    checked_labels,
    field,
    in_chunks,
    read_mat,
)
from batchwell_service.ingest.source.contents import Chunk, Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = "SVHN's train_32x32.mat and test_32x32.mat, and perhaps extra_32x32.mat"
RANK = 10


def read(tree: FileTree) -> Contents | None:
    # torchvision fetches only the splits that were asked for, so any may be absent.
    patterns = {split: rf"{split}_32x32\.mat" for split in ("train", "test", "extra")}
    files = {tree.require(s, pattern): s for s, pattern in patterns.items() if tree.find(pattern)}
    if not files:
        return None
    chunks = (
        chunk
        for file, split in files.items()
        for chunk in _chunks(tree.split_of(file, split), tree.path(file))
    )
    return Contents("SVHN", chunks, class_names=list("0123456789"))


def _chunks(split: str, path: Path) -> Iterator[Chunk]:
    fields = read_mat(path, "X", "y")
    check_levels(pixels := field(fields, "X", path.name), path.name)
    if pixels.shape[:3] != (32, 32, 3) or pixels.ndim > 4:
        raise InvalidInput(f"{path.name} has X of shape {pixels.shape}, not (32, 32, 3, N)")
    images = pixels.reshape(32, 32, 3, -1, order="A").transpose(3, 2, 0, 1)
    labels = checked_labels(field(fields, "y", path.name), len(images), path.name, 0, 10)
    yield from in_chunks(split, images, labels % 10)
