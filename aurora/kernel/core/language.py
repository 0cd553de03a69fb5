"""What the core adds to Numba: pointers, C calls, and functions typed by their annotations."""

import inspect
import operator
import typing
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from llvmlite import ir
from numba.core import cgutils, types
from numba.core.imputils import lower_getattr_generic, lower_setattr_generic
from numba.core.typing.templates import AttributeTemplate, infer_getattr
from numba.extending import intrinsic, lower_builtin, models, overload, register_model, type_callable

from aurora.kernel.native import PREFIX
from aurora.kernel.structs import I16, I32, Ptr, Struct, c_type, inlined, members, size_of

F = TypeVar("F", bound=Callable[..., Any])
P = TypeVar("P")

BYTE, I64 = ir.IntType(8), ir.IntType(64)
ADDRESS = BYTE.as_pointer()


class Function(NamedTuple):
    python: Callable[..., Any]
    signature: Any
    # LLVM's.
    attributes: tuple[str, ...]
    is_exported: bool


FUNCTIONS: dict[str, Function] = {}


class Pointer(types.Type):
    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.is_struct = typing.get_origin(annotation) is not Ptr
        super().__init__(f"Pointer({annotation})")

    @property
    def item(self) -> Any:
        return self if self.is_struct else type_of(typing.get_args(self.annotation)[0])


register_model(Pointer)(models.OpaqueModel)


def type_of(annotation: Any) -> Any:
    scalars = {
        int: types.int64,
        float: types.float64,
        bool: types.boolean,
        I16: types.int16,
        I32: types.int32,
    }
    if annotation in (None, type(None)):
        return types.none
    return scalars.get(annotation) or Pointer(inlined(annotation) or annotation)


def signature_of(function: Callable[..., Any]) -> Any:
    hints = typing.get_type_hints(function, include_extras=True)
    return type_of(hints.pop("return"))(*map(type_of, hints.values()))


def prototype_of(context: Any, signature: Any) -> Any:
    """Its type in C, where a result of bool or None is a word."""
    is_word = signature.return_type in (types.none, types.boolean)
    result = I64 if is_word else context.get_value_type(signature.return_type)
    return ir.FunctionType(result, [*map(context.get_value_type, signature.args)])


def _enlist(function: F, *attributes: str, is_exported: bool = False) -> F:
    """Calls go by a C symbol, so each function is compiled alone and the whole is optimised once."""
    name, signature = function.__name__, signature_of(function)
    assert name not in FUNCTIONS, name
    FUNCTIONS[name] = Function(function, signature, attributes, is_exported)
    _declare(function)

    @lower_builtin(function, *signature.args)
    def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        value = call(builder, PREFIX + name, prototype_of(context, signature).return_type, *arguments)
        if signature.return_type == types.boolean:
            return cgutils.is_not_null(builder, value)
        return context.get_dummy_value() if signature.return_type is types.none else value

    return function


def native(function: F) -> F:
    """A function of the core, compiled for exactly the types that it is annotated with."""
    return _enlist(function)


def inline(function: F) -> F:
    """As `native`, for the path that every event takes."""
    return _enlist(function, "alwaysinline")


def export(function: F) -> F:
    """As `inline`, and the engine and compiled handlers may call it."""
    return _enlist(function, "alwaysinline", is_exported=True)


def apart(function: F) -> F:
    """As `native`, but kept out of its callers, whose common case it would slow."""
    return _enlist(function, "noinline", is_exported=True)


def seldom(function: F) -> F:
    """As `apart`, for a function that is hardly ever called."""
    return _enlist(function, "noinline", "cold", is_exported=True)


def extern(function: F) -> F:
    """Declare a C function."""
    return typing.cast(F, types.ExternalFunction(function.__name__, signature_of(function)))


def _declare(function: Callable[..., Any]) -> None:
    signature = signature_of(function)

    def typer(*arguments: Any) -> Any:
        return signature

    typer.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
    type_callable(function)(lambda context: typer)


def instruction(emit: Callable[..., Any]) -> Callable[[F], F]:
    """Declare a function whose body is the LLVM code that `emit(builder, *arguments)` writes."""

    def declare(function: F) -> F:
        signature = signature_of(function)
        _declare(function)

        @lower_builtin(function, *signature.args)
        def lower(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            value = emit(builder, *arguments)
            return context.get_dummy_value() if signature.return_type is types.none else value

        return function

    return declare


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    prototype = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, prototype, name), arguments)


def offset(builder: Any, base: Any, distance: Any, item: Any = BYTE) -> Any:
    """A pointer to an `item` that lies `distance` bytes after `base`."""
    distance = I64(distance) if isinstance(distance, int) else distance
    return builder.bitcast(builder.gep(builder.bitcast(base, ADDRESS), [distance]), item.as_pointer())


def member(context: Any, builder: Any, struct: type, base: Any, name: str) -> Any:
    """A pointer to a struct's field."""
    annotation = members(struct)[name]
    item = BYTE if inlined(annotation) else context.get_data_type(type_of(annotation))
    return offset(builder, base, getattr(c_type(struct), name).offset, item)


def symbol(builder: Any, name: str, item: Any = I64) -> Any:
    """A pointer to a variable that the loader supplies."""
    return builder.module.globals.get(name) or ir.GlobalVariable(builder.module, item, name)


@infer_getattr
class _Members(AttributeTemplate):
    key = Pointer

    def generic_resolve(self, pointer: Pointer, name: str) -> Any:
        annotation = members(pointer.annotation).get(name) if pointer.is_struct else None
        return annotation and type_of(annotation)


@lower_getattr_generic(Pointer)
def _get(context: Any, builder: Any, pointer: Pointer, base: Any, name: str) -> Any:
    place = member(context, builder, pointer.annotation, base, name)
    return place if inlined(members(pointer.annotation)[name]) else builder.load(place)


@lower_setattr_generic(Pointer)
def _set(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    struct = signature.args[0].annotation
    value = context.cast(builder, arguments[1], signature.args[1], type_of(members(struct)[name]))
    builder.store(value, member(context, builder, struct, arguments[0], name))


def _element(context: Any, builder: Any, pointer: Pointer, base: Any, index: Any) -> Any:
    if pointer.is_struct:
        return offset(builder, base, builder.mul(index, I64(size_of(pointer.annotation))))
    return builder.gep(builder.bitcast(base, context.get_data_type(pointer.item).as_pointer()), [index])


@intrinsic
def _load(typer: Any, pointer: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _element(context, builder, pointer, *arguments)
        return place if pointer.is_struct else builder.load(place)

    return pointer.item(pointer, types.int64), emit


@intrinsic
def _store(typer: Any, pointer: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        place = _element(context, builder, pointer, *arguments[:2])
        if pointer.is_struct:
            cgutils.raw_memmove(builder, place, arguments[2], I64(size_of(pointer.annotation)), 1)
        else:
            builder.store(arguments[2], place)
        return context.get_dummy_value()

    return types.none(pointer, types.int64, pointer.item), emit


@overload(operator.getitem, jit_options={"_nrt": False})
def _getitem(pointer, index):  # type: ignore[no-untyped-def]
    return (lambda pointer, index: _load(pointer, index)) if isinstance(pointer, Pointer) else None


@overload(operator.setitem, jit_options={"_nrt": False})
def _setitem(pointer, index, value):  # type: ignore[no-untyped-def]
    if isinstance(pointer, Pointer):
        return lambda pointer, index, value: _store(pointer, index, value)
    return None


def address(pointer: Struct | Ptr[Any]) -> int:
    raise NotImplementedError("only in compiled code")


@type_callable(address)
def _type_address(context: Any) -> Any:
    return lambda pointer: types.int64(pointer) if isinstance(pointer, Pointer) else None


@lower_builtin(address, Pointer)
def _lower_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.ptrtoint(arguments[0], I64)


def pointer_to(target: type[P]) -> Callable[[int], P]:
    """A function that turns an address into a pointer of the given type."""

    def convert(at: int) -> P:
        raise NotImplementedError("only in compiled code")

    def emit(builder: Any, at: Any) -> Any:
        # LLVM may take either term of a sum for the pointer. If that later proves to be 0, it would
        # delete the code that uses it.
        set.add(builder.function.attributes, "null_pointer_is_valid")  # llvmlite's own add does not know it
        return builder.inttoptr(at, ADDRESS)

    convert.__annotations__["return"] = target
    return instruction(emit)(convert)
