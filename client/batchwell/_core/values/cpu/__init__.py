"""The CPU's kernels, in numba. Each gives the same bits on every CPU."""

from functools import cache


@cache
def has_kernels() -> bool:
    """Whether the extra `fast` is installed, and works with this numpy."""
    try:
        from batchwell._core.values.cpu import jit
    except (ImportError, OSError):  # llvmlite raises the second if its library cannot load
        return False
    return jit.COMPILES
