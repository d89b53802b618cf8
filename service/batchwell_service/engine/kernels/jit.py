"""How the CPU's kernels are compiled: serial, without the GIL, and without fast-math.

Fast-math would let the result depend on the CPU's vector width, so replicas could disagree.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def helper(function: Function) -> Function:
    """Compile a function that kernels call."""
    return cast(Function, numba.njit(error_model="numpy", forceinline=True)(function))


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep the machine code for the next start."""
    # numba's cache misses edits to helpers in other files, but it does go by this name.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no cache folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)
