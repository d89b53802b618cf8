"""Reads the named arrays of .npy, .npz and HDF5 files."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.ingest.arrays.conversion import LevelScale
from batchwell_service.ingest.arrays.mapping import ArrayHeader, checked_labels
from batchwell_service.ingest.arrays.names import Part, Stored, into_parts, role_of
from batchwell_service.ingest.source.classes import numbered
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Contents
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.store.writer import MAX_CLASSES

HeaderReader = Callable[[Path], dict[str, ArrayHeader]]  # gives a file's arrays, by key
Opener = Callable[[str, str], AbstractContextManager[Any]]  # takes a file and a key


def images_in(headers_of: HeaderReader, path: Path) -> int:
    """Return how many images a file's arrays would hold, by their shapes."""
    headers = headers_of(path).values()
    return sum(each.shape[0] for each in headers if each.dtype == np.uint8 and len(each.shape) > 2)


def read_arrays(
    tree: FileTree,
    layout: str,
    files: list[str],
    headers_of: HeaderReader,
    opened: Opener,
    unnamed: str,
) -> Contents:
    """A file's only array, if its key is `unnamed`, takes the file's name, as train_labels.h5."""

    def arrays_of(file: str) -> list[Stored]:
        headers = headers_of(tree.path(file))
        named = [*headers] != [unnamed]
        return [
            Stored(file, key if key and named else None, header, partial(opened, file, key))
            for key, header in headers.items()
        ]

    tree.used.update(files)
    suffixes = "|".join({file.rpartition(".")[2] for file in files})
    images, labels, notes = list[Stored](), list[Stored](), list[str]()
    for file in files:
        for stored in (held := arrays_of(file)):
            role = role_of(stored, tree.flags.label_column, held)
            if role is None:
                notes.append(
                    f"{stored} was left out: its name says neither images nor labels. "
                    "--label-column NAME takes an array for the labels"
                )
            else:
                (images if role == "images" else labels).append(stored)
    others = tree.find_companions(rf"(.*[-_])?(labels?|y|targets?)([-_].*)?\.({suffixes})")
    beside = [each for file in others if file in tree.beside for each in arrays_of(file)]
    parts = into_parts(tree, images, labels, beside)
    if tree.flags.unlabelled:
        parts = [part._replace(labels=None) for part in parts]
    given = {str(part.labels): part.labels for part in parts if part.labels}
    tree.used.update(each.file for each in given.values())
    ids, class_names = _ids_of_names(given.values())

    def chunks() -> Iterator[Chunk]:
        wide = (each for each in images if each.header.dtype != np.uint8)
        scale = LevelScale(block for stored in wide for block in _blocks(stored))
        for part in parts:
            every_label, start = _labels(part, ids), 0
            for stored in part.shards:
                for block in _blocks(stored):
                    levels = scale.convert(block, str(stored))
                    yield Chunk(part.split, levels, every_label[start : start + len(block)])
                    start += len(block)

    count = sum(each.rows for each in images)
    return Contents(layout, chunks(), None, count, class_names, notes, list(given))


def _texts(labels: NDArray) -> list[str]:
    values = labels.ravel().tolist()
    return [
        each.decode(errors="replace") if isinstance(each, bytes) else str(each) for each in values
    ]


def _ids_of_names(labels: Iterable[Stored]) -> tuple[dict[str, int], list[str]]:
    names = set()
    for stored in labels:
        if stored.header.dtype.kind in "SUO":
            with stored.opened() as array:
                names.update(_texts(np.asarray(array)))
    return numbered(sorted(names))


def _labels(part: Part, ids: dict[str, int]) -> NDArray:
    count = sum(each.rows for each in part.shards)
    if not part.labels:
        return np.full(count, -1)
    with part.labels.opened() as array:
        given = np.asarray(array)
    if given.dtype.kind in "SUO":
        given = np.array([ids[name] for name in _texts(given)]).reshape(given.shape)
    return checked_labels(given, count, str(part.labels), -1, MAX_CLASSES - 1)


def _blocks(stored: Stored) -> Iterator[NDArray]:
    """Yield an array of images as NCHW, a few MiB at a time."""
    with stored.opened() as array:
        shape = array.shape
        if array.dtype.kind not in "biuf":
            raise InvalidInput(
                f"{stored} holds {array.dtype}: save the images as an array of uint8"
            )
        first, last = (len(shape) == 4 and shape[axis] in (1, 3) for axis in (1, 3))
        if len(shape) != 3 and first == last:
            cause = (
                "could be NHWC or NCHW" if first else "is not NHW, or NHWC or NCHW with C = 1 or 3"
            )
            raise InvalidInput(f"{stored} has the shape {shape}, which {cause}: reshape it")
        rows = max(1, CHUNK_BYTES // max(1, math.prod(shape[1:]) * array.dtype.itemsize))
        for start in range(0, shape[0] if all(shape) else 0, rows):
            block = np.asarray(array[start : start + rows])
            yield block.transpose(0, 3, 1, 2) if last else block if first else block[:, None]
