"""Gives the items of one split their columns, and holds later items to the first one's."""

from collections.abc import Collection, Mapping
from typing import Any

from batchwell._core.protocol.writes import ColumnSpec
from batchwell._core.schema import column_name, may_hold
from batchwell._writing import values
from batchwell.errors import InvalidInput, TooLarge

Row = dict[str, Any]  # by the columns' stored names


def stored_names(given: Collection[Any]) -> dict[Any, str]:
    """A name that is fit to be stored keeps it, before any other is renamed."""
    names = {name: name for name in given if name == column_name(str(name))}
    for name in (each for each in given if each not in names):
        names[name] = column_name(str(name), names.values())
    return {name: names[name] for name in given}


class Table:
    """`kinds` and `variants` go by the items' own names, or by the stored ones."""

    def __init__(
        self,
        split: str,
        first: Mapping[Any, Any],
        kinds: Mapping[Any, str],
        variants: Collection[Any] = (),
        from_views: bool = False,
    ) -> None:
        self.split, self.names, self._from_views = split, stored_names(first), from_views
        self.notes = [f"{a!r:.80} is stored as {b}" for a, b in self.names.items() if a != b]
        self._kinds, self._variants = {}, set()
        self.specs: dict[str, ColumnSpec] = {}  # filled in by the first row
        for given, name in self.names.items():
            try:
                kind = kinds.get(given) or kinds.get(name) or values.kind_of(name, first[given])
                if not may_hold(name, kind):
                    raise InvalidInput(f"it cannot be of the kind {kind}: give it another name")
                if given in variants or name in variants:
                    if kind not in ("array", "text"):
                        raise InvalidInput(f"only arrays and text have variants, and no {kind}")
                    self._variants.add(name)
            except (InvalidInput, TooLarge) as error:
                raise self._blamed(error, name, None) from None
            self._kinds[name] = kind

    def row(self, number: int, item: Mapping[Any, Any]) -> Row:
        if item.keys() != self.names.keys():
            raise InvalidInput(
                f"sample {number} of {self.split} has {list(item)!s:.200}, and the first has "
                f"{list(self.names)!s:.200}: give all the same"
            )
        row = {}
        try:
            for given, name in self.names.items():
                row[name], dtype = values.as_row(kind := self._kinds[name], item[given])
                if name not in self.specs:
                    flags = {"variants": name in self._variants, "from_views": self._from_views}
                    self.specs[name] = values.spec_of(kind, row[name], dtype, **flags)
                spec = self.specs[name]
                if dtype and (dtype, row[name].shape) != (spec.dtype, spec.shape):
                    raise InvalidInput(
                        f"it is {dtype} {row[name].shape}, and the first is {spec}: give all one "
                        "shape and dtype"
                    )
        except (InvalidInput, TooLarge) as error:
            raise self._blamed(error, name, number) from None
        return row

    def differ(self, ours: Row, theirs: Row) -> bool:
        return any(values.differ(spec, ours[n], theirs[n]) for n, spec in self.specs.items())

    def _blamed(self, error: Exception, column: str, number: int | None) -> Exception:
        sample = "the first sample" if number is None else f"sample {number}"
        return type(error)(f"{column} in {sample} of {self.split}: {error}")
