"""From coefficients to levels, with the integer arithmetic of libjpeg's defaults."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from batchwell_service.decoders.jpeg.words import address

ROW = 16  # pixels that get their colours together


@dataclass(frozen=True)
class _Lanes:
    """A vector of int32, on which Python's operators write LLVM's instructions."""

    builder: Any
    value: Any

    def _with(self, instruction: Callable[[Any, Any], Any], other: "_Lanes | int") -> "_Lanes":
        operand = other.value if isinstance(other, _Lanes) else self._all(other)
        return _Lanes(self.builder, instruction(self.value, operand))

    def _all(self, number: int) -> Any:
        return self.value.type([number] * self.value.type.count)

    def __add__(self, other: "_Lanes | int") -> "_Lanes":
        return self._with(self.builder.add, other)

    def __sub__(self, other: "_Lanes | int") -> "_Lanes":
        return self._with(self.builder.sub, other)

    def __mul__(self, other: "_Lanes | int") -> "_Lanes":
        return self._with(self.builder.mul, other)

    def __rshift__(self, bits: int) -> "_Lanes":
        return self._with(self.builder.ashr, bits)

    def picked(self, other: "_Lanes", places: Sequence[int]) -> "_Lanes":
        order = ir.VectorType(ir.IntType(32), len(places))(list(places))
        return _Lanes(self.builder, self.builder.shuffle_vector(self.value, other.value, order))

    def as_levels(self) -> "_Lanes":
        builder, value = self.builder, self.value
        for beyond, bound in (("<", self._all(0)), (">", self._all(255))):
            value = builder.select(builder.icmp_signed(beyond, value, bound), bound, value)
        return _Lanes(builder, builder.trunc(value, _vector(8, value.type.count)))


def _vector(bits: int, count: int) -> Any:
    return ir.VectorType(ir.IntType(bits), count)


def _fixed(number: float, bits: int = 13) -> int:
    return round(number * (1 << bits))


def _inverse_dct(x: Sequence[_Lanes], shift: int, offset: int) -> list[_Lanes]:
    """Loeffler, Ligtenberg and Moschytz's, with constants of 13 bits. It rounds after `shift`."""
    rotated = (x[2] + x[6]) * _fixed(0.541196100)
    low, high = rotated - x[6] * _fixed(1.847759065), rotated + x[2] * _fixed(0.765366865)
    total, rest = (
        each * (1 << 13) + (2 * offset + 1 << shift - 1) for each in (x[0] + x[4], x[0] - x[4])
    )
    even = total + high, rest + low, rest - low, total - high
    common = (x[7] + x[3] + (x[5] + x[1])) * _fixed(1.175875602)
    of_7_1, of_5_3 = (x[7] + x[1]) * _fixed(0.899976223), (x[5] + x[3]) * _fixed(2.562915447)
    of_7_3 = common - (x[7] + x[3]) * _fixed(1.961570560)
    of_5_1 = common - (x[5] + x[1]) * _fixed(0.390180644)
    odd = (
        x[1] * _fixed(1.501321110) - of_7_1 + of_5_1,
        x[3] * _fixed(3.072711026) - of_5_3 + of_7_3,
        x[5] * _fixed(2.053119869) - of_5_3 + of_5_1,
        x[7] * _fixed(0.298631336) - of_7_1 + of_7_3,
    )
    pairs = list(zip(even, odd, strict=True))
    return [a + b >> shift for a, b in pairs] + [a - b >> shift for a, b in reversed(pairs)]


def _transposed(rows: Sequence[_Lanes]) -> list[_Lanes]:
    """Interleave single lanes, then pairs, then halves, which AVX2 has an instruction for each."""
    out = list(rows)
    for apart, low in (
        (1, (0, 8, 1, 9, 4, 12, 5, 13)),
        (2, (0, 1, 8, 9, 4, 5, 12, 13)),
        (4, (0, 1, 2, 3, 8, 9, 10, 11)),
    ):
        high = [place + max(2, apart) for place in low]
        for at in (at for at in range(8) if not at & apart):
            out[at], out[at + apart] = (
                out[at].picked(out[at + apart], each) for each in (low, high)
            )
    return [out[at] for at in (0, 2, 1, 3, 4, 6, 5, 7)]


@intrinsic  # type: ignore[untyped-decorator]
def write_block(
    _typing: Any,
    out: Any,
    target: Any,
    stride: Any,
    block: Any,
    source: Any,
    quantizers: Any,
    first: Any,
) -> Any:
    """Write the 8x8 levels of block[source : source+64], and set those coefficients to 0."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        def row_of(array: Any, at: int, step: Any, bits: int) -> Any:
            place = builder.add(operands[at + 1], step)
            return address(context, builder, array, operands[at], place, _vector(bits, 8))

        rows = []
        for step in (operands[1].type(8 * row) for row in range(8)):
            coded = builder.load(pointer := row_of(block, 3, step, 16), align=1)
            builder.store(coded.type(None), pointer, align=1)
            scale = _Lanes(builder, builder.load(row_of(quantizers, 5, step, 32), align=1))
            rows.append(_Lanes(builder, builder.sext(coded, _vector(32, 8))) * scale)
        rows = _transposed(_inverse_dct(_transposed(_inverse_dct(rows, 11, 0)), 18, 128))
        for row in range(0, 8, 2):
            both = rows[row].picked(rows[row + 1], range(16)).as_levels()
            for half in range(2):
                step = builder.mul(operands[2], operands[2].type(row + half))
                levels = both.picked(both, range(8 * half, 8 * half + 8)).value
                builder.store(levels, row_of(out, 0, step, 8), align=1)

    at = types.intp
    return types.void(out, at, at, block, at, quantizers, at), build


@intrinsic  # type: ignore[untyped-decorator]
def write_colours(_typing: Any, out: Any, targets: Any, planes: Any, sources: Any) -> Any:
    """Write `ROW` pixels' R, G and B at the three targets, of their Y, Cb and Cr at the sources."""

    def build(context: Any, builder: Any, _signature: Any, operands: Any) -> None:
        def pointers(array: Any, at: int) -> list[Any]:
            places = (builder.extract_value(operands[at + 1], each) for each in range(3))
            return [
                address(context, builder, array, operands[at], x, _vector(8, ROW)) for x in places
            ]

        loaded = (builder.load(each, align=1) for each in pointers(planes, 2))
        luma, blue, red = (_Lanes(builder, builder.zext(each, _vector(32, ROW))) for each in loaded)
        blue, red = blue - 128, red - 128
        green = blue * -_fixed(0.34414, 16) - red * _fixed(0.71414, 16)
        changes = red * _fixed(1.402, 16), green, blue * _fixed(1.772, 16)
        for change, pointer in zip(changes, pointers(out, 0), strict=True):
            builder.store((luma + (change + (1 << 15) >> 16)).as_levels().value, pointer, align=1)

    three = types.UniTuple(types.intp, 3)
    return types.void(out, three, planes, three), build
