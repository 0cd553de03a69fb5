"""C structs declared as annotated classes, so that Python, Numba and mypy read one definition.

In compiled code a value of a Struct class is a pointer, and `p[i]` points at the i-th of an array.
"""

import ctypes
import functools
import typing
from typing import Annotated, Any, Generic, Self, TypeVar

T = TypeVar("T")

I16 = Annotated[int, "i16"]
I32 = Annotated[int, "i32"]
# Marks a struct that lies inside another one, where otherwise the field is a pointer to it.
INLINE = "inline"


class Ptr(Generic[T]):
    """A pointer to numbers."""

    if typing.TYPE_CHECKING:

        def __getitem__(self, index: int) -> T: ...
        def __setitem__(self, index: int, value: T) -> None: ...


class Struct:
    if typing.TYPE_CHECKING:

        def __getitem__(self, index: int) -> Self: ...
        def __setitem__(self, index: int, value: Self) -> None: ...


def inlined(annotation: Any) -> type | None:
    return typing.get_args(annotation)[0] if INLINE in getattr(annotation, "__metadata__", ()) else None


@functools.cache
def members(struct: type) -> dict[str, Any]:
    return typing.get_type_hints(struct, include_extras=True)


@functools.cache
def c_type(struct: type) -> Any:
    """The struct as ctypes sees it, with every pointer as a plain address."""
    fields = []
    for name, annotation in members(struct).items():
        inner = inlined(annotation)
        scalar = {float: ctypes.c_double, I32: ctypes.c_int32}.get(annotation, ctypes.c_int64)
        fields.append((name, c_type(inner) if inner else scalar))
    return type(struct.__name__, (ctypes.Structure,), {"_fields_": fields})


def size_of(struct: type) -> int:
    return ctypes.sizeof(c_type(struct))
