"""How the CPU's kernels are compiled: serial, without the GIL, and without fast-math.

Fast-math would let the result depend on the CPU's vector width, so replicas could disagree.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_PACKAGE = __name__.partition(".kernels")[0]


def helper(function: Function) -> Function:
    """Compile a small function that kernels call, to be inlined."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))


def subroutine(function: Function) -> Function:
    """Compile a large function that kernels call. Inlining it would only slow the compiler."""
    return cast(Function, numba.njit(error_model="numpy")(function))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code for the next start."""
    # numba's cache misses edits to helpers in other files, but it does go by this name.
    function.__qualname__ += f"_{_digest(function.__module__)}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no cache folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)


@cache
def _digest(module: str) -> str:
    """Hash a module's source with that of the engine's modules that it imports, at any depth."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        for value in vars(sys.modules[module]).values()
    }
    ours = sorted(name for name in imported - {module} if str(name).startswith(_PACKAGE))
    return hashlib.sha256(source + "".join(map(_digest, ours)).encode()).hexdigest()[:12]
