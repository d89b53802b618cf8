"""Sixteen levels at a time, as LLVM vectors. Nothing here checks bounds.

numba vectorizes a loop only if it is long, and a row of a small image is not.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from batchwell._core.values.cpu.vectors import VECTOR_BYTES, load_vector, store_vector

BOX_WEIGHT_BITS = 24

_WORDS = ir.VectorType(ir.IntType(32), VECTOR_BYTES)
_BYTES = ir.VectorType(ir.IntType(8), VECTOR_BYTES)


class _Sums(types.Type):  # type: ignore[misc]
    """numba's name for sixteen int32 sums in a register."""


@register_model(_Sums)
class _SumsModel(models.PrimitiveModel):  # type: ignore[misc]
    """Tells numba how LLVM holds them."""

    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _WORDS)


_SUMS = _Sums("sums")


def _in_every_lane(builder: Any, word: Any) -> Any:
    first = builder.insert_element(
        ir.VectorType(word.type, VECTOR_BYTES)(None), word, ir.IntType(32)(0)
    )
    return builder.shuffle_vector(first, first, _WORDS(None))


@intrinsic  # type: ignore[untyped-decorator]
def start_sums(_typing: Any, value: Any) -> Any:
    """Return sixteen sums that all equal `value`."""

    def build(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return _in_every_lane(builder, operands[0])

    return _SUMS(types.int32), build


@intrinsic  # type: ignore[untyped-decorator]
def add_weighted(_typing: Any, sums: Any, image: Any, source: Any, weight: Any) -> Any:
    """Return sums + weight * image[source : source+16]."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        levels = builder.zext(load_vector(context, builder, image, *operands[1:3]), _WORDS)
        return builder.add(operands[0], builder.mul(levels, _in_every_lane(builder, operands[3])))

    return _SUMS(_SUMS, image, types.intp, types.int32), build


@intrinsic  # type: ignore[untyped-decorator]
def store_sums(_typing: Any, out: Any, target: Any, sums: Any, shift: Any) -> Any:
    """out[target : target+16] = sums >> shift, clipped to 0..255."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        levels = builder.ashr(operands[2], _in_every_lane(builder, operands[3]))
        for beyond, bound in (("<", 0), (">", 255)):
            bounds = _WORDS([bound] * VECTOR_BYTES)
            levels = builder.select(builder.icmp_signed(beyond, levels, bounds), bounds, levels)
        store_vector(context, builder, out, operands[0], operands[1], builder.trunc(levels, _BYTES))

    return types.void(out, types.intp, _SUMS, types.int32), build


# fmt: off
@intrinsic  # type: ignore[untyped-decorator]
def slide_box(
    _typing: Any, sums: Any, out: Any, target: Any, image: Any, behind: Any, ahead: Any,
    inner: Any, outer: Any,
) -> Any:
    # fmt: on
    """Write one step of sixteen box blurs to out[target : target+16], and return the next sums.

    `sums` run from the levels at `behind` up to those before `ahead`. These two ends have the
    weight `outer`, and all between them `inner`. The result takes all 32 bits, without a sign.
    """

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        first, last = (
            builder.zext(load_vector(context, builder, image, operands[3], end), _WORDS)
            for end in operands[4:6]
        )
        between, ends = builder.sub(operands[0], first), builder.add(first, last)
        total = _WORDS([1 << BOX_WEIGHT_BITS - 1] * VECTOR_BYTES)
        for part, weight in zip((between, ends), operands[6:], strict=True):
            total = builder.add(total, builder.mul(part, _in_every_lane(builder, weight)))
        levels = builder.lshr(total, _WORDS([BOX_WEIGHT_BITS] * VECTOR_BYTES))
        store_vector(context, builder, out, operands[1], operands[2], builder.trunc(levels, _BYTES))
        return builder.add(between, last)

    place, weight = types.intp, types.int32
    return _SUMS(_SUMS, out, place, image, place, place, weight, weight), build


@intrinsic  # type: ignore[untyped-decorator]
def pick_levels(
    _typing: Any, out: Any, target: Any, image: Any, source: Any, picks: Any, first: Any, fill: Any
) -> Any:
    """out[target + x] = image[source + picks[first + x]] for picks of 0..15, or `fill` for -1."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        levels = load_vector(context, builder, image, *operands[2:4])
        places = load_vector(context, builder, picks, *operands[4:6])
        within, picked = builder.and_(places, _BYTES([15] * VECTOR_BYTES)), _BYTES(None)
        for lane in map(ir.IntType(32), range(VECTOR_BYTES)):  # LLVM makes one shuffle of this
            level = builder.extract_element(levels, builder.extract_element(within, lane))
            picked = builder.insert_element(picked, level, lane)
        outside = builder.icmp_signed("<", places, _BYTES(None))
        result = builder.select(outside, _in_every_lane(builder, operands[6]), picked)
        store_vector(context, builder, out, operands[0], operands[1], result)

    return types.void(out, types.intp, image, types.intp, picks, types.intp, types.uint8), build


@intrinsic  # type: ignore[untyped-decorator]
def transpose_block(_typing: Any, out: Any, targets: Any, image: Any, sources: Any) -> Any:
    """Copy 16 rows of 16 levels to 16 columns.

    `targets` and `sources` are (start, stride, last): row r is at start + stride * min(r, last).
    """

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        def offset(rows: Any, row: int) -> Any:
            start, stride, last = (builder.extract_value(rows, field) for field in range(3))
            within = builder.icmp_signed("<", last.type(row), last)
            return builder.add(
                start, builder.mul(stride, builder.select(within, last.type(row), last))
            )

        rows = [
            load_vector(context, builder, image, operands[2], offset(operands[3], row))
            for row in range(16)
        ]
        # Interleaving rows r and r + 8 turns the 8 bits of (row, column) round by one.
        halves = [_WORDS([at // 2 + at % 2 * 16 + half for at in range(16)]) for half in (0, 8)]
        for _ in range(4):
            pairs = zip(rows[:8], rows[8:], strict=True)
            rows = [builder.shuffle_vector(*pair, half) for pair in pairs for half in halves]
        for row, vector in enumerate(rows):
            store_vector(context, builder, out, operands[0], offset(operands[1], row), vector)

    rows_type = types.UniTuple(types.intp, 3)
    return types.void(out, rows_type, image, rows_type), build


@intrinsic  # type: ignore[untyped-decorator]
def four_levels(_typing: Any, image: Any, source: Any) -> Any:
    """Return image[source : source+4] as one word, with the first level in its low byte."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        start = context.make_array(image)(context, builder, operands[0]).data
        address = builder.bitcast(builder.gep(start, [operands[1]]), ir.IntType(32).as_pointer())
        return builder.load(address, align=1)

    return types.uint32(image, types.intp), build
