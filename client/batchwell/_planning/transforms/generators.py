"""The generators that local steps may draw from: the three global ones, and any that they hold."""

import random
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from inspect import ismemberdescriptor
from itertools import islice
from types import BuiltinMethodType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_MOST_OBJECTS, _MOST_ITEMS = 20_000, 256  # a step may hold a whole dataset
# Their code reaches no generator but the global ones.
_KNOWN = {*sys.stdlib_module_names, "numpy", "torch", "torchvision", "PIL"} - {"__main__"}


class Generators:
    """`_core/keys.py` says which seed each gets."""

    def __init__(self, steps: Sequence[Any], passing_over: Sequence[Any] = ()) -> None:
        self._steps, self._passed_over = steps, passing_over
        self._own = self._find()

    def found_more(self) -> bool:
        """Look again, since a step may make its generator in its first call."""
        before, self._own = self._own, self._find()
        return len(self._own) > len(before)

    def _find(self) -> list[Any]:
        shared = vars(random)["_inst"], vars(np.random.mtrand)["_rand"]
        kinds = [random.Random, np.random.RandomState, np.random.Generator]
        kinds += [torch.Generator] if (torch := sys.modules.get("torch")) else []
        return [
            each
            for each in reachable(self._steps, self._passed_over)
            if issubclass(type(each), tuple(kinds)) and not isinstance(each, random.SystemRandom)
            if each not in (*shared, torch and torch.default_generator)
        ]

    def seed(self, w0: int, w1: int, w2: int, w3: int) -> None:
        if torch := sys.modules.get("torch"):  # `torch.manual_seed` would seed the GPUs too
            torch.default_generator.manual_seed(w0)
        np.random.seed(w1)
        random.seed(w2)
        for number, each in enumerate(self._own):
            seed = (w3 + number) % 2**32
            if isinstance(each, np.random.Generator):
                each.bit_generator.state = type(each.bit_generator)(seed).state
            else:
                (getattr(each, "manual_seed", None) or each.seed)(seed)

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Put them all back as they were."""
        each = self._all()
        states = list(map(_state_of, each))
        try:
            yield
        finally:
            _restore(each, states)

    def states(self) -> list[Any]:
        return list(map(_state_of, self._all()))

    def restore(self, states: Sequence[Any]) -> None:
        _restore(self._all(), states)

    def _all(self) -> list[Any]:
        torch = sys.modules.get("torch")
        return [random, np.random, *([torch.default_generator] if torch else []), *self._own]


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    return (getattr(generator, "getstate", None) or generator.get_state)()


def _restore(generators: Sequence[Any], states: Sequence[Any]) -> None:
    for each, state in zip(generators, states, strict=True):
        if isinstance(each, np.random.Generator):
            each.bit_generator.state = state
        else:
            (getattr(each, "setstate", None) or each.set_state)(state)


def reachable(steps: Sequence[Any], passing_over: Sequence[Any]) -> Iterator[Any]:
    """Yield what the steps hold or name, nearest first, in an order that no address decides."""
    waiting, seen = deque(steps), {id(each): each for each in passing_over}
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(value := waiting.popleft()) not in seen:
            yield seen.setdefault(id(value), value)
            with suppress(ReferenceError, RuntimeError):  # a dead proxy, or another thread's dict
                waiting += (x for x in _held_by(value) if not isinstance(x, str | int | float))


def _held_by(value: Any) -> Iterator[Any]:
    if isinstance(value, list | tuple | dict):
        yield from islice(value.values() if isinstance(value, dict) else value, _MOST_ITEMS)
    elif isinstance(value, partial):
        yield from (value.func, value.args, value.keywords)
    elif isinstance(value, MethodType):
        yield from (value.__self__, value.__func__)
    elif isinstance(value, FunctionType):
        yield from (value.__defaults__, value.__kwdefaults__, *closed_over(value))
        if not _is_known(value):
            yield from _named(value.__globals__, list(_names_in(value.__code__)), set())
    elif isinstance(value, BuiltinMethodType):
        yield value.__self__
    elif isinstance(value, type):
        if not _is_known(value):
            yield from (*vars(value).values(), *value.__bases__)
    elif not isinstance(value, ModuleType) and type(value).__module__ != "logging":
        yield from (type(value), *getattr(value, "__dict__", {}).values())
        yield from slots_of(value).values()


def _named(scope: dict[str, Any], names: list[str], entered: set[int]) -> Iterator[Any]:
    """Follow `utils.rng` too."""
    for value in map(scope.get, names):
        if not issubclass(type(value), ModuleType):
            yield value
        elif value and value.__name__.partition(".")[0] not in _KNOWN and id(value) not in entered:
            entered.add(id(value))
            yield from _named(vars(value), names, entered)


def slots_of(value: Any) -> dict[str, Any]:
    own = (each for each in type(value).__mro__ if "__slots__" in vars(each))
    slots = (name for each in own for name, x in vars(each).items() if ismemberdescriptor(x))
    return {name: getattr(value, name, None) for name in slots}


def closed_over(function: FunctionType) -> Iterator[Any]:
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents


def _names_in(code: Any) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if hasattr(inner, "co_names") else ()


def _is_known(definition: Any) -> bool:
    return str(definition.__module__).partition(".")[0] in _KNOWN
