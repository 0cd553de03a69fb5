"""The random numbers of the running LP, for compiled and plain classes alike.

The generator is xoroshiro128++. A change to anything here changes every user's results.
"""

import math
from collections.abc import Callable
from decimal import Context, Decimal, localcontext

import numpy as np

from aurora.kernel.core.elementary import exp, log
from aurora.kernel.core.language import export, inline, native, seldom
from aurora.kernel.core.machine import (
    INFINITY,
    below,
    bits_of,
    minus,
    mix,
    plus,
    remainder,
    rotate,
    shift_down,
    times,
    times_high,
)
from aurora.kernel.core.rules import broken
from aurora.kernel.layout import Header, Kernel, Rule
from aurora.kernel.structs import Ptr

Curve = Callable[[Decimal], Decimal]


def _ziggurat(edge: str, area: str, density: Curve, inverse: Curve) -> tuple[np.ndarray, np.ndarray]:
    """The widths and heights of 256 layers of equal area (Marsaglia and Tsang, 2000)."""
    with localcontext(Context(prec=30)):
        widths = [Decimal(area) / density(Decimal(edge)), Decimal(edge)]
        while len(widths) < 256:
            widths.append(inverse(Decimal(area) / widths[-1] + density(widths[-1])))
        widths.append(Decimal(0))
        return np.array(widths, dtype=float), np.array([density(x) for x in widths], dtype=float)


EXPONENTIAL_WIDTH, EXPONENTIAL_HEIGHT = _ziggurat(
    "7.69711747013104972", "0.0039496598225815571993", lambda x: (-x).exp(), lambda y: -y.ln()
)
NORMAL_WIDTH, NORMAL_HEIGHT = _ziggurat(
    "3.6541528853610088", "0.004928673233974655", lambda x: (-x * x / 2).exp(), lambda y: (-2 * y.ln()).sqrt()
)


@native
def seed_stream(lp: Header, lp_id: int, seed_low: int, seed_high: int) -> None:
    lp.rng_low = mix(mix(mix(seed_low, lp_id), seed_high), lp_id)
    lp.rng_high = mix(mix(mix(seed_high, lp_id), seed_low), lp_id) | 1


@inline
def next_bits(lp: Header) -> int:
    low, high = lp.rng_low, lp.rng_high
    bits = plus(rotate(plus(low, high), 17), low)
    high ^= low
    lp.rng_low, lp.rng_high = rotate(low, 49) ^ high ^ (high << 21), rotate(high, 28)
    return bits


@native
def fraction(bits: int) -> float:
    return shift_down(bits, 11) * 2.0**-53


@inline
def is_scale(x: float) -> bool:
    """Whether 0 <= x < infinity, which LLVM would test in five times the instructions."""
    return below(bits_of(x + 0.0), bits_of(INFINITY))


@export
def random(kernel: Kernel) -> float:
    return fraction(next_bits(kernel.lp))


@seldom
def exponential_edge(kernel: Kernel, layer: int, x: float) -> float:
    """For a point that may lie outside the curve: the draw, or -1 to try again."""
    if layer == 0:
        return float(EXPONENTIAL_WIDTH[1]) - log(1.0 - random(kernel))
    floor, ceiling = EXPONENTIAL_HEIGHT[layer], EXPONENTIAL_HEIGHT[layer + 1]
    y, inset = floor + random(kernel) * (ceiling - floor), EXPONENTIAL_WIDTH[layer] - x
    # The curve is at floor * exp(inset). Two bounds, with room for rounding, settle nearly every case.
    tangent = floor * (1.0 - 1e-12 + inset)
    if tangent <= y <= tangent + floor * (2e-12 + inset * inset):
        return x if y < exp(-x) else -1.0
    return x if y < tangent else -1.0


@inline
def unit_exponential(kernel: Kernel) -> float:
    while True:
        bits = next_bits(kernel.lp)
        layer = bits & 255
        x: float = fraction(bits) * EXPONENTIAL_WIDTH[layer]
        if x < EXPONENTIAL_WIDTH[layer + 1]:
            return x
        x = exponential_edge(kernel, layer, x)
        if x >= 0.0:
            return x


@native
def unit_normal(kernel: Kernel) -> float:
    while True:
        bits = next_bits(kernel.lp)
        layer, sign = bits & 255, 1.0 - (bits >> 7 & 2)
        x: float = fraction(bits) * NORMAL_WIDTH[layer]
        if x < NORMAL_WIDTH[layer + 1]:
            return sign * x
        while layer == 0:
            x = unit_exponential(kernel) / float(NORMAL_WIDTH[1])
            if x * x < 2.0 * unit_exponential(kernel):
                return sign * (float(NORMAL_WIDTH[1]) + x)
        floor, ceiling = NORMAL_HEIGHT[layer], NORMAL_HEIGHT[layer + 1]
        if floor + random(kernel) * (ceiling - floor) < exp(-0.5 * x * x):
            return sign * x


@native
def unit_gamma(kernel: Kernel, shape: float) -> float:
    """Marsaglia and Tsang's squeeze. A shape below 1 is drawn as shape + 1 and scaled down."""
    scale = 1.0
    if shape < 1.0:
        scale, shape = exp(-unit_exponential(kernel) / shape), shape + 1.0
    d = shape - 1.0 / 3.0
    c = 1.0 / math.sqrt(9.0 * d)
    while True:
        x = unit_normal(kernel)
        v = 1.0 + c * x
        if v > 0.0:
            v, u = v * v * v, 1.0 - random(kernel)
            if u < 1.0 - 0.0331 * (x * x) * (x * x) or log(u) < 0.5 * x * x + d * (1.0 - v + log(v)):
                return scale * d * v


@export
def integers(kernel: Kernel, low: int, high: int) -> int:
    """Lemire's multiplication, with the rejection that makes it exact."""
    if high <= low:
        return broken(kernel, Rule.EMPTY_RANGE, 0, low, high)
    span = minus(high, low)
    while True:
        bits = next_bits(kernel.lp)
        rest = times(bits, span)
        if not (below(rest, span) and below(rest, remainder(minus(0, span), span))):
            return plus(low, times_high(bits, span))


@export
def uniform(kernel: Kernel, low: float, high: float) -> float:
    if not 0.0 <= high - low < INFINITY:
        return broken(kernel, Rule.BAD_BOUNDS, 0, low, high)
    return low + (high - low) * random(kernel)


@export
def exponential(kernel: Kernel, scale: float) -> float:
    if not is_scale(scale):
        return broken(kernel, Rule.BAD_SCALE, 0, scale, 0.0)
    return scale * unit_exponential(kernel)


@export
def normal(kernel: Kernel, loc: float, scale: float) -> float:
    if not is_scale(scale):
        return broken(kernel, Rule.BAD_SCALE, 0, scale, 0.0)
    if not math.isfinite(loc):
        return broken(kernel, Rule.NOT_FINITE, 0, loc, 0.0)
    return loc + scale * unit_normal(kernel)


@export
def lognormal(kernel: Kernel, mean: float, sigma: float) -> float:
    return exp(normal(kernel, mean, sigma))


@export
def triangular(kernel: Kernel, left: float, mode: float, right: float) -> float:
    width = right - left
    if not (left <= mode <= right and 0.0 < width < INFINITY):
        return broken(kernel, Rule.BAD_TRIANGLE, 0, left, right)
    u = random(kernel)
    if u * width <= mode - left:
        return left + math.sqrt(u * width * (mode - left))
    return right - math.sqrt((1.0 - u) * width * (right - mode))


@export
def gamma(kernel: Kernel, shape: float, scale: float) -> float:
    if not (is_scale(shape) and is_scale(scale)):
        return broken(kernel, Rule.BAD_SHAPE, 0, shape, scale)
    return scale * unit_gamma(kernel, shape) if shape else 0.0


@export
def binomial(kernel: Kernel, n: int, p: float) -> int:
    """The median of n uniforms has a beta law, and settles half of the trials at once."""
    if not (n >= 0 and 0.0 <= p <= 1.0):
        return broken(kernel, Rule.BAD_TRIALS, n, p, 0.0)
    successes = 0
    while n > 16:
        rank = n // 2 + 1
        lower = unit_gamma(kernel, rank)
        median = lower / (lower + unit_gamma(kernel, n - rank + 1))
        if median < p:
            successes, n, p = successes + rank, n - rank, (p - median) / (1.0 - median)
        else:
            n, p = rank - 1, p / median
    for _ in range(n):
        successes += random(kernel) < p
    return successes


@export
def poisson(kernel: Kernel, lam: float) -> int:
    """Counts arrivals of rate 1 before `lam`, leaping over most of them with a gamma draw."""
    if not 0.0 <= lam <= 1e18:
        return broken(kernel, Rule.BAD_RATE, 0, lam, 0.0)
    arrivals = 0
    while lam > 16.0:
        leap = int(0.875 * lam)
        time = unit_gamma(kernel, leap)
        if time >= lam:
            return arrivals + binomial(kernel, leap - 1, lam / time)
        arrivals, lam = arrivals + leap, lam - time
    lam -= unit_exponential(kernel)
    while lam > 0.0:
        arrivals, lam = arrivals + 1, lam - unit_exponential(kernel)
    return arrivals


@export
def weighted(kernel: Kernel, items: int, weights: Ptr[float], count: int) -> int:
    """An index below `items`, drawn in proportion to its weight."""
    total, last = 0.0, -1
    for i in range(count):
        total += weights[i] if weights[i] >= 0.0 else INFINITY
        last = i if weights[i] > 0.0 else last
    if count != items or not 0.0 < total < INFINITY:
        return broken(kernel, Rule.BAD_WEIGHTS, items, count, 0.0)
    # To leave the loop early would be a branch that cannot be predicted.
    mark, index = random(kernel) * total, 0
    for i in range(last):
        mark -= weights[i]
        index += mark >= 0.0
    return index
