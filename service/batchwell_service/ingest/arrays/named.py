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
from batchwell_service.ingest.arrays.attributes import (
    ATTRIBUTES,
    attributes_in,
    is_multi_hot,
    note_on_attributes,
)
from batchwell_service.ingest.arrays.conversion import LevelScale
from batchwell_service.ingest.arrays.mapping import ArrayHeader, checked_labels
from batchwell_service.ingest.arrays.names import Part, Stored, into_parts
from batchwell_service.ingest.arrays.roles import by_role, check_unread
from batchwell_service.ingest.source.classes import SIGNS, numbered
from batchwell_service.ingest.source.contents import CHUNK_BYTES, Chunk, Contents, Row
from batchwell_service.ingest.source.tree import FileTree
from batchwell_service.ingest.source.unused_files import first_few
from batchwell_service.store.columns.classes import MAX_CLASSES

HeaderReader = Callable[[Path], dict[str, ArrayHeader]]  # gives a file's arrays, by key
Opener = Callable[[str, str], AbstractContextManager[Any]]  # takes a file and a key

_MAX_SLAB_BYTES = 256 << 20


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
    images, labels, unread = by_role([arrays_of(file) for file in files], tree.flags)
    if len(images) > 2 and all(len(each.header.shape) == each.rows == 3 for each in images):
        raise InvalidInput(
            f"{images[0]} and the others may each be a single CHW image: stack them into one array"
        )
    others = tree.find_companions(rf"(.*[-_])?(labels?|y|targets?)([-_].*)?\.({suffixes})")
    beside = [each for file in others if file in tree.beside for each in arrays_of(file)]
    parts = into_parts(tree, images, labels, beside)
    places, attributes_of = _attributes(parts, tree.flags.unlabelled)
    if tree.flags.unlabelled and not places:
        parts = [part._replace(labels=None) for part in parts]
    given = {str(part.labels): part.labels for part in parts if part.labels}
    check_unread(unread, images, bool(given), tree.flags)
    tree.used.update(each.file for each in given.values())
    ids, class_names = ({}, []) if places else _ids_of_names(given.values())

    def chunks() -> Iterator[Chunk]:
        wide = (each for each in images if each.header.dtype != np.uint8)
        blocks = partial(_blocks, drop_bands=tree.flags.drop_bands)
        scale = LevelScale(block for stored in wide for block in blocks(stored))
        for part in parts:
            every_label, start = _labels(part._replace(labels=None) if places else part, ids), 0
            cells = _read(part.labels) if places and part.labels else ()
            for stored in part.shards:
                for block in blocks(stored):
                    levels = scale.convert(block, str(stored))
                    rows = slice(start, start := start + len(block))
                    others: list[Row] = [{ATTRIBUTES: attributes_of(each)} for each in cells[rows]]
                    yield Chunk(part.split, levels, every_label[rows], others)

    count = sum(each.rows for each in images)
    notes = [f"the arrays {first_few(list(map(str, unread)), 8)} are left out"] if unread else []
    notes += [note_on_attributes(first_few(list(given)))] if places else []
    column = tree.flags.image_column
    return Contents(
        layout,
        chunks(),
        None,
        count,
        class_names,
        notes,
        list(given),
        image_column=column,
        place_names={ATTRIBUTES: places},
    )


def _read(stored: Stored) -> NDArray:
    """Labels that are text come as a string for each."""
    with stored.opened() as array:
        given = np.asarray(array)
    if given.dtype.kind not in "SUO":
        return given
    cells = given.ravel().tolist()
    return np.array(
        [c.decode(errors="replace") if isinstance(c, bytes) else str(c) for c in cells], object
    )


def _attributes(parts: list[Part], unlabelled: bool) -> tuple[list[str], Callable[[Any], NDArray]]:
    """Return the name of each place, if the labels are multi-label, and what makes a row's bits."""
    labelled = [(each.labels, sum(s.rows for s in each.shards)) for each in parts if each.labels]
    fit = all(stored.rows == rows for stored, rows in labelled)
    shapes = {(each.header.shape[1:], each.header.dtype.kind in "SUO") for each, _ in labelled}
    shape, is_text = shapes.pop() if fit and len(shapes) == 1 else ((), False)
    if is_text and math.prod(shape) == 1:
        if found := attributes_in((c for each, _ in labelled for c in _read(each)), unlabelled):
            return found.names, found.of
    elif not is_text and len(shape) == 1 and shape[0] > 1:
        rows = np.concatenate([_read(each) for each, _ in labelled])
        if is_multi_hot(rows, unlabelled):
            return list(map(str, range(shape[0]))), lambda row: row.astype(np.uint8)
    return [], np.asarray


def _ids_of_names(labels: Iterable[Stored]) -> tuple[dict[Any, int], list[str]]:
    """Return nothing for numbers that are their own ids."""
    given = {str(stored): _read(stored) for stored in labels}
    texts = {name: cells for name, cells in given.items() if cells.dtype == object}
    numbers = [cells for cells in given.values() if cells.dtype.kind in "biuf"]
    ids, names = numbered(sorted({cell for cells in texts.values() for cell in cells}))
    if names and any((cells != -1).any() for cells in numbers):
        raise InvalidInput(
            f"{min(texts)} has names, and other labels are ids: save all of one kind"
        )
    is_signs = {n for cells in numbers for n in np.unique(cells).tolist()} == {-1, 1} and not texts
    return ({-1: 0, 1: 1}, SIGNS) if is_signs else (ids, names)


def _labels(part: Part, ids: dict[Any, int]) -> NDArray:
    count = sum(each.rows for each in part.shards)
    if not part.labels:
        return np.full(count, -1)
    if (given := _read(part.labels)).dtype == object or -1 in ids:
        given = np.array([ids[cell] for cell in given.ravel().tolist()]).reshape(given.shape)
    return checked_labels(given, count, str(part.labels), -1, MAX_CLASSES - 1)


def _blocks(stored: Stored, drop_bands: bool) -> Iterator[NDArray]:
    """Yield an array of images as NCHW, a few MiB at a time."""
    shape, dtype = stored.header
    if dtype.kind not in "biuf":
        raise InvalidInput(f"{stored} holds {dtype}: save the images as an array of uint8")
    axis, constant = _channel_axis(stored), None
    with stored.opened() as array:
        for block in _slices(array) if all(shape) else ():
            planes = np.moveaxis(block, axis, 1) if axis else block[:, None]
            if planes.shape[1] == 4 and not drop_bands:
                constant = planes[0, 3, 0, 0] if constant is None else constant
                if (planes[:, 3] != constant).any():
                    raise InvalidInput(
                        f"{stored} has a fourth channel that carries data, such as alpha or "
                        "infrared: give --drop-bands to keep only the first three"
                    )
            yield planes[:, :3]


def _channel_axis(stored: Stored) -> int | None:
    shape = stored.header.shape
    if len(shape) == 3 and (shape[2] not in (3, 4) or shape[1] == shape[2]):
        return None
    cause = "may be a single HWC image" if len(shape) == 3 else ""
    for channels in ((1, 3), (4,)) if len(shape) == 4 else ():
        axes = [axis for axis in (1, 3) if shape[axis] in channels]
        if len(axes) == 1:
            return axes[0]
        if axes:
            cause = "could be NHWC or NCHW"
            break
    cause = cause or "is not NHW, or NHWC or NCHW with C = 1, 3 or 4"
    raise InvalidInput(f"{stored} has the shape {shape}, which {cause}: reshape it")


def _slices(array: Any) -> Iterator[NDArray]:
    """HDF5 unpacks a whole chunk for any row of it, and h5py's chunks span thousands of images.

    So a slab of whole chunks is read at once, or an equal part of one if that would be too large.
    """
    row_bytes = math.prod(array.shape[1:]) * array.dtype.itemsize
    rows = max(1, CHUNK_BYTES // row_bytes)
    chunk_rows = (getattr(array, "chunks", None) or [1])[0]
    span = math.ceil(rows / chunk_rows) * chunk_rows
    slab_rows = math.ceil(span / math.ceil(span * row_bytes / _MAX_SLAB_BYTES))
    for start in range(0, len(array), slab_rows):
        slab = np.asarray(array[start : start + slab_rows])
        for first in range(0, len(slab), rows):
            block = slab[first : first + rows]
            yield block.copy() if slab_rows > rows else block  # a view would keep the slab alive
        del slab, block
