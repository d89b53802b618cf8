"""Moves of bytes that numba's loops are slow at. None checks bounds."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper

VECTOR_BYTES = 16
CACHE_LINE_BYTES = 64
_PREFETCH_BYTES = 4096  # past a page, the CPU's own prefetcher has caught on

_VECTOR = ir.VectorType(ir.IntType(8), VECTOR_BYTES)


def _address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])


def load_vector(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    address = _address(context, builder, array_type, array, offset)
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=1)


def store_vector(
    context: Any, builder: Any, array_type: Any, array: Any, offset: Any, vector: Any
) -> None:
    address = _address(context, builder, array_type, array, offset)
    builder.store(vector, builder.bitcast(address, _VECTOR.as_pointer()), align=1)


@intrinsic  # type: ignore[untyped-decorator]
def move_vector(_typing: Any, out: Any, target: Any, image: Any, source: Any, reverse: Any) -> Any:
    """out[target : target+16] = image[source : source+16], backwards if `reverse`.

    A row of 32 bytes is too short for a vectorized loop, which would do most of it byte by byte.
    """

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        forwards = load_vector(context, builder, image, *operands[2:4])
        order = ir.VectorType(ir.IntType(32), VECTOR_BYTES)(list(range(VECTOR_BYTES))[::-1])
        backwards = builder.shuffle_vector(forwards, forwards, order)
        moved = builder.select(operands[4], backwards, forwards)
        store_vector(context, builder, out, operands[0], operands[1], moved)

    return types.void(out, types.intp, image, types.intp, types.boolean), build


@intrinsic  # type: ignore[untyped-decorator]
def stream_line(_typing: Any, out: Any, target: Any, stored: Any, source: Any) -> Any:
    """Write a whole cache line at out[target] straight to memory."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        line = ir.VectorType(ir.IntType(8), CACHE_LINE_BYTES).as_pointer()
        to = builder.bitcast(_address(context, builder, out, *operands[:2]), line)
        of = builder.bitcast(_address(context, builder, stored, *operands[2:]), line)
        store = builder.store(builder.load(of, align=1), to, align=CACHE_LINE_BYTES)
        store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))

    return types.void(out, types.intp, stored, types.intp), build


@intrinsic  # type: ignore[untyped-decorator]
def end_streaming(_typing: Any) -> Any:
    """Make the lines that were streamed visible to other cores."""

    def build(_context: Any, builder: Any, _signature: Any, _operands: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), build


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(_typing: Any, image: Any, offset: Any) -> Any:
    """Start to load the cache line of image[offset]."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        address, word = _address(context, builder, image, *operands), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, word, word, word])
        function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
        builder.call(function, [address, word(0), word(2), word(1)])  # read, into L2, as data

    return types.void(image, types.intp), build


@intrinsic  # type: ignore[untyped-decorator]
def use_widest_vectors(_typing: Any) -> Any:
    """Let the caller use AVX-512. LLVM takes half on Intel, where noise then costs 1.5x."""

    def build(_context: Any, builder: Any, _signature: Any, _operands: Any) -> None:
        # llvmlite's own `add` takes only the attributes that it lists.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')

    return types.void(), build


@helper
def copy(source: NDArray, target: NDArray) -> None:
    """numba's slice assignment is several times slower than this loop."""
    for at in range(len(target)):
        target[at] = source[at]


@helper
def prefetch_image(levels: NDArray, start: int, size: int) -> None:
    """The CPU cannot foresee a shuffle."""
    for offset in range(start, start + min(size, _PREFETCH_BYTES), CACHE_LINE_BYTES):
        prefetch(levels, offset)


@helper
def stored_image(stored: NDArray, rows: NDArray, i: int) -> NDArray:
    """Return stored[rows[i]], and prefetch the next."""
    prefetch_image(stored[rows[min(i + 1, len(rows) - 1)]], 0, stored.shape[1])
    image: NDArray = stored[rows[i]]
    return image
