"""The generators that local steps may draw from: the three global ones, and any that they hold."""

import random
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from itertools import islice
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

_MOST_OBJECTS, _MOST_ITEMS = 20_000, 256  # a step may hold a whole dataset
# Their code reaches no generator but the global ones.
_KNOWN = {*sys.stdlib_module_names, "numpy", "torch", "torchvision", "PIL"} - {"__main__"}


class Generators:
    """docs/determinism.md says which seed each gets."""

    def __init__(self, steps: Sequence[Any]) -> None:
        shared = vars(random)["_inst"], vars(np.random.mtrand)["_rand"]
        kinds = [random.Random, np.random.RandomState, np.random.Generator]
        kinds += [torch.Generator] if (torch := sys.modules.get("torch")) else []
        self._own = [
            each
            for each in _reachable(steps)
            if type(each) in kinds and each not in (*shared, torch and torch.default_generator)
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
        torch = sys.modules.get("torch")
        with ExitStack() as stack:
            for each in (
                random,
                np.random,
                *self._own,
                *([torch.default_generator] if torch else []),
            ):
                if isinstance(each, np.random.Generator):
                    stack.callback(setattr, each.bit_generator, "state", each.bit_generator.state)
                elif hasattr(each, "getstate"):
                    stack.callback(each.setstate, each.getstate())
                else:
                    stack.callback(each.set_state, each.get_state())
            yield


def _reachable(steps: Sequence[Any]) -> Iterator[Any]:
    """Yield what the steps hold or name, nearest first, in an order that no address decides."""
    waiting, seen = deque(steps), dict[int, Any]()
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
            yield from map(value.__globals__.get, _names_in(value.__code__))
    elif isinstance(value, type):
        if not _is_known(value):
            yield from (*vars(value).values(), *value.__bases__)
    elif not isinstance(value, ModuleType) and type(value).__module__ != "logging":
        yield from (type(value), *getattr(value, "__dict__", {}).values())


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
