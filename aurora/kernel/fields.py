"""How a compiled LP's fields lie in its row."""

import math
import typing
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np

from aurora.kernel import shapes
from aurora.kernel.layout import HEADER_SIZE, RING_SIZE
from aurora.kernel.shapes import Shape, Shapes
from aurora.model.errors import ModelError
from aurora.model.lp import Fifo
from aurora.model.model import Group
from aurora.model.values import Constants, Each, is_shared

PLAIN_INSTEAD = "or remove @aurora.compiled"


@dataclass(frozen=True)
class Value:
    shape: Shape

    @property
    def size(self) -> int:
        return 8 * len(shapes.leaves(self.shape))


@dataclass(frozen=True)
class Array:
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return -(-math.prod(self.shape) * np.dtype(self.dtype).itemsize // 8) * 8


@dataclass(frozen=True)
class Shared:
    """The row holds the array's number among the model's constants."""

    dtype: str
    ndim: int
    size = 8


@dataclass(frozen=True)
class Fifos:
    item: Shape
    # None for a single FIFO.
    count: int | None

    @property
    def size(self) -> int:
        return RING_SIZE * (1 if self.count is None else self.count)

    @property
    def item_size(self) -> int:
        return Value(self.item).size


Field = Value | Array | Shared | Fifos


@dataclass(frozen=True)
class Row:
    fields: tuple[tuple[str, Field], ...]

    @property
    def size(self) -> int:
        return HEADER_SIZE + sum(field.size for _, field in self.fields)

    def placed(self) -> Iterator[tuple[str, Field, int]]:
        offset = HEADER_SIZE
        for name, field in self.fields:
            yield name, field, offset
            offset += field.size

    def rings(self) -> Iterator[tuple[int, int]]:
        """The offset and item size of every FIFO."""
        for _, field, offset in self.placed():
            if isinstance(field, Fifos):
                for at in range(offset, offset + field.size, RING_SIZE):
                    yield at, field.item_size


def row_of(group: Group, constants: Constants, known: Shapes) -> Row:
    """Lay out a group's fields from their annotations and first values, or say why they cannot compile."""
    fields = []
    for name, annotation in group.spec.fields.items():
        try:
            if name not in group.values:
                raise TypeError("has no first value; give one in the class or in model.add()")
            found = {_field(annotation, value, known) for value in _samples(group.values[name], constants)}
            if len(found) > 1:
                raise TypeError("differs in shape or type between the LPs of one model.add(); add them apart")
        except TypeError as error:
            raise ModelError(f"{group.spec.name}.{name} {error}", lp_class=group.spec.name) from None
        fields.append((name, found.pop()))
    return Row(tuple(fields))


def _samples(value: Any, constants: Constants) -> list[Any]:
    if not isinstance(value, Each):
        return [constants.thaw(value)]
    if isinstance(value.values, np.ndarray):
        return [value.values.max() if value.values.ndim == 1 else value.values[0].copy()]
    return [constants.thaw(one) for one in value.values]


def _field(annotation: Any, value: Any, known: Shapes) -> Field:
    if isinstance(value, np.ndarray):
        if known.of_annotation(annotation) is not None:
            raise TypeError("is given an array; for one value per LP, wrap it in aurora.each()")
        check_dtype(value.dtype)
        if is_shared(value):
            return Shared(value.dtype.str, value.ndim)
        return Array(value.dtype.str, value.shape)

    several = isinstance(value, list | tuple) and len(value) > 0 and all(isinstance(v, Fifo) for v in value)
    if several or isinstance(value, Fifo):
        fifo = next(iter(typing.get_args(annotation)), None) if several else annotation
        item = known.of_annotation(typing.get_args(fifo)[0]) if typing.get_origin(fifo) is Fifo else None
        if item is None:
            example = "list[aurora.Fifo[float]]" if several else "aurora.Fifo[float]"
            raise TypeError(f"must be annotated with items that are numbers or tuples of them: {example}")
        if several and len({id(fifo) for fifo in value}) < len(value):
            raise TypeError("holds the same FIFO twice; write [aurora.Fifo() for _ in range(n)]")
        for fifo in value if several else [value]:
            for one in fifo:
                _check_fit(one, item, known)
        return Fifos(item, len(value) if several else None)

    if isinstance(value, IntEnum):
        return Value(shapes.INT)
    if value is None:
        raise TypeError(
            "starts as None, but a compiled field keeps one type; mark an absent value by a flag or -1"
        )
    shape = known.of_annotation(annotation) or known.of_value(value)
    if shape is None:
        raise TypeError(
            f"is a {type(value).__name__}, which cannot compile; use numbers, IntEnums, tuples of numbers, "
            f"NumPy arrays or aurora.Fifo, {PLAIN_INSTEAD}"
        )
    _check_fit(value, shape, known)
    return Value(shape)


def check_dtype(dtype: np.dtype[Any]) -> None:
    # Numba and NumPy disagree about arithmetic on the other types.
    if not dtype.isnative or not (
        dtype.kind in "bi" or dtype.name in ("uint8", "uint16", "uint32", "float64")
    ):
        raise TypeError(f"has dtype {dtype}; use bool, float64 or an integer type that fits in int64")


def _check_fit(value: Any, wanted: Shape, known: Shapes) -> None:
    shape = known.of_value(value)
    if shape is None or not shapes.fits(shape, wanted):
        why = (
            "does not fit in 64 bits"
            if type(value) is int and shape is None
            else f"is a {type(value).__name__}"
        )
        raise TypeError(f"holds {shapes.describe(wanted)}, so it cannot start as {value!r:.60}, which {why}")
