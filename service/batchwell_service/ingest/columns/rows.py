"""Writes the samples' other columns."""

from collections.abc import Mapping, Sequence

import numpy as np

from batchwell.errors import InvalidInput
from batchwell_service.ingest.source.contents import Row
from batchwell_service.store.columns.array import ArrayWriter
from batchwell_service.store.columns.text import TextWriter
from batchwell_service.store.writer import DatasetWriter


def write_rows(
    writer: DatasetWriter, split: str, rows: Sequence[Row], names: Mapping[str, Sequence[str]]
) -> None:
    """All the rows of a split have the same columns. `names` has those of an array's places."""
    for column in rows[0] if rows else ():
        values = [row[column] for row in rows]
        if isinstance(values[0], str | list):
            writer.column(split, column, TextWriter).add(values)  # type: ignore[arg-type]
            continue
        if len(kinds := {(np.shape(each), np.asarray(each).dtype) for each in values}) > 1:
            raise InvalidInput(f"{split}'s {column} has arrays of several kinds: {kinds}")
        writer.column(split, column, ArrayWriter, names=names.get(column, ())).add(np.stack(values))
