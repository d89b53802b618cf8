"""Lets a kernel pause or stop in the middle of an image, which may take it seconds or hours.

Such a kernel takes `turns`, and calls `must_stop` for each row or block. That only counts, until
enough work has been done to be worth taking the GIL for. It then calls back into Python.
"""

import ctypes
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from batchwell._core.values.cpu.jit import helper

# Work is counted in multiply-adds of a vectorized loop, which take about 0.1 ns each.
_TURN_WORK = 200_000_000
_CALLBACK, _WORK_LEFT = range(2)
_State = ctypes.c_int64 * 2

Turns = int  # the address of a state, which needs no counting of references


def new_state(callback: int) -> "ctypes.Array[ctypes.c_int64]":
    """`callback` is the address of a C function that returns 1 if the kernel is to stop."""
    return _State(callback, _TURN_WORK)


@intrinsic  # type: ignore[untyped-decorator]
def _state_at(_typing: Any, turns: Any) -> Any:
    def build(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return builder.inttoptr(operands[0], ir.IntType(64).as_pointer())

    return types.CPointer(types.int64)(types.int64), build


@intrinsic  # type: ignore[untyped-decorator]
def _call(_typing: Any, address: Any) -> Any:
    """The address is data, so the machine code can be kept for another process."""

    def build(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        function = ir.FunctionType(ir.IntType(32), []).as_pointer()
        return builder.call(builder.inttoptr(operands[0], function), [])

    return types.int32(types.int64), build


@helper
def must_stop(turns: Turns, work: int) -> bool:
    """Count this much work. Once it has said yes it always does, and the output is not used."""
    state = _state_at(turns)
    state[_WORK_LEFT] -= work
    if state[_WORK_LEFT] < 0 and not _call(state[_CALLBACK]):
        state[_WORK_LEFT] = _TURN_WORK
    return bool(state[_WORK_LEFT] < 0)
