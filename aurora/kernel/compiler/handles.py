"""The Numba types of `self`, its generator and its FIFOs: raw pointers, with no reference counts."""

import itertools
import operator
from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.core.typing.templates import AbstractTemplate
from numba.extending import models, register_model, type_callable

from aurora.kernel.fields import Row
from aurora.kernel.shapes import Shape, Shapes

_numbers = itertools.count()


class Self(types.Type):
    """The kernel and the LP's row."""

    def __init__(self, cls: type, row: Row, known: Shapes) -> None:
        self.cls = cls
        self.fields = {name: (field, offset) for name, field, offset in row.placed()}
        self.known = known
        super().__init__(f"{cls.__name__}#{next(_numbers)}")


@register_model(Self)
class _SelfModel(models.StructModel):
    def __init__(self, manager: Any, type_: Self) -> None:
        super().__init__(manager, type_, [("kernel", types.voidptr), ("row", types.voidptr)])


class Generator(types.Type):
    """The kernel."""


GENERATOR = Generator("rng")


class Neighbors(types.Array):
    """A view of the links. Plain LPs have a tuple here, so it is true when it is not empty."""

    def __init__(self, layout: str = "C") -> None:
        super().__init__(types.int32, 1, layout, readonly=True, name=f"neighbors({layout})")

    def copy(self, **changes: Any) -> Any:
        array = super().copy(**changes)
        is_slice = (array.dtype, array.ndim, array.mutable) == (types.int32, 1, False)
        return Neighbors(array.layout) if is_slice else array


register_model(Neighbors)(models.ArrayModel)
type_callable(operator.not_)(lambda _: lambda value: types.boolean if isinstance(value, Neighbors) else None)


class Queue(types.IterableType):
    """A ring."""

    def __init__(self, item: Any, shape: Shape) -> None:
        self.item, self.shape = item, shape
        super().__init__(f"Fifo[{item}]")

    @property
    def key(self) -> Any:
        return self.item

    @property
    def iterator_type(self) -> "Cursor":
        return Cursor(self, self.item)


class Queues(types.IterableType):
    """The first of several rings."""

    def __init__(self, item: Queue, count: int) -> None:
        self.item, self.count = item, count
        super().__init__(f"{count} x {item}")

    @property
    def key(self) -> Any:
        return self.item, self.count

    @property
    def iterator_type(self) -> "Cursor":
        return Cursor(self, self.item)


class Cursor(types.SimpleIteratorType):
    def __init__(self, container: Queue | Queues, item: Any) -> None:
        self.container = container
        super().__init__(f"iter({container})", item)

    @property
    def key(self) -> Any:
        return self.container


@register_model(Cursor)
class _CursorModel(models.StructModel):
    def __init__(self, manager: Any, type_: Cursor) -> None:
        index = types.EphemeralPointer(types.int64)
        members = [
            ("container", type_.container),
            ("index", index),
            ("head", types.int64),
            ("length", types.int64),
        ]
        super().__init__(manager, type_, members)


for _pointer in (Generator, Queue, Queues):
    register_model(_pointer)(models.OpaqueModel)

# Given the types of the receiver and the arguments: the signature, and a function that writes the call.
Emit = Callable[..., Any]
Resolve = Callable[[Any, tuple[Any, ...], dict[str, Any]], tuple[Any, Emit]]


class Method(types.BoundFunction):
    """A method that the lowering writes out itself."""

    def __init__(self, owner: Any, name: str, resolve: Resolve) -> None:
        self.resolve = resolve
        self.emitters: dict[Any, Emit] = {}
        super().__init__(type("Method", (AbstractTemplate,), {"key": (name, next(_numbers))}), owner)

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        signature, emit = self.resolve(context, tuple(args), dict(kws))
        self.emitters[signature.args] = emit
        return signature


register_model(Method)(lambda manager, type_: manager[type_.this])
