"""Eight bytes at a time, the first of them highest. Only `NUMBA_BOUNDSCHECK` checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import leading_zeros
from numba.extending import intrinsic
from numpy import uint64

from batchwell._core.values.cpu.jit import helper

_WORD = ir.IntType(64)
_LOW_BITS, _ONES = uint64(0x7F7F7F7F7F7F7F7F), uint64(0x0101010101010101)


def address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, kind: Any) -> Any:
    """Return a pointer to a value of this LLVM type, which is a word or a vector of items."""
    array = context.make_array(array_type)(context, builder, array)
    for end in (at, builder.add(at, at.type(getattr(kind, "count", 8) - 1))) * bool(
        context.enable_boundscheck
    ):
        cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [at]), kind.as_pointer())


@intrinsic  # type: ignore[untyped-decorator]
def load_word(_typing: Any, data: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return builder.bswap(
            builder.load(address(context, builder, data, operands[0], operands[1], _WORD), align=1)
        )

    return types.uint64(data, types.intp), build


@intrinsic  # type: ignore[untyped-decorator]
def store_word(_typing: Any, data: Any, at: Any, word: Any) -> Any:
    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        target = address(context, builder, data, operands[0], operands[1], _WORD)
        builder.store(builder.bswap(operands[2]), target, align=1)

    return types.void(data, types.intp, types.uint64), build


@helper
def first_marker_byte(word: uint64) -> int:
    """Return the place of the first 0xFF, or 8. Only there does adding one carry into a set bit."""
    place: int = types.int64(leading_zeros((word & _LOW_BITS) + _ONES & word & ~_LOW_BITS)) >> 3
    return place
