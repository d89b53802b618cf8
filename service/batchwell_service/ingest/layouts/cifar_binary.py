"""CIFAR's binary files: a label byte, or a coarse and a fine one, then 3,072 planar RGB bytes."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.mapping import checked_labels
from batchwell_service.ingest.files.text import read_class_names
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.ingest.source.tree import FileTree

EXPECTS = "CIFAR's binary files: data_batch_1.bin ... test_batch.bin, or train.bin and test.bin"
RANK = 10

_PIXELS = 3 * 32 * 32


def read(tree: FileTree) -> Contents | None:
    if tree.find(r"(data_batch_\d|test_batch)\.bin"):
        names = {f"data_batch_{n}.bin": "train" for n in range(1, 6)} | {"test_batch.bin": "test"}
        classes, label_bytes, meta = 10, 1, r"batches\.meta\.txt"
    elif tree.find_data(r"(train|test)\.bin"):
        names = {"train.bin": "train", "test.bin": "test"}
        classes, label_bytes, meta = 100, 2, r"fine_label_names\.txt"
    else:
        return None
    files = {tree.path(file): split for file, split in tree.standard_files(names).items()}
    return Contents(
        f"CIFAR-{classes} binary",
        (chunk for path in files for chunk in _chunks(files[path], path, label_bytes, classes)),
        count=sum(path.stat().st_size for path in files) // (label_bytes + _PIXELS),
        class_names=read_class_names(tree.optional_path(meta), classes),
    )


def _chunks(split: str, path: Path, label_bytes: int, classes: int) -> Iterator[Chunk]:
    size, record = path.stat().st_size, label_bytes + _PIXELS
    if size == 0 or size % record:
        raise InvalidInput(f"{path.name} has {size} bytes, not whole records of {record}")
    with path.open("rb") as file:
        while data := file.read(CHUNK_BYTES // record * record):
            rows = np.frombuffer(data, np.uint8).reshape(-1, record)
            labels = checked_labels(rows[:, label_bytes - 1], len(rows), path.name, 0, classes - 1)
            yield Chunk(split, rows[:, label_bytes:].reshape(-1, 3, 32, 32), labels)
