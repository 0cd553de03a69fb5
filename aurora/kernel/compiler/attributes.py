"""What `self.name` means in compiled code, and the methods that Numba lacks on NamedTuples."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic
from numba.core.typing import signature
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.np.arrayobj import populate_array

from aurora.kernel.compiler import api, fifos, session, words
from aurora.kernel.compiler.handles import GENERATOR, Emit, Generator, Method, Neighbors, Queue, Queues, Self
from aurora.kernel.compiler.words import refuse
from aurora.kernel.core.language import ADDRESS, I64, member, offset
from aurora.kernel.fields import Array, Field, Fifos, Shared, Value
from aurora.kernel.layout import Event, Kernel, Links

NEIGHBORS = Neighbors()
BUILT_IN = {"id": types.int64, "now": types.float64, "rng": GENERATOR, "neighbors": NEIGHBORS}


def _field_type(owner: Self, field: Field) -> Any:
    match field:
        case Value(shape):
            return words.type_of(shape, owner.known)
        case Array(dtype, shape):
            return types.Array(from_dtype(np.dtype(dtype)), len(shape), "C")
        case Shared(dtype, ndim):
            return types.Array(from_dtype(np.dtype(dtype)), ndim, "C", readonly=True)
        case Fifos(item, count):
            queue = Queue(words.type_of(item, owner.known), item)
            return queue if count is None else Queues(queue, count)


def bound(owner: Any, name: str, function: Callable[..., Any], takes_self: bool = True) -> Method:
    """A method of the modeller's."""

    def resolve(context: Any, args: tuple[Any, ...], kws: dict[str, Any]) -> tuple[Any, Emit]:
        callee, whole = session.resolve(function, (owner, *args) if takes_self else args, kws)

        def emit(context: Any, builder: Any, receiver: Any, *values: Any) -> Any:
            return context.get_function(callee, whole)(builder, [receiver, *values] if takes_self else values)

        return (whole.as_method() if takes_self else whole), emit

    return Method(owner, name, resolve)


def _replace(owner: Any) -> Method:
    def resolve(context: Any, args: tuple[Any, ...], kws: dict[str, Any]) -> tuple[Any, Emit]:
        if args or not set(kws) <= set(owner.fields):
            raise refuse(f"_replace() takes some of {', '.join(owner.fields)}, by name")
        given = {name: types.unliteral(type_) for name, type_ in kws.items()}
        items = {**dict(zip(owner.fields, owner, strict=True)), **given}
        result = types.BaseTuple.from_types(list(items.values()), owner.instance_class)

        def emit(context: Any, builder: Any, old: Any, *values: Any) -> Any:
            parts = dict(zip(owner.fields, cgutils.unpack_tuple(builder, old, len(owner)), strict=True))
            new = context.make_tuple(
                builder, result, {**parts, **dict(zip(given, values, strict=True))}.values()
            )
            context.nrt.incref(builder, result, new)
            return new

        python = inspect.Signature(
            [inspect.Parameter(n, inspect.Parameter.POSITIONAL_OR_KEYWORD) for n in given]
        )
        return signature(result, *given.values()).replace(pysig=python), emit

    return Method(owner, "_replace", resolve)


def _class_member(owner: Any, cls: type, name: str) -> Any:
    """The type of a method, property or constant of a class; None if there is none."""
    try:
        value = inspect.getattr_static(cls, name)
    except AttributeError:
        return None
    if inspect.isfunction(value):
        return bound(owner, name, value)
    if isinstance(value, staticmethod):
        return bound(owner, name, value.__func__, takes_self=False)
    if isinstance(value, property) and value.fget:
        return _property(owner, value.fget)[0].return_type
    return session.constant_type(value, f"{cls.__name__}.{name}")


@session.remembered
def _property(owner: Any, getter: Callable[..., Any]) -> tuple[Any, Emit]:
    return bound(owner, getter.__name__, getter).resolve(session.TYPING, (), {})


# Inference asks again and again, and needs the same answer.
@session.remembered
def _attribute(owner: Any, name: str) -> Any:
    if isinstance(owner, Generator):
        if name not in api.RNG_METHODS:
            raise refuse(f"self.rng has no {name}; it has {', '.join(api.RNG_METHODS)}")
        return api.documented(owner, name, api.RNG_METHODS)
    if isinstance(owner, Queue):
        if name not in fifos.METHODS:
            raise refuse(
                f"a compiled FIFO has no {name}; it has {', '.join(fifos.METHODS)}, len() and [index]"
            )
        return api.method(owner, name, *fifos.METHODS[name])
    if isinstance(owner, types.BaseNamedTuple):
        is_own = name not in owner.fields and not hasattr(tuple, name)
        if name == "_replace":
            return _replace(owner)
        return _class_member(owner, owner.instance_class, name) if is_own else None
    if name in BUILT_IN:
        return BUILT_IN[name]
    if name in api.LP_METHODS:
        return api.documented(owner, name, api.LP_METHODS)
    if name in owner.fields:
        return _field_type(owner, owner.fields[name][0])
    if (found := _class_member(owner, owner.cls, name)) is None:
        raise refuse(
            f"{owner.cls.__name__} has no field {name}; declare it in the class, as in `{name}: int = 0`"
        )
    return found


for _owner in (Self, Generator, Queue, types.BaseNamedTuple):
    _members = {"key": _owner, "generic_resolve": lambda self, owner, name: _attribute(owner, name)}
    infer_getattr(type("Attributes", (AttributeTemplate,), _members))


def _view(context: Any, builder: Any, type_: Any, data: Any, shape: list[Any]) -> Any:
    """An array over memory that outlives the handler."""
    array = context.make_array(type_)(context, builder)
    size = context.get_abi_sizeof(context.get_data_type(type_.dtype))
    strides = [I64(size)]
    for length in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], length))
    data = builder.bitcast(data, array.data.type)
    populate_array(array, data=data, shape=shape, strides=strides[: len(shape)], itemsize=size, meminfo=None)
    return array._getvalue()


def _word(builder: Any, address: Any, index: Any) -> Any:
    return builder.load(builder.gep(builder.inttoptr(address, I64.as_pointer()), [index]))


def _built_in(context: Any, builder: Any, kernel: Any, name: str) -> Any:
    event = member(context, builder, Kernel, kernel, "event")
    if name == "rng":
        return kernel
    if name == "now":
        return builder.load(member(context, builder, Event, event, "time"))
    lp = builder.sext(builder.load(member(context, builder, Event, event, "target")), I64)
    if name == "id":
        return lp
    links = member(context, builder, Kernel, kernel, "links")
    starts = builder.ptrtoint(builder.load(member(context, builder, Links, links, "starts")), I64)
    low, high = (cgutils.alloca_once_value(builder, I64(0)) for _ in range(2))
    with builder.if_then(cgutils.is_not_null(builder, starts)):
        builder.store(_word(builder, starts, lp), low)
        builder.store(_word(builder, starts, builder.add(lp, I64(1))), high)
    neighbors = builder.load(member(context, builder, Links, links, "neighbors"))
    data = offset(builder, neighbors, builder.mul(builder.load(low), I64(4)))
    return _view(context, builder, NEIGHBORS, data, [builder.sub(builder.load(high), builder.load(low))])


def class_member(context: Any, builder: Any, owner: Any, value: Any, cls: type, name: str) -> Any:
    found = inspect.getattr_static(cls, name)
    if isinstance(found, property) and found.fget:
        return _property(owner, found.fget)[1](context, builder, value)
    return context.get_constant_generic(builder, _attribute(owner, name), found)


@lower_getattr_generic(Self)
def _get(context: Any, builder: Any, owner: Self, lp: Any, name: str) -> Any:
    kernel, row = cgutils.unpack_tuple(builder, lp, 2)
    if name in BUILT_IN:
        return _built_in(context, builder, kernel, name)
    if name not in owner.fields:
        return class_member(context, builder, owner, lp, owner.cls, name)
    field, place = owner.fields[name]
    at, type_ = offset(builder, row, place), _attribute(owner, name)
    match field:
        case Value():
            return words.load(context, builder, at, type_)
        case Array(_, shape):
            return _view(context, builder, type_, at, [I64(length) for length in shape])
        case Shared(_, ndim):
            table = builder.ptrtoint(builder.load(member(context, builder, Kernel, kernel, "shared")), I64)
            descriptor = _word(builder, table, words.load(context, builder, at, types.int64))
            data, *lengths = (_word(builder, descriptor, I64(index)) for index in range(ndim + 1))
            return _view(context, builder, type_, builder.inttoptr(data, ADDRESS), lengths)
    return at


def assign(context: Any, builder: Any, owner: Self, lp: Any, name: str, value: Any, type_: Any) -> None:
    if name not in owner.fields:
        raise refuse(f"self.{name} is not a field, so it cannot be assigned to")
    field, place = owner.fields[name]
    at, where = offset(builder, builder.extract_value(lp, 1), place), f"{owner.cls.__name__}.{name}"
    if isinstance(field, Value):
        words.store(builder, at, words.to_words(context, builder, value, type_, field.shape, where))
    elif isinstance(field, Array) and type_ == _attribute(owner, name):
        # `self.counts += 1` assigns the array to itself. Python would share any other, not copy it.
        array = context.make_array(type_)(context, builder, value)
        differences = [builder.icmp_unsigned("!=", builder.bitcast(array.data, ADDRESS), at)]
        for length, wanted in zip(cgutils.unpack_tuple(builder, array.shape), field.shape, strict=True):
            differences.append(builder.icmp_signed("!=", length, I64(wanted)))
        message = f"{where} cannot be replaced in compiled code; copy into it with self.{name}[:] = ..."
        words.fail_if(context, builder, functools.reduce(builder.or_, differences), TypeError, message)
    else:
        raise refuse(f"{where} cannot be replaced in compiled code; change its contents instead")
