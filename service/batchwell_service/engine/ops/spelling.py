"""The one spelling of a list of operations. Loader states hold it, so it never changes.

Required arguments go by position, and others by name unless they have their default. A value has
the shortest form that means the same.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from batchwell_service.engine.ops.operation import Operation


def spell_ops(operations: Iterable[Operation], with_masks: bool = True) -> str:
    spelled = (f"{each.name}({', '.join(_arguments(each, with_masks))})" for each in operations)
    return ", ".join(spelled)


def _arguments(operation: Operation, with_masks: bool) -> Iterator[str]:
    for name, field in type(operation).model_fields.items():
        if name == "transforms":
            yield f"[{spell_ops(getattr(operation, name), with_masks)}]"
        elif name.startswith("mask_") and not with_masks:
            continue
        elif field.is_required():
            yield _literal(_shortest(operation, name))
        elif not _means_the_same(operation, name, field.default):
            yield f"{name}={_literal(_shortest(operation, name))}"


def _shortest(operation: Operation, name: str) -> Any:
    value = getattr(operation, name)
    shorter = (value[-1], value[:2]) if isinstance(value, tuple) else ()
    return next((each for each in shorter if _means_the_same(operation, name, each)), value)


def _means_the_same(operation: Operation, name: str, value: Any) -> bool:
    with suppress(ValidationError):
        return dict(type(operation)(**{**dict(operation), name: value})) == dict(operation)
    return False


def _literal(value: Any) -> str:
    if isinstance(value, tuple):
        return f"({', '.join(map(_literal, value))})"
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")  # adding 0 turns -0 into 0
    return f'"{value}"' if isinstance(value, str) else repr(value)
