"""Plain LPs: Python objects, whose handlers the core calls."""

import io
import itertools
import pickle
import typing
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aurora.kernel import memory, native, shapes
from aurora.kernel.bridge import Bridge
from aurora.kernel.faults import BrokenRule, Failed, Fault
from aurora.kernel.layout import (
    HEADER_SIZE,
    MAKE_ANY,
    MAKE_BOOL,
    MAKE_FLOAT,
    MAKE_INT,
    MAKE_NONE,
    MAKE_TUPLE,
)
from aurora.kernel.population import Population
from aurora.kernel.program import Program, Sort
from aurora.kernel.shapes import Shape
from aurora.model.lp import LP, Rng
from aurora.model.model import Group
from aurora.model.spec import Handler, Spec
from aurora.model.values import Each, Pickled, StatePickler, Unpickler, set_state, state_of

_IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
_STEPS = {shapes.NONE: MAKE_NONE, shapes.BOOL: MAKE_BOOL, shapes.INT: MAKE_INT, shapes.FLOAT: MAKE_FLOAT}


def handler_for(spec: Spec, payload: Any, sender: int) -> Handler:
    handler = spec.handler_for(payload)
    if handler is None:
        kind = "None" if payload is None else type(payload).__name__
        raise BrokenRule(f"it has no handler for the payload of type {kind} that LP {sender} sent")
    return handler


class PlainPopulation(Population):
    has_objects = True

    def __init__(self, program: Program, sort: Sort, ids: np.ndarray, bridge: Bridge) -> None:
        super().__init__(program, sort, ids, HEADER_SIZE + 8)
        self._bridge = bridge
        self.objects = bridge.make(sort.spec.cls, ids.tolist())
        self._addresses = self.rows.view(np.int64)[:, -1]
        self._addresses[:] = np.fromiter(map(id, self.objects), np.int64, len(ids))
        # What the core's entries point at.
        self._kept: list[Any] = []
        self._pickler = _StatePickler(program.constants)

    def fill(self) -> None:
        for group, rows, positions in self.spans():
            self._fill(group, self.objects[rows], positions)

    def _fill(self, group: Group, objects: list[LP], positions: np.ndarray) -> None:
        thaw = self.program.constants.thaw
        for name, value in group.values.items():
            values: Any
            if not isinstance(value, Each):
                values = itertools.repeat(value)
                values = map(thaw, values) if isinstance(value, Pickled) else values
            elif isinstance(value.values, list):
                values = (thaw(value.values[position]) for position in positions.tolist())
            else:
                chosen = value.values[positions]
                values = chosen.tolist() if chosen.ndim == 1 else map(np.copy, chosen)
            for lp, one in zip(objects, values, strict=False):
                setattr(lp, name, one)

    def _function_of(self, handler: Handler) -> Callable[..., Any]:
        return handler.function

    def bind(self, entry: Any, handler: Handler, shape: Shape | None) -> None:
        self._point(entry, self._function_of(handler), [] if shape is None else list(self._steps(shape)))

    def bind_pickled(self, entry: Any) -> None:
        spec, kernel = self.sort.spec, self._bridge.kernel
        by_class: dict[type, Callable[..., Any]] = {}
        # A tuple's handler may also depend on its items.
        is_picky = any(
            typing.get_origin(each) is tuple for handler in spec.handlers for each in handler.accepts
        )

        def route(lp: LP, payload: Any) -> None:
            if (function := by_class.get(type(payload))) is None:
                function = self._function_of(handler_for(spec, payload, kernel.event.sender))
                if not (is_picky and type(payload) is tuple):
                    by_class[type(payload)] = function
            function(lp, payload)

        self._point(entry, route, [MAKE_ANY])

    def _point(self, entry: Any, function: Callable[..., Any], steps: list[int]) -> None:
        array = np.array(steps, np.int64) if steps else None
        self._kept += [function, array]
        entry.function = native.core().addresses["plain_handler"]
        entry.callable, entry.steps = id(function), memory.address(array)

    def _steps(self, shape: Shape) -> Iterator[int]:
        if isinstance(shape, str):
            yield _STEPS[shape]
        else:
            yield from (MAKE_TUPLE, len(shape.items), id(self.program.shapes.classes[shape.name]))
            for item in shape.items:
                yield from self._steps(item)

    def save(self, indexes: np.ndarray) -> list[bytes]:
        states = self._pickle([self.objects[index] for index in indexes.tolist()])
        return [self.rows[indexes, :HEADER_SIZE].tobytes(), states]

    def _pickle(self, objects: list[LP]) -> bytes:
        try:
            return self._dumps(list(map(state_of, objects)))
        except Exception as error:
            fault = self._blame(objects, error)
            fault.is_from_travel = True
            raise Failed(fault) from error

    def _dumps(self, state: Any) -> bytes:
        # Making a pickler costs more than a small state does. One that fails is not used again.
        try:
            return self._pickler.dumps(state)
        except Exception:
            self._pickler = _StatePickler(self.program.constants)
            raise

    def _loads(self, data: bytes) -> Any:
        unpickler = _StateUnpickler(io.BytesIO(data), self.program.constants)
        unpickler.owner = self._owner
        return unpickler.load()

    def keep(self, index: int) -> tuple[Any, int]:
        lp = self.objects[index]
        state = vars(lp)
        if state_of(lp) is state and _IMMUTABLE.issuperset(map(type, state.values())):
            return state.copy(), 100 + 50 * len(state)
        data = self._pickle([lp])
        return data, 100 + len(data)

    def revert(self, index: int, kept: Any) -> None:
        lp = self.objects[index]
        vars(lp).clear()
        if isinstance(kept, dict):
            vars(lp).update(kept)
        else:
            set_state(lp, self._loads(kept)[0])

    def inspect(self, index: int) -> dict[str, Any]:
        return self.program.constants.copies(vars(self.objects[index]))

    def _blame(self, objects: list[LP], error: Exception) -> Fault:
        """Find the attribute that could not be pickled."""
        name, now = self.sort.spec.name, self._bridge.kernel.event.time
        for lp in objects:
            for attribute, value in vars(lp).items():
                try:
                    self._dumps(value)
                except Exception as cause:
                    reason = f"its attribute {attribute} cannot be checkpointed: {cause}"
                    return Fault(reason, lp.id, name, now)
        return Fault(f"the state of {name} cannot be checkpointed: {error}", lp_class=name)

    def load(self, indexes: np.ndarray, saved: list[bytes]) -> None:
        headers, states = saved
        self.rows[indexes, :HEADER_SIZE] = np.frombuffer(headers, np.uint8).reshape(-1, HEADER_SIZE)
        for index, state in zip(indexes.tolist(), self._loads(states), strict=True):
            set_state(self.objects[index], state)

    def _owner(self, lp: int | None) -> LP | Rng:
        if lp is None:
            return self._bridge.rng
        index = int(self.ids.searchsorted(np.int32(lp)))
        if index == len(self.ids) or self.ids[index] != lp:
            raise pickle.UnpicklingError(f"an LP's state holds LP {lp} itself; keep its id instead")
        return self.objects[index]

    def close(self) -> None:
        self.objects = []


def owner(lp: int | None) -> Any:
    """Stands in a pickle for an LP, or for the generator, when an LP's state refers back to it."""
    raise pickle.UnpicklingError("this pickle needs its lease")


class _StatePickler(StatePickler):
    def reducer_override(self, value: object) -> Any:
        if isinstance(value, LP | Rng):
            return owner, (value.id if isinstance(value, LP) else None,)
        return NotImplemented if value is owner else super().reducer_override(value)


class _StateUnpickler(Unpickler):
    owner: Callable[[int | None], Any]

    def find_class(self, module: str, name: str) -> Any:
        return (
            self.owner if (module, name) == (__name__, owner.__name__) else super().find_class(module, name)
        )
