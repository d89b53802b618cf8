"""Writes the samples' other columns."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell.errors import InvalidInput
from batchwell_service.store.columns.array import ArrayWriter
from batchwell_service.store.columns.image import ImageWriter, KeptFile
from batchwell_service.store.columns.mask import MaskWriter
from batchwell_service.store.columns.text import TextWriter
from batchwell_service.store.writer import DatasetWriter


class ImageValue(NamedTuple):
    """An image's CHW levels, and its file if that is to be kept."""

    levels: NDArray
    kept: KeptFile | None
    highest: int | None  # these two are its `Page`'s
    flags: tuple[str, ...]


class MaskValue(NamedTuple):
    """A mask's (H,W) class ids."""

    ids: NDArray


def write_rows(
    writer: DatasetWriter,
    split: str,
    rows: Sequence[Mapping[str, Any]],
    names: Mapping[str, Sequence[str]],
) -> None:
    """Write rows whose partners have been decoded. `names` has those of an array's places.

    All the rows of a split have the same columns.
    """
    for column in rows[0] if rows else ():
        values = [row[column] for row in rows]
        if isinstance(values[0], ImageValue):
            for value in values:
                writer.column(split, column, ImageWriter).add_one(value.levels, value.kept)
        elif isinstance(values[0], MaskValue):
            for value in values:
                writer.column(split, column, MaskWriter).add(value.ids)
        elif isinstance(values[0], str | list):
            writer.column(split, column, TextWriter).add(values)
        elif len(kinds := {(np.shape(each), np.asarray(each).dtype) for each in values}) > 1:
            raise InvalidInput(f"{split}'s {column} has arrays of several kinds: {kinds}")
        else:
            places = names.get(column, ())
            writer.column(split, column, ArrayWriter, names=places).add(np.stack(values))
