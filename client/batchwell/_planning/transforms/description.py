"""Tells local steps apart in a loader's state, as far as every run of one script agrees.

It goes by a step's class and attributes, and by a function's code. Of an attribute that is a dict
or some other object it takes only the type: a run's settings differ when it resumes.
"""

import hashlib
from enum import Enum
from functools import partial
from types import CodeType, FunctionType, MethodType
from typing import Any

from batchwell._planning.transforms.generators import closed_over, slots_of

_MOST_ITEMS = 4096


def name_of(step: Any) -> str:
    return str(getattr(step, "__name__", type(step).__name__))


def describe(step: Any) -> str:
    return f"{name_of(step)} {hashlib.sha256(repr(_content(step, {})).encode()).hexdigest()[:8]}"


def _content(value: Any, seen: dict[int, Any]) -> Any:
    if isinstance(value, Enum | type):
        return str(getattr(value, "name", "")) or name_of(value)
    if isinstance(value, str | bytes | int | float | None) or type(value).__name__ == "dtype":
        return repr(value)
    if hasattr(value, "tolist") and hasattr(value, "reshape") and not callable(value):
        return value.reshape(-1)[:_MOST_ITEMS].tolist()
    if isinstance(value, list | tuple):
        return [_content(each, seen) for each in value[:_MOST_ITEMS]]
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, _content(value.co_consts, seen)
    if not callable(value) or id(value) in seen:
        return type(value).__name__
    seen[id(value)] = value
    return name_of(value), _content(_parts(value), seen)


def _parts(step: Any) -> list[Any]:
    if isinstance(step, FunctionType):
        keywords = (step.__kwdefaults__ or {}).items()
        return [step.__code__, step.__defaults__, *keywords, *closed_over(step)]
    if isinstance(step, partial):
        return [step.func, step.args, *step.keywords.items()]
    if isinstance(step, MethodType):
        return [step.__self__, step.__func__]
    own = {**getattr(step, "__dict__", {}), **slots_of(step)}
    modules = list(own.get("_modules", {}).values())  # torch's; and eval() sets `training`
    plain = {name: each for name, each in own.items() if not isinstance(each, dict | set)}
    return [*sorted(item for item in plain.items() if item[0] != "training"), *modules]
