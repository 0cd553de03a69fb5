"""Arithmetic that gives Python's answer or fails, where Numba's would quietly give another."""

import math
import operator
from collections.abc import Iterable
from typing import Any

from numba.core import cgutils, types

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


def is_int(type_: Any) -> bool:
    return isinstance(type_, types.Integer | types.Boolean | types.IntEnumMember)


def is_float(type_: Any) -> bool:
    return isinstance(type_, types.Float)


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
        if not all(is_int(kind) or is_float(kind) for kind in kinds):
            return None
        if all(map(is_int, kinds)):
            number = self._of_ints(function, self.whole(left), self.whole(right))
            return None if number is None else self.narrow(number, result)
        if function is operator.pow:
            a, b = self.real(left), self.real(right)
            power = self.check_domain(call(self.builder, "pow", DOUBLE, a, b), [a, b])
            return self.context.cast(self.builder, power, types.float64, result)
        if function in COMPARISONS and any(map(is_int, kinds)):
            # Rounding the int changes the answer only if it makes the two equal.
            with self.builder.if_then(self.builder.fcmp_ordered("==", self.real(left), self.real(right))):
                self.check_exact(self.whole(left if is_int(kinds[0]) else right))
        return None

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
            return self.context.get_function(*session.resolve(_power, (types.int64,) * 2, {}))(
                builder, [a, b]
            )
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
        if function in (pow, divmod) and len(operands) == 2:
            return self.binary(operator.pow if function is pow else divmod, *operands, result)  # type: ignore[call-arg]
        if function is abs:
            return self.unary(abs, operands[0], result)
        if function in (min, max) and is_float(result):
            # Python keeps the earlier operand unless the later compares better, which matters for NaN.
            best, *others = map(self.real, operands)
            for other in others:
                best = builder.select(
                    builder.fcmp_ordered("<" if function is min else ">", other, best), other, best
                )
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
