"""float32 functions that LLVM can vectorize, and that give the same bits on every CPU.

A call to libm does neither.
"""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic
from numpy import float32, int32, uint16, uint32

from batchwell._core.values.cpu.jit import helper

# log(1+f) = f + f^2 P(f) for sqrt(1/2) <= 1+f < sqrt(2): a minimax fit, good to 3e-8 relative.
_LOG = tuple(
    map(
        float32,
        (
            0.08734845,
            -0.14307524,
            0.14917974,
            -0.16570508,
            0.19962072,
            -0.25001755,
            0.3333395,
            -0.4999999,
        ),
    )
)
# Taylor series in t^2, which for |t| <= pi/4 are good to 3e-8.
_SIN = tuple(float32((-1) ** n / math.factorial(2 * n + 1)) for n in (4, 3, 2, 1, 0))
_COS = tuple(float32((-1) ** n / math.factorial(2 * n)) for n in (4, 3, 2, 1, 0))
_LN_2 = float32(math.log(2))
_SQRT_HALF_BITS = 0x3F3504F3


@intrinsic  # type: ignore[untyped-decorator]
def _fma(_context: Any, a: Any, b: Any, c: Any) -> Any:
    signature = types.float32(types.float32, types.float32, types.float32)
    return signature, lambda _context, builder, _signature, operands: builder.fma(*operands)


@helper
def _polynomial(coefficients: tuple[float32, ...], t: Any) -> Any:
    total = coefficients[0]
    for coefficient in coefficients[1:]:
        total = _fma(total, t, coefficient)
    return total


@helper
def reciprocal(divisor: Any) -> tuple[Any, Any]:
    """Return 1 / divisor as the sum of two float32."""
    exact = 1.0 / float(divisor)
    return float32(exact), float32(exact - float(float32(exact)))


@helper
def times(x: Any, factor: tuple[Any, Any]) -> Any:
    """By a `reciprocal`, this is nearly always the rounded quotient, and far quicker."""
    return _fma(x, factor[0], x * factor[1])


@helper
def split(x: Any) -> tuple[Any, Any]:
    """Return m and e with x = m 2^e and sqrt(1/2) <= m < sqrt(2), for a positive, normal x."""
    bits = float32(x).view(int32)
    exponent = int32(int32(bits - _SQRT_HALF_BITS) >> 23)
    return int32(bits - (exponent << 23)).view(float32), exponent


@helper
def log(x: Any) -> Any:
    """The natural logarithm of a positive, normal float32."""
    mantissa, exponent = split(x)
    f = mantissa - float32(1)
    return _fma(float32(exponent), _LN_2, _fma(f * f, _polynomial(_LOG, f), f))


@helper
def cos_sin(turn: Any) -> tuple[Any, Any]:
    """The cosine and sine of 2 pi turn / 2^24. The nearest quarter is taken off in integers."""
    quarter = int32(int32(turn + (1 << 21)) >> 22)
    t = float32(int32(turn - (quarter << 22))) * float32(2 * math.pi / 2**24)
    cos, sin = _polynomial(_COS, t * t), t * _polynomial(_SIN, t * t)
    cos, sin = (-sin, cos) if quarter & 1 else (cos, sin)
    return (-cos, -sin) if quarter & 2 else (cos, sin)


@helper
def _shift_to_even(bits: Any, places: int) -> Any:
    """bits / 2^places, rounded to the nearest and ties to even."""
    return uint32(bits + (1 << places - 1) - 1 + (bits >> places & 1)) >> places


@helper
def bfloat16_bits(x: Any) -> uint16:
    return uint16(_shift_to_even(float32(x).view(uint32), 16))


@helper
def float16_bits(x: Any) -> uint16:
    """For values that are finite as float16. numba has no such type on the CPU."""
    sign = float32(x).view(uint32) >> 16 & 0x8000
    magnitude = float32(abs(x))
    normal = _shift_to_even(uint32(magnitude.view(uint32) - ((127 - 15) << 23)), 13)
    # Adding 1/2 rounds to a multiple of 2^-24, the spacing of float16's subnormals.
    subnormal = float32(magnitude + float32(0.5)).view(uint32) & 0x7FF
    return uint16(sign | (uint32(subnormal) if magnitude < float32(2**-14) else uint32(normal)))
