"""The methods of LP and Rng in compiled code. Each is a call into the core."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import impl_ret_borrowed
from numba.core.typing import fold_arguments, signature

from aurora.kernel import native, shapes, symbols
from aurora.kernel.compiler import words
from aurora.kernel.compiler.handles import Emit, Method, Self
from aurora.kernel.compiler.words import DOUBLE, refuse
from aurora.kernel.core.language import I64, call, member, symbol
from aurora.kernel.faults import BrokenRule
from aurora.kernel.layout import DRAWS, INLINE_BYTES, Kernel
from aurora.kernel.tables import table_of
from aurora.model.lp import DOCUMENTED

Plan = Callable[..., tuple[Any, Emit]]


def method(owner: Any, name: str, prototype: Callable[..., Any], plan: Plan) -> Method:
    """A method with the parameters of `prototype`.

    `plan(owner, *argument types)` returns the result's type and `emit(context, builder, self, *values)`.
    """
    parameters = list(inspect.signature(prototype).parameters.values())[1:]
    python = inspect.Signature(parameters)

    def resolve(context: Any, args: tuple[Any, ...], kws: dict[str, Any]) -> tuple[Any, Emit]:
        try:
            python.bind(*args, **kws)
        except TypeError as error:
            raise refuse(f"{name}(): {error}") from None
        given = fold_arguments(
            python,
            args,
            kws,
            lambda index, parameter, type_: type_,
            lambda index, parameter, default: context.resolve_value_type(default),
            None,
        )
        result, emit = plan(owner, *given)
        return signature(result, *given).replace(pysig=python), emit

    return Method(owner, name, resolve)


def call_core(context: Any, builder: Any, name: str, kernel: Any, *arguments: Any) -> Any:
    """Call an export that takes the kernel, and leave the handler if it reports a broken rule."""
    result = DOUBLE if native.core().prototypes[name][0] == "f" else I64
    value = call(builder, native.PREFIX + name, result, kernel, *arguments)
    is_broken = cgutils.is_not_null(builder, builder.load(member(context, builder, Kernel, kernel, "rule")))
    words.fail_if(context, builder, is_broken, ValueError, "broken rule")
    return value


def number(builder: Any, family: str, text: str) -> Any:
    """A symbol's number, which differs from one process to the next."""
    name = native.PREFIX + symbols.linker_name(family, text)
    native.define(name)
    return builder.load(symbol(builder, name))


def as_int(context: Any, builder: Any, value: Any, type_: Any, what: str) -> Any:
    return words.to_words(context, builder, value, type_, shapes.INT, what)[0]


def as_float(context: Any, builder: Any, value: Any, type_: Any, what: str) -> Any:
    if isinstance(types.unliteral(type_), types.Integer):
        return context.cast(builder, value, type_, types.float64)
    return builder.bitcast(words.to_words(context, builder, value, type_, shapes.FLOAT, what)[0], DOUBLE)


def _send(name: str, owner: Self, to: Any, when: Any, payload: Any, priority: Any) -> tuple[Any, Emit]:
    shape = words.shape_of(payload, owner.known)
    if shape is None:
        raise refuse(
            "a payload is None, a number, or a NamedTuple or tuple of them, "
            f"and this is {words.name_of(payload)}"
        )

    def emit(context: Any, builder: Any, lp: Any, *values: Any) -> Any:
        data = words.to_words(context, builder, values[2], payload, shape, "the payload")
        if 8 * len(data) > INLINE_BYTES:
            data = [words.on_stack(builder, data), I64(8 * len(data))]
        return call_core(
            context,
            builder,
            name,
            builder.extract_value(lp, 0),
            as_int(context, builder, values[0], to, "the receiver"),
            as_float(context, builder, values[1], when, "the time"),
            as_int(context, builder, values[3], priority, "the priority"),
            number(builder, "kind", shapes.to_text(shape)),
            *[*data, I64(0), I64(0)][:2],
        )

    return types.int64, emit


def _cancel(owner: Self, handle: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: Any, lp: Any, value: Any) -> Any:
        value = as_int(context, builder, value, handle, "the handle")
        return cgutils.is_not_null(
            builder, call_core(context, builder, "cancel", builder.extract_value(lp, 0), value)
        )

    return types.boolean, emit


def _record(owner: Self, row: Any) -> tuple[Any, Emit]:
    try:
        table = table_of(getattr(row, "instance_class", tuple), owner.known.classes)
    except BrokenRule as error:
        raise refuse(str(error)) from None
    if not table.is_numeric:
        raise refuse(
            f"a compiled class records only int, float and bool columns, and {table.name} has others"
        )
    shape = shapes.Tuple(table.name, tuple(table.columns.values()))

    def emit(context: Any, builder: Any, lp: Any, value: Any) -> None:
        data = words.to_words(context, builder, value, row, shape, table.name)
        is_float = [I64(int(column == shapes.FLOAT)) for column in shape.items]
        arguments = words.on_stack(builder, data), words.on_stack(builder, is_float), I64(len(data))
        kernel = builder.extract_value(lp, 0)
        call_core(context, builder, "record", kernel, number(builder, "table", table.text), *arguments)

    return types.none, emit


def _observe(name: str, family: str, owner: Self, statistic: Any, observed: Any) -> tuple[Any, Emit]:
    if not isinstance(statistic, types.StringLiteral):
        raise refuse(
            f"the name given to {name}() must be a string that is fixed when the class compiles; "
            "to choose among names, make one call in each branch of an if"
        )

    def emit(context: Any, builder: Any, lp: Any, _: Any, value: Any) -> None:
        which = number(builder, "statistic", family + statistic.literal_value)
        value = as_float(context, builder, value, observed, statistic.literal_value)
        call_core(context, builder, name, builder.extract_value(lp, 0), which, value)

    return types.none, emit


def _stop(owner: Self) -> tuple[Any, Emit]:
    return types.none, lambda context, builder, lp: call_core(
        context, builder, "stop", builder.extract_value(lp, 0)
    )


def _draw(name: str, owner: Any, *given: Any) -> tuple[Any, Emit]:
    result, _, *parameters = native.core().prototypes[name]

    def emit(context: Any, builder: Any, kernel: Any, *values: Any) -> Any:
        pairs = list(zip(values, given, strict=True))
        if name == "integers" and given[1] == types.none:
            pairs = [(I64(0), types.int64), pairs[0]]
        arguments = [
            (as_float if code == "f" else as_int)(context, builder, value, type_, f"an argument of {name}()")
            for code, (value, type_) in zip(parameters, pairs, strict=True)
        ]
        return call_core(context, builder, name, kernel, *arguments)

    return types.float64 if result == "f" else types.int64, emit


def _is_sequence(type_: Any) -> bool:
    return isinstance(type_, types.UniTuple | types.List) or (
        isinstance(type_, types.Array) and type_.ndim == 1
    )


def _choice(owner: Any, items: Any, weights: Any) -> tuple[Any, Emit]:
    items, weights = types.unliteral(items), types.unliteral(weights)
    is_count = isinstance(items, types.Integer)
    if not (is_count or _is_sequence(items)):
        raise refuse("choice() takes an int, or a tuple, list or 1-D array of one type")
    is_mixed = isinstance(weights, types.Tuple)
    if not (weights == types.none or is_mixed or _is_sequence(weights)):
        raise refuse("the weights of choice() are a tuple, list or 1-D array")
    result = types.int64 if is_count else items.dtype

    def emit(context: Any, builder: Any, kernel: Any, a: Any, p: Any) -> Any:
        count = (
            context.cast(builder, a, items, types.int64) if is_count else _length(context, builder, a, items)
        )
        if weights == types.none:
            index = call_core(context, builder, "integers", kernel, I64(0), count)
        else:
            index = _weighted(context, builder, kernel, count, p, weights)
        return index if is_count else _item(context, builder, a, items, index)

    return result, emit


def _length(context: Any, builder: Any, value: Any, type_: Any) -> Any:
    return context.get_function(len, signature(types.int64, type_))(builder, [value])


def _item(context: Any, builder: Any, value: Any, type_: Any, index: Any) -> Any:
    get = signature(type_.dtype, type_, types.int64)
    item = context.compile_internal(builder, lambda items, index: items[index], get, [value, index])
    return impl_ret_borrowed(context, builder, type_.dtype, item)


def _weighted(context: Any, builder: Any, kernel: Any, count: Any, weights: Any, type_: Any) -> Any:
    if isinstance(type_, types.BaseTuple):
        pairs = zip(cgutils.unpack_tuple(builder, weights, len(type_)), type_, strict=True)
        data = [builder.bitcast(as_float(context, builder, *pair, "a weight"), I64) for pair in pairs]
        return call_core(
            context, builder, "weighted", kernel, count, words.on_stack(builder, data), I64(len(data))
        )
    length = _length(context, builder, weights, type_)
    if isinstance(type_, types.Array) and type_.layout == "C" and type_.dtype == types.float64:
        first = builder.ptrtoint(context.make_array(type_)(context, builder, weights).data, I64)
        return call_core(context, builder, "weighted", kernel, count, first, length)
    # A failed run leaks this copy, once.
    copy = call(builder, "malloc", DOUBLE.as_pointer(), builder.mul(length, I64(8)))
    with cgutils.for_range(builder, length) as loop:
        weight = as_float(
            context, builder, _item(context, builder, weights, type_, loop.index), type_.dtype, "a weight"
        )
        builder.store(weight, builder.gep(copy, [loop.index]))
    index = call_core(context, builder, "weighted", kernel, count, builder.ptrtoint(copy, I64), length)
    call(builder, "free", ir.VoidType(), copy)
    return index


LP_METHODS: dict[str, Plan] = {
    "send": functools.partial(_send, "send"),
    "send_at": functools.partial(_send, "send_at"),
    "cancel": _cancel,
    "record": _record,
    "tally": functools.partial(_observe, "tally", symbols.TALLY),
    "level": functools.partial(_observe, "level", symbols.LEVEL),
    "stop": _stop,
}
RNG_METHODS: dict[str, Plan] = {**{name: functools.partial(_draw, name) for name in DRAWS}, "choice": _choice}


def documented(owner: Any, name: str, plans: dict[str, Plan]) -> Method:
    return method(owner, name, DOCUMENTED[name], plans[name])
