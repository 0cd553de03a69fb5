"""Values as bytes that any machine can read: MessagePack, extended for the types that it would blur."""

from collections.abc import Callable, Iterator
from typing import Any, Self

import msgpack
import numpy as np

_TUPLE, _SET, _FROZENSET, _WIDE_INT, _COMPLEX, _BYTEARRAY, _ARRAY, _SCALAR = range(8)
_NUMBERS = frozenset({type(None), bool, int, float})
_PLAIN = _NUMBERS | {str, bytes}
_SURROGATES = "surrogatepass"
_SMALL = 1 << 16


def _new_packer() -> Callable[[Any], bytes]:
    """Making one costs more than packing a message. It runs no Python code, so threads can share it."""
    pack: Callable[[Any], bytes] = msgpack.Packer(strict_types=True, unicode_errors=_SURROGATES).pack
    return pack


_pack = _new_packer()
_array_header: Callable[[int], bytes] = msgpack.Packer().pack_array_header


def _encode(value: Any, is_wide: bool) -> bytes:
    global _pack
    data = _pack(_lower(value, is_wide))
    if len(data) > _SMALL:
        # It would keep its grown buffer for good.
        _pack = _new_packer()
    return data


def _lower(value: Any, is_wide: bool) -> Any:
    """The value in MessagePack's own types. Integers are looked at only once one has proved too wide."""
    cls = type(value)
    if cls is int and not -(2**63) <= value < 2**64:
        return msgpack.ExtType(_WIDE_INT, value.to_bytes(value.bit_length() // 8 + 1, "big", signed=True))
    if cls in _PLAIN:
        return value
    if cls is list:
        is_plain = not is_wide and _PLAIN.issuperset(map(type, value))
        return value if is_plain else [_lower(item, is_wide) for item in value]
    if cls is dict:
        return {_lower(key, is_wide): _lower(item, is_wide) for key, item in value.items()}
    if cls is tuple:
        code, data = _TUPLE, _encode(list(value), is_wide)
    elif cls is set or cls is frozenset:
        # Sorted, so that equal sets give equal bytes.
        items = sorted(_encode(item, is_wide) for item in value)
        code, data = _SET if cls is set else _FROZENSET, _array_header(len(items)) + b"".join(items)
    elif cls is complex:
        code, data = _COMPLEX, _pack([value.real, value.imag])
    elif cls is bytearray:
        code, data = _BYTEARRAY, bytes(value)
    elif (cls is np.ndarray or isinstance(value, np.generic)) and not value.dtype.hasobject:
        array = np.asarray(value)
        parts = [np.lib.format.dtype_to_descr(array.dtype), list(array.shape), array.tobytes()]
        code, data = _ARRAY if cls is np.ndarray else _SCALAR, _encode(parts, is_wide)
    else:
        raise TypeError(
            f"a Serializer cannot give back a {cls.__name__} as it is. It takes None, numbers, str, bytes, "
            "NumPy values that hold no objects, and plain lists, tuples, sets and dicts of them"
        )
    return tuple.__new__(msgpack.ExtType, (code, data))


def _revive(code: int, data: bytes) -> Any:
    if code == _WIDE_INT:
        return int.from_bytes(data, "big", signed=True)
    if code == _BYTEARRAY:
        return bytearray(data)
    # unpackb keeps its parser on the C stack, which deeply nested tuples would overflow.
    unpacker = msgpack.Unpacker(
        max_buffer_size=len(data), strict_map_key=False, unicode_errors=_SURROGATES, ext_hook=_revive
    )
    unpacker.feed(data)
    values = unpacker.unpack()
    if code == _TUPLE:
        return tuple(values)
    if code in (_SET, _FROZENSET):
        return set(values) if code == _SET else frozenset(values)
    if code == _COMPLEX:
        return complex(*values)
    if code not in (_ARRAY, _SCALAR):
        raise ValueError(f"unknown extension {code}")
    description, shape, contents = values
    dtype = np.lib.format.descr_to_dtype(description)
    if dtype.hasobject:
        raise ValueError("an array of objects")
    array: np.ndarray = np.ndarray(shape, dtype, bytearray(contents))
    return array if code == _ARRAY else array[()]


class Serializer:
    """Collects values with <<, as they are at that moment."""

    __slots__ = ("_parts",)

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def __lshift__(self, value: Any) -> Self:
        try:
            self._parts.append(_pack(value) if type(value) in _NUMBERS else _encode(value, False))
        except OverflowError:
            self._parts.append(_encode(value, True))
        except RecursionError:
            raise ValueError("a Serializer cannot take a value that holds itself or nests so deep") from None
        return self

    def export(self) -> bytes:
        return _array_header(len(self._parts)) + b"".join(self._parts)


class Deserializer:
    """Gives back a Serializer's values in order, by read() or by iteration."""

    __slots__ = ("_values",)

    def __init__(self, data: bytes | bytearray | memoryview) -> None:
        whole = (data if type(data) is bytes else memoryview(data).tobytes()) or _array_header(0)
        try:
            values = msgpack.unpackb(
                whole, strict_map_key=False, unicode_errors=_SURROGATES, ext_hook=_revive
            )
            self._values: Iterator[Any] = list.__iter__(values)
        except (msgpack.UnpackException, ValueError, TypeError, IndexError) as error:
            raise ValueError("these bytes are cut short, or are not from a Serializer") from error

    def __iter__(self) -> Iterator[Any]:
        return self._values

    def read(self) -> Any:
        for value in self._values:
            return value
        raise EOFError("the Deserializer has no more values: every one that was written has been read")
