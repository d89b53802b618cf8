"""A table with all its columns, and a column as text."""

import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from batchwell._core.arrays import NDArray
from batchwell_service.ingest.tables.json_lines import HOLDS_JSON, json_values


class Column(NamedTuple):
    """Distinct texts, and for each row the place of its own. An empty text is no value."""

    values: list[str]
    codes: NDArray

    @classmethod
    def of(cls, texts: Iterable[str], codes: NDArray | slice = slice(None)) -> "Column":
        """`texts` may repeat. Without `codes`, there is one for each row."""
        places: dict[str, int] = {}
        merged = np.array([places.setdefault(text, len(places)) for text in texts], np.int64)
        return cls(list(places), merged[codes])

    @classmethod
    def all_of(cls, text: str, rows: int) -> "Column":
        return cls([text], np.zeros(rows, np.int64))

    @classmethod
    def encode(cls, texts: pa.Array) -> "Column":
        encoded = texts.dictionary_encode()
        return cls(encoded.dictionary.to_pylist(), encoded.indices.to_numpy().astype(np.int64))

    @staticmethod
    def combinations(columns: Sequence["Column"]) -> tuple[list[tuple[str, ...]], NDArray]:
        """Return the distinct rows of several columns, and for each row the place of its own."""
        shape = [max(len(column.values), 1) for column in columns]
        flat = pa.array(np.ravel_multi_index([column.codes for column in columns], shape))
        encoded = flat.dictionary_encode()
        places = np.unravel_index(encoded.dictionary.to_numpy(), shape)
        texts = ([c.values[n] for n in at.tolist()] for c, at in zip(columns, places, strict=True))
        return list(zip(*texts, strict=True)), encoded.indices.to_numpy()

    def map(self, function: Callable[[str], str]) -> "Column":
        return Column.of(map(function, self.values), self.codes)

    def translate(self, new: dict[str, str]) -> "Column":
        return self.map(lambda cell: new.get(cell, cell))

    def take(self, rows: NDArray) -> "Column":
        return Column(self.values, self.codes[rows])

    def where(self, test: Callable[[str], object]) -> NDArray:
        """Return for each row whether its text passes."""
        return np.array([bool(test(value)) for value in self.values], bool)[self.codes]


@dataclass
class Table:
    """`cells` has the file's text to the letter, and JSON's and parquet's types."""

    cells: pa.Table
    headings: list[str]  # empty without a header
    mark: str = ""  # between the cells of a text table
    own_label: str | None = (
        None  # in a file that holds its images, the column that its format names
    )
    _columns: dict[int, Column] = field(default_factory=dict, init=False)

    @property
    def numbers(self) -> range:
        return range(self.cells.num_columns)

    def heading(self, number: int) -> str:
        return self.headings[number] if self.headings else ""

    def name(self, number: int) -> str:
        """Return what `--label-column` calls a column."""
        heading = self.heading(number)
        return heading if heading and self.headings.count(heading) == 1 else str(number + 1)

    def named(self, name: str | None) -> int | None:
        numbers = [n for n in self.numbers if name in (self.name(n), str(n + 1))]
        numbers = [n for n in numbers if self.own_label is None or self.heading(n) == name]
        return max(numbers, key=lambda n: self.heading(n) == name, default=None)

    def text(self, number: int, rows: int | None = None) -> pa.Array:
        """Return a column, or its first rows, as text without the spaces around it."""
        cells = self.cells.column(number).slice(0, rows)
        if self.cells.field(number).metadata == HOLDS_JSON:
            cells = pa.chunked_array([[*map(as_text, json_values(cells))]], pa.string())
        if pa.types.is_boolean(cells.type):
            cells = cells.cast(pa.int8())
        try:
            cells = cells.cast(pa.string()).combine_chunks()
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and bytes
            cells = pa.array(map(as_text, cells.to_pylist()), pa.string())
        return pc.utf8_trim_whitespace(cells.fill_null(""))

    def class_names(self, number: int) -> list[str]:
        return self.class_lists.get(self.heading(number), [])

    def column(self, number: int) -> Column:
        if number not in self._columns:
            self._columns[number] = Column.encode(self.text(number))
        return self._columns[number]

    @cached_property
    def class_lists(self) -> dict[str, list[str]]:
        """The names that Hugging Face's metadata gives each column's ids, also in lists."""

        def names(feature: Any) -> list[str]:
            if isinstance(feature, list):
                return names(feature[0])
            if "feature" in feature:
                return names(feature["feature"])
            return [*map(str, feature["names"])] if isinstance(feature.get("names"), list) else []

        with suppress(LookupError, TypeError, ValueError, AttributeError):
            features = json.loads(self.cells.schema.metadata[b"huggingface"])["info"]["features"]
            return {column: found for column, each in features.items() if (found := names(each))}
        return {}


def as_text(value: Any) -> str:
    if isinstance(value, list) and len(value) < 2:
        value = value[0] if value else None
    return "" if value is None else str(value)
