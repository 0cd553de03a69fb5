"""log and exp from arithmetic that IEEE 754 defines exactly, so they are the same on every machine."""

import math

from aurora.kernel.core.language import apart
from aurora.kernel.core.machine import INFINITY, bits_of, from_bits

# ln 2 in two parts. The first has few enough bits that its product with an exponent is exact.
LN2_HIGH = 0.693145751953125
LN2_LOW = 1.4286068203094173e-06
ODD_RECIPROCALS = tuple(1 / n for n in range(23, 1, -2))
INVERSE_FACTORIALS = tuple(1 / math.factorial(n) for n in range(14, 1, -1))


@apart
def log(x: float) -> float:
    """For a normal x > 0, as exponent * ln 2 + 2 atanh((m - 1) / (m + 1))."""
    exponent = (bits_of(x) >> 52) - 1023
    mantissa = from_bits(bits_of(x) - (exponent << 52))
    if mantissa > 1.4142135623730951:
        mantissa, exponent = 0.5 * mantissa, exponent + 1
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for coefficient in ODD_RECIPROCALS:
        series = (series + coefficient) * (s * s)
    return exponent * LN2_HIGH + (2.0 * s + (2.0 * s * series + exponent * LN2_LOW))


@apart
def exp(x: float) -> float:
    if not -746.0 < x < 710.0:
        return INFINITY if x > 0.0 else 0.0
    exponent = math.floor(x * 1.4426950408889634 + 0.5)
    r = x - exponent * LN2_HIGH - exponent * LN2_LOW
    series = 0.0
    for coefficient in INVERSE_FACTORIALS:
        series = series * r + coefficient
    # Scaling in two steps reaches subnormal and infinite results.
    half = exponent >> 1
    return (
        (1.0 + (r + r * r * series))
        * from_bits((half + 1023) << 52)
        * from_bits((exponent - half + 1023) << 52)
    )
