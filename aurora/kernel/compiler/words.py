"""Between Numba's values and the words that payloads, FIFOs and fields are kept as."""

import itertools
from collections.abc import Iterator
from typing import Any

from llvmlite import ir
from numba.core import cgutils, errors, types

from aurora.kernel import shapes
from aurora.kernel.core.language import I64, offset
from aurora.kernel.shapes import Shape, Shapes

DOUBLE = ir.DoubleType()
TYPES = {
    shapes.NONE: types.none,
    shapes.BOOL: types.boolean,
    shapes.INT: types.int64,
    shapes.FLOAT: types.float64,
}
MARK = "\0aurora:"


def refuse(reason: str) -> Exception:
    """An error whose reason can be picked out of whatever Numba wraps around it."""
    error: Exception = errors.TypingError(f"{MARK}{reason}\0")
    return error


def fail_if(context: Any, builder: Any, condition: Any, error: type[Exception], message: str) -> None:
    with builder.if_then(condition, likely=False):
        context.call_conv.return_user_exc(builder, error, (message,))


def type_of(shape: Shape, known: Shapes) -> Any:
    if isinstance(shape, str):
        return TYPES[shape]
    items = [type_of(item, known) for item in shape.items]
    return types.BaseTuple.from_types(items, known.classes[shape.name] if shape.name else None)


def shape_of(type_: Any, known: Shapes) -> Shape | None:
    type_ = types.unliteral(type_)
    if isinstance(type_, types.BaseTuple):
        name = known.names.get(getattr(type_, "instance_class", tuple))
        return None if name is None else shapes.tuple_of(name, [shape_of(item, known) for item in type_])
    if isinstance(type_, types.Integer):
        return shapes.INT
    return {types.none: shapes.NONE, types.boolean: shapes.BOOL, types.float64: shapes.FLOAT}.get(type_)


def class_of(type_: Any) -> type | None:
    """The class that a payload of this type has in Python."""
    type_ = types.unliteral(type_)
    if isinstance(type_, types.BaseTuple):
        return getattr(type_, "instance_class", tuple)
    return {types.none: type(None), types.boolean: bool, types.int64: int, types.float64: float}.get(type_)


def exact_float(context: Any, builder: Any, number: Any, message: str) -> Any:
    """An int64 as a double, which must be the same number."""
    result = builder.sitofp(number, DOUBLE)
    with builder.if_then(
        builder.icmp_unsigned(">", builder.add(number, I64(1 << 53)), I64(1 << 54)), likely=False
    ):
        too_large = builder.fcmp_ordered(">=", result, DOUBLE(2.0**63))
        back = builder.fptosi(builder.select(too_large, DOUBLE(0), result), I64)
        fail_if(context, builder, builder.icmp_signed("!=", back, number), OverflowError, message)
    return result


def to_words(context: Any, builder: Any, value: Any, type_: Any, wanted: Shape, place: str) -> list[Any]:
    """A value's words, as `place` keeps them. One that does not fit fails when it gets here."""
    if isinstance(type_, types.Optional) and wanted != shapes.NONE:
        is_none = builder.not_(cgutils.as_bool_bit(builder, context.make_helper(builder, type_, value).valid))
        fail_if(
            context,
            builder,
            is_none,
            TypeError,
            f"{place} holds {shapes.describe(wanted)}, but was given None",
        )
        value, type_ = context.cast(builder, value, type_, type_.type), type_.type
    given = types.unliteral(type_)
    if isinstance(wanted, shapes.Tuple) and isinstance(given, types.BaseTuple):
        cls = getattr(given, "instance_class", None)
        if (len(given), cls.__name__ if cls else "") == (len(wanted.items), wanted.name.partition("#")[0]):
            names = getattr(given, "fields", range(len(given)))
            parts = zip(
                cgutils.unpack_tuple(builder, value, len(given)), type_, wanted.items, names, strict=True
            )
            return [
                word
                for part, kind, shape, name in parts
                for word in to_words(context, builder, part, kind, shape, f"{place}.{name}")
            ]
    elif wanted == shapes.NONE and given == types.none:
        return []
    elif wanted == shapes.FLOAT and given == types.float64:
        return [builder.bitcast(value, I64)]
    elif wanted in (shapes.INT, shapes.FLOAT) and isinstance(
        given, types.Integer | types.IntEnumMember | types.Boolean
    ):
        number = context.cast(builder, value, type_, types.int64)
        if given == types.uint64:
            fail_if(
                context, builder, builder.icmp_signed("<", number, I64(0)), OverflowError, "integer overflow"
            )
        if wanted == shapes.INT:
            return [number]
        return [
            builder.bitcast(
                exact_float(context, builder, number, f"{place} cannot hold this int exactly"), I64
            )
        ]
    elif wanted == shapes.BOOL and given == types.boolean:
        return [builder.zext(value, I64)]
    message = f"{place} holds {shapes.describe(wanted)}, but was given {name_of(given)}"
    fail_if(context, builder, cgutils.true_bit, TypeError, message)
    return [I64(0)] * len(shapes.leaves(wanted))


def name_of(type_: Any) -> str:
    """What a modeller would call a value of this type."""
    type_ = types.unliteral(type_)
    for family, name in (
        (types.Float, "a float"),
        (types.Integer, "an int"),
        (types.UnicodeType, "a string"),
    ):
        if isinstance(type_, family):
            return name
    return "a value that may be None" if isinstance(type_, types.Optional) else str(type_)


def store(builder: Any, at: Any, words: list[Any]) -> None:
    for index, word in enumerate(words):
        builder.store(word, offset(builder, at, 8 * index, I64))


def on_stack(builder: Any, words: list[Any]) -> Any:
    """The address of a copy of the words."""
    at = cgutils.alloca_once(builder, I64, size=max(len(words), 1))
    store(builder, at, words)
    return builder.ptrtoint(at, I64)


def load(context: Any, builder: Any, at: Any, type_: Any) -> Any:
    return _assemble(context, builder, (offset(builder, at, 8 * i, I64) for i in itertools.count()), type_)


def _assemble(context: Any, builder: Any, places: Iterator[Any], type_: Any) -> Any:
    if isinstance(type_, types.BaseTuple):
        return context.make_tuple(
            builder, type_, [_assemble(context, builder, places, item) for item in type_]
        )
    if type_ == types.none:
        return context.get_dummy_value()
    word = builder.load(next(places))
    if type_ == types.boolean:
        return builder.trunc(word, ir.IntType(1))
    return builder.bitcast(word, DOUBLE) if type_ == types.float64 else word
