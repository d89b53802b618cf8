"""`contextmanager` for a block in which a generator yields, and may be abandoned.

Python 3.10's leaves the GeneratorExit in a cycle with the frames that it passed through, so an
abandoned pass would keep its batches until the garbage collector ran.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import wraps
from typing import Any, Generic, ParamSpec, TypeVar

Given = ParamSpec("Given")
Held = TypeVar("Held")


class _Scope(Generic[Held]):
    def __init__(self, inner: AbstractContextManager[Held]) -> None:
        self._inner = inner

    def __enter__(self) -> Held:
        return self._inner.__enter__()

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool | None:
        is_handled = self._inner.__exit__(kind, error, traceback)
        if error is not None:
            error.__traceback__ = traceback
        return is_handled


def scope(function: Callable[Given, Iterator[Held]]) -> Callable[Given, _Scope[Held]]:
    manager = contextmanager(function)

    @wraps(function)
    def scoped(*arguments: Given.args, **options: Given.kwargs) -> _Scope[Held]:
        return _Scope(manager(*arguments, **options))

    return scoped
