"""aurora.Fifo in compiled code: the part of deque that a queue needs."""

import operator
from typing import Any

from numba.core import cgutils, types
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing import signature
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from aurora.kernel import native, shapes
from aurora.kernel.compiler import words
from aurora.kernel.compiler.api import Plan
from aurora.kernel.compiler.handles import Cursor, Emit, Queue, Queues
from aurora.kernel.core.language import ADDRESS, I64, call, member, offset
from aurora.kernel.layout import RING_SIZE, Ring


def _get(context: Any, builder: Any, ring: Any, name: str) -> Any:
    return builder.load(member(context, builder, Ring, ring, name))


def _set(context: Any, builder: Any, ring: Any, name: str, value: Any) -> None:
    builder.store(value, member(context, builder, Ring, ring, name))


def _item_size(queue: Queue) -> Any:
    return I64(8 * len(shapes.leaves(queue.shape)))


def _length(context: Any, builder: Any, type_: Queue | Queues, value: Any) -> Any:
    return I64(type_.count) if isinstance(type_, Queues) else _get(context, builder, value, "length")


def _wrap(context: Any, builder: Any, ring: Any, distance: Any) -> Any:
    """The slot that lies `distance` after the head."""
    mask = builder.sub(_get(context, builder, ring, "capacity"), I64(1))
    return builder.and_(builder.add(_get(context, builder, ring, "head"), distance), mask)


def _item(context: Any, builder: Any, type_: Queue | Queues, value: Any, index: Any, message: str) -> Any:
    length = _length(context, builder, type_, value)
    index = builder.select(builder.icmp_signed("<", index, I64(0)), builder.add(index, length), index)
    words.fail_if(context, builder, builder.icmp_unsigned(">=", index, length), IndexError, message)
    if isinstance(type_, Queues):
        return offset(builder, value, builder.mul(index, I64(RING_SIZE)))
    data = builder.inttoptr(_get(context, builder, value, "data"), ADDRESS)
    at = offset(builder, data, builder.mul(_wrap(context, builder, value, index), _item_size(type_)))
    return words.load(context, builder, at, type_.item)


def _append(queue: Queue, item: Any) -> tuple[Any, Emit]:
    def emit(context: Any, builder: Any, ring: Any, value: Any) -> None:
        data = words.to_words(context, builder, value, item, queue.shape, "the FIFO's item")
        at = call(builder, native.PREFIX + "ring_push", I64, builder.ptrtoint(ring, I64), _item_size(queue))
        words.store(builder, builder.inttoptr(at, ADDRESS), data)

    return types.none, emit


def _popper(index: int) -> Plan:
    def plan(queue: Queue) -> tuple[Any, Emit]:
        def emit(context: Any, builder: Any, ring: Any) -> Any:
            item = _item(context, builder, queue, ring, I64(index), "pop from an empty deque")
            if index == 0:
                _set(context, builder, ring, "head", _wrap(context, builder, ring, I64(1)))
            _set(
                context, builder, ring, "length", builder.sub(_get(context, builder, ring, "length"), I64(1))
            )
            return item

        return queue.item, emit

    return plan


def _clear(queue: Queue) -> tuple[Any, Emit]:
    return types.none, lambda context, builder, ring: _set(context, builder, ring, "length", I64(0))


METHODS: dict[str, tuple[Any, Plan]] = {
    "append": (lambda self, item: None, _append),
    "popleft": (lambda self: None, _popper(0)),
    "pop": (lambda self: None, _popper(-1)),
    "clear": (lambda self: None, _clear),
}


def _declare(function: Any, result: Any, *rest: Any) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            fits = len(args) == 1 + len(rest) and all(isinstance(each, types.Integer) for each in args[1:])
            if fits and isinstance(args[0], Queue | Queues):
                return signature(result or args[0].item, args[0], *rest)
            return None

    infer_global(function)(Template)


_declare(len, types.int64)
_declare(bool, types.boolean)
_declare(operator.truth, types.boolean)
_declare(operator.not_, types.boolean)
_declare(operator.getitem, None, types.int64)


def _lower_len(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return _length(context, builder, sig.args[0], args[0])


def _lower_bool(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return cgutils.is_not_null(builder, _lower_len(context, builder, sig, args))


def _lower_getitem(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    return _item(context, builder, sig.args[0], args[0], args[1], "index out of range")


def _lower_getiter(context: Any, builder: Any, sig: Any, args: Any) -> Any:
    cursor = context.make_helper(builder, sig.return_type)
    cursor.container, cursor.index = args[0], cgutils.alloca_once_value(builder, I64(0))
    cursor.length = _lower_len(context, builder, sig, args)
    if isinstance(sig.args[0], Queue):
        cursor.head = _get(context, builder, args[0], "head")
    return cursor._getvalue()


for _container in (Queue, Queues):
    lower_builtin(len, _container)(_lower_len)
    lower_builtin(bool, _container)(_lower_bool)
    lower_builtin(operator.truth, _container)(_lower_bool)
    lower_builtin(operator.not_, _container)(
        lambda c, builder, *rest: builder.not_(_lower_bool(c, builder, *rest))
    )
    lower_builtin(operator.getitem, _container, types.Integer)(_lower_getitem)
    lower_builtin("getiter", _container)(_lower_getiter)


@lower_builtin("iternext", Cursor)
@iternext_impl(RefType.UNTRACKED)
def _lower_iternext(context: Any, builder: Any, sig: Any, args: Any, result: Any) -> None:
    type_, cursor = sig.args[0].container, context.make_helper(builder, sig.args[0], args[0])
    if isinstance(type_, Queue):
        for name in ("head", "length"):
            changed = builder.icmp_signed(
                "!=", _get(context, builder, cursor.container, name), getattr(cursor, name)
            )
            words.fail_if(context, builder, changed, RuntimeError, "deque mutated during iteration")
    index = builder.load(cursor.index)
    is_valid = builder.icmp_signed("<", index, cursor.length)
    result.set_valid(is_valid)
    with builder.if_then(is_valid):
        result.yield_(_item(context, builder, type_, cursor.container, index, "index out of range"))
        builder.store(builder.add(index, I64(1)), cursor.index)
