"""STL-10's binary files: 3x96x96 images stored by columns, and labels that count from 1."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.mapping import checked_labels, in_chunks
from batchwell_service.ingest.files.text import read_class_names
from batchwell_service.ingest.source.contents import Chunk, Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = "STL-10's train_X.bin and train_y.bin, the same for test, and perhaps unlabeled_X.bin"
RANK = 10

_SIDE, _CLASSES = 96, 10
_IMAGE_BYTES = 3 * _SIDE * _SIDE


def read(tree: FileTree) -> Contents | None:
    parts = []
    for split in ("train", "test", "unlabeled"):
        if tree.find(rf"{split}_[Xy]\.bin"):
            images = tree.require(f"{split}_X.bin")
            labels = None if split == "unlabeled" else tree.path(tree.require(f"{split}_y.bin"))
            parts.append((tree.split_of(images, split), tree.path(images), labels))
    if not parts:
        return None
    return Contents(
        "STL-10",
        (chunk for part in parts for chunk in _chunks(*part)),
        count=sum(images.stat().st_size for _, images, _ in parts) // _IMAGE_BYTES,
        class_names=read_class_names(tree.optional_path(r"class_names\.txt"), _CLASSES),
    )


def _chunks(split: str, image_path: Path, label_path: Path | None) -> Iterator[Chunk]:
    count, remainder = divmod(size := image_path.stat().st_size, _IMAGE_BYTES)
    if remainder or not count:
        raise InvalidInput(
            f"{image_path.name} has {size:,} bytes, not whole images of 3x96x96: fetch it again"
        )
    labels = np.full(count, -1)
    if label_path:
        given = np.fromfile(label_path, np.uint8)
        labels = checked_labels(given, count, label_path.name, 1, _CLASSES) - 1
    columns = np.memmap(image_path, np.uint8, "r", shape=(count, 3, _SIDE, _SIDE))
    yield from in_chunks(split, np.asarray(columns).swapaxes(2, 3), labels)
