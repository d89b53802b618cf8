"""Writes a column of numbers. It is read as a `FixedColumn`, with any variants on its axis 1."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from batchwell._core.arrays import NDArray
from batchwell._core.dtypes import DTYPES
from batchwell._core.schema import MAX_ARRAY_AXES, MAX_ROW_BYTES, Array
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.store.columns.column import ColumnWriter
from batchwell_service.store.growing import GrowingArray
from batchwell_service.store.manifest import ColumnEntry


def array_kind(dtype: str, shape: tuple[int, ...], has_variants: bool, **fields: Any) -> Array:
    """`shape` is a row's, with any variants first."""
    variants, *of_value = shape if has_variants else (1, *shape)
    return Array(dtype=dtype, shape=tuple(of_value), variants=variants, **fields)


def row_shape(kind: Array) -> tuple[int, ...]:
    return (kind.variants, *kind.shape) if kind.variants > 1 else kind.shape


def check_array(where: str, kind: Array) -> None:
    """Refuse what cannot be stored, before any of it is read."""
    if kind.dtype not in DTYPES:
        raise InvalidInput(f"{where} is {kind.dtype:.40}: convert it to one of {', '.join(DTYPES)}")
    if len(kind.shape) > MAX_ARRAY_AXES or min(kind.variants, *kind.shape, 1) < 1:
        raise InvalidInput(
            f"{where} has the shape {kind.shape!s:.80}: it may have {MAX_ARRAY_AXES} axes, and "
            "none of them empty"
        )
    nbytes = kind.variants * math.prod(kind.shape) * DTYPES[kind.dtype][1].itemsize
    if nbytes > MAX_ROW_BYTES:
        raise TooLarge(
            f"{where} has {nbytes:,} bytes for a sample, past the limit of 64 MiB: make it "
            "smaller, or divide it between columns"
        )


class ArrayWriter(ColumnWriter):
    """The first rows give the shape. They give the dtype too, unless it is one that numpy lacks.

    With `variants`, the axis after the rows' holds those. `names` has one for each place.
    """

    kind = "array"

    def __init__(
        self,
        *place: Any,
        dtype: str | None = None,
        variants: bool = False,
        from_views: bool = False,
        names: Sequence[str] = (),
    ) -> None:
        super().__init__(*place)
        self._dtype, self._has_variants = dtype, variants
        self._fields: dict[str, Any] = {"from_views": from_views, "names": tuple(names)}
        self._kind: Array | None = None

    def add(self, rows: NDArray) -> None:
        dtype = self._dtype or rows.dtype.name
        kind = array_kind(dtype, rows.shape[1:], self._has_variants, **self._fields)
        if self._kind is None:
            self._begin(kind)
        if kind != self._kind or rows.dtype.name != DTYPES[dtype][1].name:
            raise InvalidInput(
                f"{self.where} is {rows.dtype} {rows.shape[1:]} in sample {self.count}, and was "
                f"otherwise before it: give all one shape and dtype"
            )
        self.files["values"].append(rows.reshape(-1, *self._row_shape))
        self.count += len(rows)

    def take(self, path: Path, kind: Array, count: int, content: Iterable[Any]) -> None:
        """In place of `add`: take over a file that has all the rows, after room for a header."""
        self._begin(kind).take(path, count, content)
        self.count = count

    def _begin(self, kind: Array) -> GrowingArray:
        check_array(self.where, kind)
        self._kind, self._row_shape = kind, row_shape(kind)
        return self._open("values", DTYPES[kind.dtype][1], self._row_shape)

    def finish(self) -> ColumnEntry:
        assert self._kind
        return self._entry(self._kind)
