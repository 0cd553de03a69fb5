"""The table that a NamedTuple class records into: its columns, and what each will hold."""

import functools
import json
import math
import numbers
import operator
import types
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any

import numpy as np

from aurora.kernel import shapes
from aurora.kernel.faults import BrokenRule
from aurora.model.spec import annotations_of

Convert = Callable[[Any], Any]

RESERVED_COLUMNS = ("time", "lp")
# Tables that Aurora makes itself.
TRACE, LEVELS = "trace", "levels"


def _integer(value: Any) -> int:
    number = int(value) if type(value) in (int, np.bool_) else int(operator.index(value))
    if not -(2**63) <= number < 2**63:
        raise OverflowError
    return number


def _real(value: Any) -> float:
    if type(value) is float and value == value:
        return value
    if not isinstance(value, numbers.Real | np.bool_) or (isinstance(value, int) and float(value) != value):
        raise TypeError
    return math.nan if value != value else float(value)


def _text(value: Any) -> str:
    """Encoding refuses what is not a string, and lone surrogates."""
    return str.encode(value).decode()


def _exactly(cls: Any, convert: Convert) -> Convert:
    def check(value: Any) -> Any:
        if not isinstance(value, cls):
            raise TypeError
        return convert(value)

    return check


_SCALARS: dict[Any, tuple[str, Convert]] = {
    **dict.fromkeys((int, np.int64), (shapes.INT, _integer)),
    **dict.fromkeys((float, np.float64), (shapes.FLOAT, _real)),
    **dict.fromkeys((bool, np.bool_), (shapes.BOOL, _exactly(bool | np.bool_, bool))),
    str: ("str", _text),
    bytes: ("bytes", _exactly(bytes, bytes)),
}


def _column(annotation: Any) -> tuple[str, Convert]:
    """The type's name, where ? follows an optional one and [] a list's item, and a converter to it."""
    origin, arguments = typing.get_origin(annotation), set(typing.get_args(annotation)) - {...}
    if annotation in _SCALARS:
        return _SCALARS[annotation]
    if isinstance(annotation, type) and issubclass(annotation, Enum):
        return "str", _exactly(annotation, lambda member: member.name)
    if origin is typing.Literal and len(classes := set(map(type, arguments))) == 1:
        return _column(classes.pop())
    if origin in (typing.Union, types.UnionType) and len(rest := arguments - {type(None)}) == 1:
        name, convert = _column(rest.pop())
        return name + "?", lambda value: None if value is None else convert(value)
    if origin in (list, tuple) and len(arguments) == 1:
        name, convert = _column(arguments.pop())
        return name + "[]", _exactly(list | tuple | np.ndarray, lambda items: [convert(i) for i in items])
    raise TypeError


@dataclass(frozen=True)
class Table:
    name: str
    columns: dict[str, str]
    converters: tuple[Convert, ...] = ()

    @functools.cached_property
    def text(self) -> str:
        return json.dumps([self.name, self.columns])

    @staticmethod
    def from_text(text: str) -> "Table":
        return Table(*json.loads(text))

    @functools.cached_property
    def is_numeric(self) -> bool:
        """Whether its rows are plain words, which the core stores itself."""
        return all(type_ in (shapes.BOOL, shapes.INT, shapes.FLOAT) for type_ in self.columns.values())

    def convert(self, row: tuple[Any, ...]) -> list[Any]:
        values: list[Any] = []
        try:
            values += map(operator.call, self.converters, row)
        except (TypeError, ValueError, OverflowError):
            column, value = list(self.columns)[len(values)], row[len(values)]
            raise BrokenRule(
                f"{self.name}.{column} is a column of {self.columns[column]}, and cannot hold {value!r:.60}"
            ) from None
        return values


def table_of(cls: type, nearby: Mapping[str, Any]) -> Table:
    if not shapes.is_named_tuple(cls):
        raise BrokenRule(f"record() takes a NamedTuple, not a {cls.__name__}")
    if cls.__name__ in (TRACE, LEVELS):
        raise BrokenRule(f"the table name {cls.__name__} is reserved; rename the class")
    hints = {name: hint for base in cls.__mro__[::-1] for name, hint in annotations_of(base, nearby).items()}
    columns, converters = {}, []
    for column in typing.cast(Any, cls)._fields:
        if column in RESERVED_COLUMNS:
            raise BrokenRule(f"{cls.__name__}.{column} takes a reserved name: every table has that column")
        try:
            columns[column], convert = _column(hints.get(column))
        except TypeError:
            raise BrokenRule(
                f"{cls.__name__}.{column} must be annotated as int, float, bool, str, bytes, an Enum, "
                "a list of one of them, or one of them | None"
            ) from None
        converters.append(convert)
    return Table(cls.__name__, columns, tuple(converters))
