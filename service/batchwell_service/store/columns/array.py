"""Writes a column of numbers. It is read as a `FixedColumn`, with any variants on its axis 1."""

import math
from collections.abc import Sequence
from typing import Any

from batchwell._core.arrays import NDArray
from batchwell._core.dtypes import DTYPES
from batchwell._core.schema import MAX_ARRAY_AXES, MAX_ROW_BYTES, Array
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.store.columns.column import ColumnWriter
from batchwell_service.store.manifest import ColumnEntry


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
        variants, *shape = rows.shape[1:] if self._has_variants else (1, *rows.shape[1:])
        dtype = self._dtype or rows.dtype.name
        kind = Array(dtype=dtype, shape=tuple(shape), variants=variants, **self._fields)
        if self._kind is None:
            check_array(self.where, kind)
            row_shape = (variants, *shape) if variants > 1 else kind.shape
            self._open("values", DTYPES[dtype][1], row_shape)
            self._kind, self._row_shape = kind, row_shape
        if kind != self._kind or rows.dtype.name != DTYPES[dtype][1].name:
            raise InvalidInput(
                f"{self.where} is {rows.dtype} {rows.shape[1:]} in sample {self.count}, and was "
                f"{self._kind.dtype} {self._row_shape} before it: give all one shape and dtype"
            )
        self.files["values"].append(rows.reshape(-1, *self._row_shape))
        self.count += len(rows)

    def finish(self) -> ColumnEntry:
        assert self._kind
        return self._entry(self._kind)
