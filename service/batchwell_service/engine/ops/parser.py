"""Reads a list of operations from text in Python's call syntax. Nothing is evaluated."""

import ast
from collections import Counter
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from batchwell._core.messages import explain
from batchwell._core.recipe import check_ops_length
from batchwell.errors import InvalidInput, TooLarge
from batchwell_service.engine.ops.operation import Operation
from batchwell_service.engine.ops.registry import OPERATIONS, example

MAX_OPERATIONS, MAX_DEPTH = 64, 4

_NOT_OPERATIONS = {
    "Compose": "separate the steps with commas",
    "Normalize": "give the recipe's mean and std",
    "ToTensor": "leave it out, since the recipe's other fields turn levels into values",
}
_TOO_DEEP = f"ops: lists are nested past the limit of {MAX_DEPTH} deep: flatten them"


def parse_ops(text: str) -> tuple[Operation, ...]:
    check_ops_length(text)
    nodes = _parse_list(text)
    count = sum(isinstance(each, ast.Call) for node in nodes for each in ast.walk(node))
    if count > MAX_OPERATIONS:
        raise TooLarge(f"ops has {count} operations, past the limit of {MAX_OPERATIONS}: use fewer")
    operations = tuple(_operation(node, 0) for node in nodes)
    _check_erasing_is_last(operations)
    uses: Counter[str] = Counter()
    for operation in (each for outer in operations for each in outer.walk()):
        operation._use = uses[operation.name]
        uses[operation.name] += 1
    return operations


def _parse_list(text: str) -> list[ast.expr]:
    way_out = "write calls between commas, such as RandomCrop(32, 4), RandomHorizontalFlip()"
    try:
        body = ast.parse(f"[{text}\n]", mode="eval").body
    except (RecursionError, MemoryError):
        raise TooLarge(_TOO_DEEP) from None
    except (SyntaxError, ValueError) as error:
        if "too many nested" in (cause := str(getattr(error, "msg", error))):
            raise TooLarge(_TOO_DEEP) from None
        raise InvalidInput(f"ops: {text!r:.80} cannot be read ({cause:.120}): {way_out}") from None
    if not isinstance(body, ast.List) or not body.elts:
        raise InvalidInput(f"ops: {text!r:.80} is not a list of operations: {way_out}")
    return body.elts


def _operation(node: ast.expr, depth: int) -> Operation:
    if depth > MAX_DEPTH:
        raise TooLarge(_TOO_DEEP)
    if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Name)):
        raise InvalidInput(
            f"ops: {_quoted(node)} is not a call of an operation: give its bare name and "
            "brackets, such as RandomHorizontalFlip()"
        )
    if (name := node.func.id) not in OPERATIONS:
        way_out = _NOT_OPERATIONS.get(name) or _nearest(name, list(OPERATIONS), cutoff=0.8)
        raise InvalidInput(f"ops: {name:.80} is not an operation: {way_out}")
    given: dict[str, Any] = {
        argument: _inner(name, value, depth)
        if argument == "transforms"
        else _literal(name, argument, value)
        for argument, value in _bind(name, node).items()
    }
    try:
        return OPERATIONS[name](**given)
    except ValidationError as error:
        first = explain(error).partition("; ")[0]  # the rest are often the same fault again
        raise InvalidInput(f"ops: {name}: {first}. One that works: {example(name)}") from None


def _bind(name: str, call: ast.Call) -> dict[str, ast.expr]:
    """Return the call's arguments by name."""
    fields = OPERATIONS[name].model_fields
    if len(call.args) > len(fields):
        raise InvalidInput(
            f"ops: {name} has {len(call.args)} arguments: it takes {', '.join(fields) or 'none'}"
        )
    bound = dict(zip(fields, call.args, strict=False))
    for keyword in call.keywords:
        if (argument := keyword.arg or "**") not in fields:
            way_out = _nearest(argument, list(fields))
            raise InvalidInput(f"ops: {name} has no argument {argument:.80}: {way_out}")
        if bound.setdefault(argument, keyword.value) is not keyword.value:
            raise InvalidInput(f"ops: {name} is given {argument} twice: give it once")
    for argument, field in fields.items():
        if field.is_required() and argument not in bound:
            raise InvalidInput(f"ops: {name} lacks {argument}: give it, as in {example(name)}")
    return bound


def _inner(name: str, node: ast.expr, depth: int) -> list[Operation]:
    if not isinstance(node, ast.List | ast.Tuple):
        raise InvalidInput(f"ops: {name}: transforms is not a list: write it as in {example(name)}")
    return [_operation(each, depth + 1) for each in node.elts]


def _literal(name: str, argument: str, node: ast.expr) -> Any:
    try:
        value = ast.literal_eval(node)
        items = value if isinstance(value, list | tuple) else [value]
        if all(each is None or isinstance(each, int | float | str) for each in items):
            repr(value)  # fails for a number too long to name in a message
            return value
    except (ValueError, TypeError, RecursionError, OverflowError):
        pass
    raise InvalidInput(
        f"ops: {name}: {argument}={_quoted(node)} is not a literal: write out a number, a list of "
        'numbers, True, False, None, or an enum\'s value such as "bicubic"'
    )


def _check_erasing_is_last(operations: tuple[Operation, ...]) -> None:
    for place, outer in enumerate(operations):
        for each in (each for each in outer.walk() if each.erases):
            if each is not outer or not all(later.erases for later in operations[place:]):
                raise InvalidInput(
                    f"ops: {each.name} writes served values, after every other operation: move "
                    "it to the end of the list, outside any RandomApply or RandomChoice"
                )


def _nearest(name: str, known: list[str], cutoff: float = 0.6) -> str:
    by_lower = {each.lower(): each for each in known}
    near = get_close_matches(name[:80].lower(), by_lower, n=1, cutoff=cutoff)
    listing = f"use {', '.join(known)}" if known else "it takes none"
    return f"did you mean {by_lower[near[0]]}?" if near else listing


def _quoted(node: ast.expr) -> str:
    try:
        return f"{ast.unparse(node):.80}"
    except (RecursionError, ValueError):
        return "..."
