"""Runs a kernel that takes turns with other work."""

import ctypes
import threading
from collections.abc import Callable
from typing import Any

from batchwell_service.engine.kernels.turns import new_state
from batchwell_service.engine.scheduler import take_turns


class _Stop(threading.local):
    """Why this thread's kernel was stopped. An exception cannot pass through machine code."""

    errors: list[BaseException]


_stop = _Stop()


@ctypes.CFUNCTYPE(ctypes.c_int32)  # type: ignore[untyped-decorator]
def _between_turns() -> int:
    try:
        if not _stop.errors:
            take_turns()
    except BaseException as error:
        _stop.errors.append(error)
    return len(_stop.errors)


_ADDRESS = ctypes.cast(_between_turns, ctypes.c_void_p).value or 0


def in_turns(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call a kernel whose last argument is `turns`, and raise whatever stopped it."""
    _stop.errors, state = [], new_state(_ADDRESS)
    kernel(*arguments, ctypes.addressof(state))
    if _stop.errors:
        raise _stop.errors.pop()
