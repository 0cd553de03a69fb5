"""Shapes: the types of the values that travel as plain words, with no pickling.

A shape is None, a number, or a tuple or NamedTuple of shapes. Its JSON names it in every process.
"""

import functools
import json
import struct
import typing
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from aurora.kernel.layout import MOST_DEPTH, MOST_WORDS
from aurora.model.spec import annotations_of

NONE, BOOL, INT, FLOAT = "None", "bool", "int", "float"
_NUMBERS = {bool: BOOL, int: INT, float: FLOAT, np.bool_: BOOL, np.int64: INT, np.float64: FLOAT}
_FORMATS = {BOOL: "?7x", INT: "q", FLOAT: "d"}


class Tuple(NamedTuple):
    # Empty for a plain tuple.
    name: str
    items: "tuple[Shape, ...]"


Shape: TypeAlias = str | Tuple


def to_text(shape: Shape) -> str:
    return json.dumps(shape)


def from_text(text: str) -> Shape:
    def convert(item: Any) -> Shape:
        return item if isinstance(item, str) else Tuple(item[0], tuple(map(convert, item[1])))

    return convert(json.loads(text))


def leaves(shape: Shape) -> list[str]:
    """The shape's numbers, one for each word."""
    if isinstance(shape, str):
        return [] if shape == NONE else [shape]
    return [leaf for item in shape.items for leaf in leaves(item)]


def describe(shape: Shape) -> str:
    if isinstance(shape, str):
        return shape
    return f"{shape.name.partition('#')[0] or 'tuple'}({', '.join(map(describe, shape.items))})"


def is_named_tuple(cls: object) -> bool:
    return isinstance(cls, type) and issubclass(cls, tuple) and hasattr(cls, "_fields")


def _numbers(value: Any) -> Iterator[Any]:
    if isinstance(value, tuple):
        for item in value:
            yield from _numbers(item)
    elif value is not None:
        yield value


@functools.cache
def _layout(shape: Shape) -> str:
    return "<" + "".join(_FORMATS[leaf] for leaf in leaves(shape))


def pack(shape: Shape, value: Any) -> bytes:
    return struct.pack(_layout(shape), *_numbers(value))


def fits(shape: Shape, wanted: Shape) -> bool:
    """Whether a value of one shape can be kept as another without loss."""
    if isinstance(shape, Tuple) and isinstance(wanted, Tuple):
        same = (shape.name, len(shape.items)) == (wanted.name, len(wanted.items))
        return same and all(map(fits, shape.items, wanted.items))
    return shape == wanted or (shape, wanted) in ((BOOL, INT), (BOOL, FLOAT), (INT, FLOAT))


class Shapes:
    """The shapes of one model's values. It names the model's NamedTuple classes."""

    def __init__(self, classes: Iterable[type]) -> None:
        self.classes: dict[str, Any] = {"": tuple}
        for cls in classes:
            taken = cls.__name__ in self.classes
            self.classes[f"{cls.__name__}#{len(self.classes)}" if taken else cls.__name__] = cls
        self.names = {cls: name for name, cls in self.classes.items()}

    def of_value(self, value: Any, depth: int = 0) -> Shape | None:
        if value is None:
            return NONE
        cls = type(value.item() if isinstance(value, np.integer | np.floating) else value)
        if cls in _NUMBERS:
            return _NUMBERS[cls] if cls is not int or -(2**63) <= value < 2**63 else None
        if cls not in self.names or depth == MOST_DEPTH or len(value) > MOST_WORDS:
            return None
        return tuple_of(self.names[cls], [self.of_value(item, depth + 1) for item in value])

    def of_annotation(self, annotation: Any, depth: int = 0) -> Shape | None:
        if annotation in (None, type(None)):
            return NONE
        if annotation in _NUMBERS:
            return _NUMBERS[annotation]
        if depth == MOST_DEPTH:
            return None
        if typing.get_origin(annotation) is tuple:
            return tuple_of("", [self.of_annotation(item, depth + 1) for item in typing.get_args(annotation)])
        if annotation is not tuple and annotation in self.names:
            hints = annotations_of(annotation, self.classes)
            items = [self.of_annotation(hints.get(name, Any), depth + 1) for name in annotation._fields]
            return tuple_of(self.names[annotation], items)
        return None

    def unpack(self, shape: Shape, data: bytes | None = None) -> Any:
        """The value in `data`; with no data, one that is all zeros."""
        numbers = iter(struct.unpack_from(_layout(shape), data or bytes(8 * len(leaves(shape)))))

        def make(part: Shape) -> Any:
            if isinstance(part, str):
                return None if part == NONE else next(numbers)
            return tuple.__new__(self.classes[part.name], map(make, part.items))

        return make(shape)


def tuple_of(name: str, items: list[Shape | None]) -> Shape | None:
    known = tuple(item for item in items if item is not None)
    shape = Tuple(name, known)
    return shape if len(known) == len(items) and len(leaves(shape)) <= MOST_WORDS else None
