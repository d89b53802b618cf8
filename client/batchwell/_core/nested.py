"""Walks nested lists, tuples and dicts. As in torch's `default_collate`, a tuple becomes a list."""

from collections.abc import Callable, Mapping, MutableMapping, Sequence
from copy import copy
from typing import Any


class Unlike(Exception):
    """Its arguments are a value's place, what the first value is, and what this one is."""


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    return zip_leaves(lambda leaves: function(leaves[0]), [value])


def zip_leaves(function: Callable[[Sequence[Any]], Any], values: Sequence[Any]) -> Any:
    """Return the values' one structure, with what the function makes of each place's leaves."""
    first, (keys, *others) = values[0], map(_keys, values)
    for place in (place for place, each in enumerate(others, 1) if each != keys):
        raise Unlike(place, _described(first), _described(values[place]))
    if keys is None:
        return function(values)
    parts = {key: zip_leaves(function, [each[key] for each in values]) for key in keys}
    if isinstance(first, MutableMapping):  # of its own class
        (clone := copy(first)).update(parts)
        return clone
    if isinstance(first, Mapping):
        return parts
    return type(first)(*parts.values()) if hasattr(first, "_fields") else list(parts.values())


def _keys(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return range(len(value))
    return value.keys() if isinstance(value, Mapping) else None


def _described(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"the keys {list(value)}"
    return f"{len(value)} items" if isinstance(value, list | tuple) else type(value).__name__
