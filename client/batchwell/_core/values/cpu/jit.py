"""How the CPU's kernels are compiled: serial, without the GIL, and without fast-math.

Fast-math would let the result depend on the CPU's vector width, so replicas could disagree.
"""

import hashlib
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from pathlib import Path
from pickle import UnpicklingError
from types import ModuleType
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock

Function = TypeVar("Function", bound=Callable[..., Any])

COMPILES = not numba.config.DISABLE_JIT

_PACKAGES = (
    "batchwell._core.keys",
    "batchwell._core.values",
    "batchwell_service.decoders",
    "batchwell_service.engine",
)
_LOCK_SECONDS = 120  # its holder may have been suspended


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
        compiled.compile = _one_at_a_time(compiled)
    return cast(Function, compiled)


def _one_at_a_time(compiled: Any) -> Callable[[Any], Any]:
    """Let one process compile while the others wait for its cache.

    Two that save different signatures at once can also leave the cache pointing at the wrong code.
    """
    compile_or_load = compiled.compile
    lock_file = Path(compiled.stats.cache_path, f"{compiled.py_func.__name__}.lock")

    def locked(signature: Any) -> Any:
        with global_compiler_lock, ExitStack() as held:
            with suppress(OSError, NotImplementedError):  # a timeout, or no locks on this disk
                held.enter_context(FileLock(lock_file, _LOCK_SECONDS))
            try:
                return compile_or_load(signature)
            except (EOFError, UnpicklingError):  # a crash cut the cache's files short
                compiled._cache.flush()
                return compile_or_load(signature)
            except OSError:  # a full disk fails only the saving, and the code is in memory
                return compile_or_load(signature)

    return locked


@cache
def _digest(module: str) -> str:
    """Hash a module's source with that of the kernels' modules that it imports, at any depth."""
    source = Path(str(sys.modules[module].__file__)).read_bytes()
    imported = {
        value.__name__ if isinstance(value, ModuleType) else getattr(value, "__module__", "")
        for value in vars(sys.modules[module]).values()
    }
    ours = sorted(name for name in imported - {module} if str(name).startswith(_PACKAGES))
    return hashlib.sha256(source + "".join(map(_digest, ours)).encode()).hexdigest()[:12]
