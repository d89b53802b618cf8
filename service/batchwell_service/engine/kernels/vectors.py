"""Moves of bytes that numba's loops are slow at. Neither checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

VECTOR_BYTES = 16
CACHE_LINE_BYTES = 64


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


@intrinsic  # type: ignore[untyped-decorator]
def move_vector(_typing: Any, out: Any, target: Any, image: Any, source: Any, reverse: Any) -> Any:
    """out[target : target+16] = image[source : source+16], backwards if `reverse`.

    A row of 32 bytes is too short for a vectorized loop, which would do most of it byte by byte.
    """

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        vector = ir.VectorType(ir.IntType(8), VECTOR_BYTES)
        into = _address(context, builder, out, *operands[0:2])
        start = _address(context, builder, image, *operands[2:4])
        forwards = builder.load(builder.bitcast(start, vector.as_pointer()), align=1)
        order = ir.VectorType(ir.IntType(32), VECTOR_BYTES)(list(range(VECTOR_BYTES))[::-1])
        backwards = builder.shuffle_vector(forwards, forwards, order)
        moved = builder.select(operands[4], backwards, forwards)
        builder.store(moved, builder.bitcast(into, vector.as_pointer()), align=1)

    return types.void(out, types.intp, image, types.intp, types.boolean), build


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_typing: Any, image: Any, offset: Any) -> Any:
    """Start to load the cache line of image[offset]."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        address, word = _address(context, builder, image, *operands), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, word(0), word(2), word(1)])  # read, into L2, as data

    return types.void(image, types.intp), build
