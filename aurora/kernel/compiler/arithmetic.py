"""Arithmetic that gives Python's answer or fails, where Numba's would quietly give another."""

import math
import operator
from collections.abc import Iterable
from typing import Any

from numba.core import cgutils, types, utils

from aurora.kernel import shapes
from aurora.kernel.compiler import session, words
from aurora.kernel.compiler.words import DOUBLE, refuse
from aurora.kernel.core.language import I64, call

OVERFLOW = "integer overflow: compiled ints have 64 bits"
COMPARISONS = (operator.lt, operator.le, operator.eq, operator.ne, operator.ge, operator.gt)
ROUNDINGS = (int, round, math.floor, math.ceil, math.trunc)
LEAST = I64(-(2**63))


def checked_sum(items: Iterable[Any], start: Any = 0) -> Any:
    for item in items:
        start += item
    return start


# What these are for numbers.
SYNONYMS: dict[Any, Any] = {pow: operator.pow} | {
    function: utils.BINOPS_TO_OPERATORS[sign[:-1]]
    for sign, function in utils.INPLACE_BINOPS_TO_OPERATORS.items()
}


def _power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError("an int to a negative power is a float; write the base as a float")
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if exponent:
            base *= base
    return result


def _hypot(x: float, y: float) -> float:
    """Python corrects the root by what rounding lost, and the C library is less careful."""
    if math.isinf(x) or math.isinf(y):
        return math.inf
    a, b = (abs(x), abs(y)) if abs(x) > abs(y) else (abs(y), abs(x))
    if not b > 0:
        return a + b
    scale = 2.0**-600 if a > 2.0**400 else 2.0**600 if a < 2.0**-400 else 1.0
    a, b = a * scale, b * scale
    root = math.sqrt(a * a + b * b)
    lost = 0.0
    for value, sign in ((a, 1.0), (b, 1.0), (root, -1.0)):
        # Dekker's split into halves, whose products are exact.
        spread = value * (2.0**27 + 1.0)
        high = spread - (spread - value)
        low = value - high
        lost += sign * (high * high - value * value + 2.0 * high * low + low * low)
    return (root + (a * a - root * root + b * b + lost) / (2.0 * root)) / scale


def is_int(type_: Any) -> bool:
    return isinstance(type_, types.Integer | types.Boolean | types.IntEnumMember)


def is_float(type_: Any) -> bool:
    return isinstance(type_, types.Float)


def is_number(type_: Any) -> bool:
    return is_int(type_) or is_float(type_)


class Arithmetic:
    """Operands are (value, type) pairs. A method returns None to leave the operation to Numba."""

    def __init__(self, context: Any, builder: Any) -> None:
        self.context, self.builder = context, builder

    def fail_if(
        self, condition: Any, error: type[Exception] = OverflowError, message: str = OVERFLOW
    ) -> None:
        words.fail_if(self.context, self.builder, condition, error, message)

    def whole(self, operand: tuple[Any, Any]) -> Any:
        return words.to_words(self.context, self.builder, *operand, shapes.INT, "an operand")[0]

    def real(self, operand: tuple[Any, Any]) -> Any:
        return self.context.cast(self.builder, *operand, types.float64)

    def narrow(self, number: Any, type_: Any) -> Any:
        """An int64 as another integer type, which must hold it."""
        if isinstance(type_, types.Integer) and type_ != types.int64:
            low = self.builder.icmp_signed("<", number, I64(type_.minval))
            high = self.builder.icmp_signed(">", number, I64(min(type_.maxval, 2**63 - 1)))
            self.fail_if(self.builder.or_(low, high), message=f"integer overflow: out of bounds for {type_}")
        return self.context.cast(self.builder, number, types.int64, type_)

    def binary(self, function: Any, left: tuple[Any, Any], right: tuple[Any, Any], result: Any) -> Any:
        kinds = [types.unliteral(type_) for _, type_ in (left, right)]
        if not all(map(is_number, kinds)):
            return None
        if all(map(is_int, kinds)):
            number = self._of_ints(function, self.whole(left), self.whole(right))
            return None if number is None else self.narrow(number, result)
        if function is operator.pow:
            a, b = self.real(left), self.real(right)
            power = self.check_domain(self._pow(a, b), [a, b])
            return self.context.cast(self.builder, power, types.float64, result)
        if function in COMPARISONS and any(map(is_int, kinds)):
            whole, other = (left, right) if is_int(kinds[0]) else (right, left)
            self._check_tie(whole, self.real(other))
        return None

    def _check_tie(self, whole: tuple[Any, Any], other: Any) -> None:
        """Rounding an int changes how it compares with a float only if it makes the two equal."""
        with self.builder.if_then(self.builder.fcmp_ordered("==", self.real(whole), other)):
            self.check_exact(self.whole(whole))

    def _pow(self, a: Any, b: Any) -> Any:
        power = call(self.builder, "pow", DOUBLE, a, b)
        # LLVM would make x * x of x**2, and exp2(x) of 2**x, which round otherwise than Python's call of pow.
        power.callee.attributes.add("nobuiltin")
        return power

    def check_exact(self, number: Any) -> None:
        words.exact_float(self.context, self.builder, number, "this int is too large to be exact as a float")

    def _of_ints(self, function: Any, a: Any, b: Any) -> Any:
        builder = self.builder
        overflowing = {operator.add: "sadd", operator.sub: "ssub", operator.mul: "smul"}
        if function in overflowing:
            pair = getattr(builder, f"{overflowing[function]}_with_overflow")(a, b)
            self.fail_if(builder.extract_value(pair, 1))
            return builder.extract_value(pair, 0)
        if function in (operator.lshift, operator.rshift):
            self.fail_if(builder.icmp_signed("<", b, I64(0)), ValueError, "negative shift count")
            is_far = builder.icmp_signed(">", b, I64(63))
            b = builder.select(is_far, I64(63), b)
            if function is operator.rshift:
                return builder.ashr(a, b)
            shifted = builder.shl(a, b)
            is_lost = builder.icmp_signed("!=", builder.ashr(shifted, b), a)
            self.fail_if(builder.or_(is_lost, builder.and_(is_far, cgutils.is_not_null(builder, a))))
            return shifted
        if function is operator.pow:
            return self._call_ours(_power, types.int64, a, b)
        if function in (operator.floordiv, divmod):
            self.fail_if(
                builder.and_(builder.icmp_signed("==", a, LEAST), builder.icmp_signed("==", b, I64(-1)))
            )
        if function is operator.truediv:
            # Python rounds the quotient once. Rounding an operand first is harmless only for a power of two.
            with builder.if_then(cgutils.is_not_null(builder, builder.and_(b, builder.sub(b, I64(1))))):
                self.check_exact(a)
                self.check_exact(b)
        return None

    def unary(self, function: Any, operand: tuple[Any, Any], result: Any) -> Any:
        if function not in (operator.neg, abs) or not is_int(operand[1]):
            return None
        number = self.whole(operand)
        negative = self._of_ints(operator.sub, I64(0), number)
        if function is abs:
            negative = self.builder.select(self.builder.icmp_signed("<", number, I64(0)), negative, number)
        return self.narrow(negative, result)

    def call(self, function: Any, operands: list[tuple[Any, Any]], result: Any) -> Any:
        """A builtin of numbers."""
        builder = self.builder
        if function is round and len(operands) > 1:
            raise refuse("round(x, n) would round otherwise than Python does; write round(x * 10**n) / 10**n")
        function = SYNONYMS.get(function, function)
        if function in (abs, divmod) or getattr(function, "__module__", None) == operator.add.__module__:
            if len(operands) == 1:
                return self.unary(function, operands[0], result)
            return self.binary(function, operands[0], operands[1], result)
        if function is math.pow:
            return self._pow(*map(self.real, operands))
        if function is math.hypot:
            return self._call_ours(_hypot, types.float64, *map(self.real, operands))
        if function in (min, max) and is_float(result):
            # Python keeps the earlier operand unless the later compares better, which matters for NaN.
            best, *others = map(self.real, operands)
            for other in others:
                best = builder.select(
                    builder.fcmp_ordered("<" if function is min else ">", other, best), other, best
                )
            for operand in operands:
                if is_int(operand[1]):
                    self._check_tie(operand, best)
            return best
        if (function in ROUNDINGS or isinstance(function, types.Integer)) and is_int(result):
            if is_int(operands[0][1]):
                return self.narrow(self.whole(operands[0]), result)
            x = self.real(operands[0])
            self.fail_if(
                builder.fcmp_unordered("uno", x, x), ValueError, "cannot convert float NaN to integer"
            )
            self.fail_if(builder.fcmp_ordered(">=", self._magnitude(x), DOUBLE(2.0**63)))
            if isinstance(function, types.Integer):
                return self.narrow(builder.fptosi(x, I64), result)
        return None

    def _call_ours(self, function: Any, type_: Any, *values: Any) -> Any:
        callee, signature = session.resolve(function, (type_,) * len(values), {})
        return self.context.get_function(callee, signature)(self.builder, values)

    def _magnitude(self, x: Any) -> Any:
        return call(self.builder, "llvm.fabs.f64", DOUBLE, x)

    def check_domain(self, result: Any, operands: list[Any]) -> Any:
        """The math module's rule: no NaN from numbers, and no infinity from finite numbers."""
        builder = self.builder
        with builder.if_then(
            builder.fcmp_unordered(">=", self._magnitude(result), DOUBLE(math.inf)), likely=False
        ):
            is_nan = builder.fcmp_unordered("uno", result, result)
            is_new = cgutils.true_bit
            for operand in operands:
                was_number = builder.fcmp_ordered("ord", operand, operand)
                was_finite = builder.fcmp_ordered("<", self._magnitude(operand), DOUBLE(math.inf))
                is_new = builder.and_(is_new, builder.select(is_nan, was_number, was_finite))
            is_pole = builder.fcmp_ordered("==", operands[0], DOUBLE(0))
            self.fail_if(builder.and_(is_new, builder.or_(is_nan, is_pole)), ValueError, "math domain error")
            self.fail_if(is_new, OverflowError, "math range error")
        return result
