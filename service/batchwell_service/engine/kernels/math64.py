"""float64 functions that give the same bits on every machine, which the system's do not.

Sine, cosine and tangent are computed in pairs of floats (Dekker, 1971), to about 70 bits, and so
are correctly rounded in all but one case in some 10^5. That matters: at angles such as 30 degrees,
pixels land exactly on a boundary, and the last bit decides them.
"""

import math
from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np

from batchwell._core.arrays import NDArray
from batchwell._core.values.cpu.jit import helper, kernel, subroutine

Pair = tuple[float, float]  # a number as the sum of a float and a far smaller one


def _as_pair(exact: Fraction) -> Pair:
    return float(exact), float(exact - Fraction(float(exact)))


_HALF_PI = (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33)
# Taylor series in x^2 for |x| <= pi/4, highest power first. The small terms need only one float.
_SIN = tuple(_as_pair(Fraction((-1) ** n, math.factorial(2 * n + 1))) for n in range(11, -1, -1))
_COS = tuple(_as_pair(Fraction((-1) ** n, math.factorial(2 * n))) for n in range(11, -1, -1))
_SMALL_TERMS = 7
_EXP = tuple(1 / math.factorial(n) for n in range(12, -1, -1))
_LN_2 = 0.6931471805599453


@helper
def _exact_sum(a: float, b: float) -> Pair:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


@helper
def _halves(a: float) -> Pair:
    scaled = a * (2**27 + 1.0)
    high = scaled - (scaled - a)
    return high, a - high


@helper
def _exact_product(a: float, b: float) -> Pair:
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


@helper
def _add(a: Pair, b: Pair) -> Pair:
    high, low = _exact_sum(a[0], b[0])
    return _exact_sum(high, low + (a[1] + b[1]))


@helper
def _multiply(a: Pair, b: Pair) -> Pair:
    high, low = _exact_product(a[0], b[0])
    return _exact_sum(high, low + (a[0] * b[1] + a[1] * b[0]))


@helper
def _series(coefficients: tuple[Pair, ...], square: Pair) -> Pair:
    total = (0.0, 0.0)
    for n in range(_SMALL_TERMS):
        total = total[0] * square[0] + coefficients[n][0], 0.0
    for n in range(_SMALL_TERMS, len(coefficients)):
        total = _add(_multiply(total, square), coefficients[n])
    return total


@subroutine
def _sin_cos_pairs(angle: float) -> tuple[Pair, Pair]:
    if angle == 0:
        return (0.0, 0.0), (1.0, 0.0)
    quarters, x = np.rint(angle / _HALF_PI[0]), (angle, 0.0)
    for part in _HALF_PI:
        x = _add(x, _exact_product(-quarters, part))
    square = _multiply(x, x)
    sin, cos = _multiply(x, _series(_SIN, square)), _series(_COS, square)
    for _ in range(int(quarters) & 3):
        sin, cos = cos, (-sin[0], -sin[1])
    return sin, cos


@helper
def sin_cos(angle: float) -> tuple[float, float]:
    sin, cos = _sin_cos_pairs(angle)
    return sin[0], cos[0]


@helper
def tan(angle: float) -> float:
    sin, cos = _sin_cos_pairs(angle)
    quotient = sin[0] / cos[0]
    return quotient + _add(sin, _multiply((-quotient, 0.0), cos))[0] / cos[0]


@helper
def round_to_15_places(x: float) -> float:
    """Python's `round(x, 15)` for |x| <= 1, which goes by the exact value of x 10^15."""
    high, low = _exact_product(x, 1e15)
    whole = np.rint(high)
    if abs(high - whole) == 0.5 and low != 0:
        whole = high + math.copysign(0.5, low)
    return float(whole / 1e15)


@helper
def exp(x: float) -> float:
    """e^x to about 14 digits, for |x| < 700."""
    twos = np.rint(x / _LN_2)
    rest, total = x - twos * _LN_2, 0.0
    for coefficient in _EXP:
        total = total * rest + coefficient
    return float(total * np.int64(np.int64(twos) + 1023 << 52).view(np.float64))


@kernel
def exp_in_place(numbers: NDArray) -> None:
    for at in range(len(numbers)):
        numbers[at] = exp(numbers[at])


def log(x: float) -> float:
    """For constants: it is slow, and is not compiled."""
    return float(Decimal(x).ln())


def atan(x: float) -> float:
    """For constants with |x| <= 1, by Euler's series."""
    with localcontext() as context:
        context.prec = 40
        square = Decimal(x) ** 2
        total = term = Decimal(x) / (1 + square)
        for n in range(1, 120):
            term *= 2 * n * square / ((2 * n + 1) * (1 + square))
            total += term
    return float(total)
