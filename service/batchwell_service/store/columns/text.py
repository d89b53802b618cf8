"""A column of strings.

`values` has their UTF-8 end to end, and `ends` where each stops. Where a sample has several,
`variants` says after which string each sample stops.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.schema import MAX_TEXT_BYTES, Text
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.store.columns.column import Column, ColumnWriter
from batchwell_service.store.manifest import ColumnEntry
from batchwell_service.store.stored_array import StoredArray


def spans(ends: NDArray, numbers: NDArray) -> tuple[NDArray, NDArray]:
    """Return where these items start and stop, given where all of them end."""
    return np.where(numbers > 0, ends[numbers - 1], 0), ends[numbers]


class TextColumn(Column):
    """Its files are mapped, so that a million captions take none of the service's own memory."""

    def __init__(self, files: Mapping[str, StoredArray]) -> None:
        super().__init__(files, files["values"])
        self._ends = files["ends"].checked()
        self._variants = files["variants"].checked() if "variants" in files else None

    def strings(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        """Return the number of each sample's first string, and how many it has."""
        if self._variants is None:
            return indices, np.ones(len(indices), np.int64)
        first, stop = spans(self._variants, indices)
        return first, stop - first

    def ranges(self, indices: NDArray) -> tuple[NDArray, NDArray]:
        first, counts = self.strings(indices)
        return spans(self._ends, first)[0], self._ends[first + counts - 1]

    def lengths(self, strings: NDArray) -> NDArray:
        starts, stops = spans(self._ends, strings)
        lengths: NDArray = stops - starts
        return lengths

    def joined(self, strings: NDArray) -> bytes:
        data, (starts, stops) = self._data.values.data, spans(self._ends, strings)
        return b"".join(map(data.__getitem__, map(slice, starts.tolist(), stops.tolist())))

    def first_of(self, sample: int) -> str:
        self.check(indices := np.array([sample]))
        return self.joined(self.strings(indices)[0]).decode()


class TextWriter(ColumnWriter):
    """Takes a string for each sample, or a list of its variants."""

    kind = "text"

    def __init__(self, *place: Any, from_views: bool = False) -> None:
        super().__init__(*place)
        self._values = self._open("values", "u1")
        self._ends, self._variants = self._open("ends", "<i8"), self._open("variants", "<i8")
        self._from_views, self._longest, self._counts = from_views, 0, set[int]()

    def add(self, rows: Iterable[str | Sequence[str]]) -> None:
        strings, counts = list[bytes](), []
        for sample, row in enumerate(rows, self.count):
            if not (variants := [row] if isinstance(row, str) else row):
                raise InvalidInput(f"{self.where} has an empty list for sample {sample}: give text")
            strings += (self._encoded(each, sample) for each in variants)
            counts.append(len(variants))
        lengths = np.array(list(map(len, strings)), np.int64)
        self._variants.append(self._ends.count + np.cumsum(counts))
        self._ends.append(self._values.count + np.cumsum(lengths))
        self._values.append(np.frombuffer(b"".join(strings), np.uint8))
        self._longest = int(lengths.max(initial=self._longest))
        self._counts.update(counts)
        self.count += len(counts)

    def finish(self) -> ColumnEntry:
        if (most := max(self._counts)) == 1:
            self.files.pop("variants").discard()
        fields: dict[str, Any] = {"fewest_variants": min(self._counts), "longest": self._longest}
        return self._entry(Text(variants=most, from_views=self._from_views, **fields))

    def _encoded(self, text: str, sample: int) -> bytes:
        try:
            data = text[: MAX_TEXT_BYTES + 1].encode()
        except UnicodeEncodeError:
            raise InvalidInput(
                f"{self.where} has half of a surrogate pair in sample {sample} ({text!r:.60}), "
                "which UTF-8 cannot hold: mend it"
            ) from None
        if len(data) > MAX_TEXT_BYTES:
            raise TooLarge(
                f"{self.where} is past the limit of 1 MiB for a text in sample {sample} "
                f"({text[:40]!r}...): shorten it"
            )
        return data
