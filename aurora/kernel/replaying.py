"""SimPy LPs. A generator cannot be pickled, so the state of one is the log of its inputs."""

import bisect
import contextlib
import ctypes
import functools
import io
import math
import struct
from typing import Any

import msgspec
import numpy as np

from aurora.kernel import memory
from aurora.kernel.faults import Failed, Fault, diagnose
from aurora.kernel.layout import HEADER_SIZE
from aurora.kernel.plain import PlainPopulation
from aurora.kernel.shapes import Shape
from aurora.kernel.work import Diverged
from aurora.model.lp import LP
from aurora.model.processes import SimPyLP
from aurora.model.spec import Handler

# In the log, before each pickled payload: its time, the LP's mark by then, its handler and its size.
_INPUT = struct.Struct("<dqII")
_ADVICE = (
    "so it cannot be restored. It must depend only on its fields, its inputs and self.rng or generators of "
    "its own: not on the modules random or numpy.random, on globals or class attributes that change, on the "
    "clock, or on the order of a set"
)


class Place(msgspec.Struct, array_like=True):
    """How far an LP has got. This is a stored format."""

    logged: int
    reached: float
    alarms: list[float]
    mark: int


class _Astray(Exception):
    pass


class SimPyPopulation(PlainPopulation):
    objects: list[Any]

    def fill(self) -> None:
        super().fill()
        for lp in self.objects:
            lp._open(self.program.settings.start)

    def bind(self, entry: Any, handler: Handler, shape: Shape | None) -> None:
        super().bind(entry, handler, None if handler.function is SimPyLP._wake else shape)

    def _function_of(self, handler: Handler) -> Any:
        if handler.function is SimPyLP._wake:
            return handler.function
        hook = {"on_start": self._start, "on_finish": self._finish}.get(handler.name)
        return hook or functools.partial(self._receive, self.sort.spec.handlers.index(handler))

    def _start(self, lp: SimPyLP) -> None:
        lp._call(self.sort.spec.hooks["on_start"].function)
        lp._run_to(-math.inf)

    def _finish(self, lp: SimPyLP) -> None:
        lp._move_to(self._bridge.kernel.event.time)
        self.sort.spec.hooks["on_finish"].function(lp)

    def _receive(self, handler: int, lp: SimPyLP, *payload: Any) -> None:
        """The LP's own events of that instant go first."""
        time = self._bridge.kernel.event.time
        data = self.program.constants.dumps(*payload) if payload else b""
        lp._run_to(time)
        lp._inputs += _INPUT.pack(time, lp._mark(), handler, len(data)) + data
        self._deliver(lp, time, handler, payload)

    def _deliver(self, lp: SimPyLP, time: float, handler: int, payload: tuple[Any, ...]) -> None:
        lp._move_to(time)
        lp._call(self.sort.spec.handlers[handler].function, *payload)
        lp._run_to(time)

    def keep(self, index: int) -> tuple[Place, int]:
        lp = self.objects[index]
        return Place(len(lp._inputs), lp._reached, lp._alarms.copy(), lp._mark()), 200

    def revert(self, index: int, kept: Place) -> None:
        try:
            self._rebuild(index, self.objects[index]._inputs[: kept.logged], kept)
        except Failed as failure:
            raise Diverged(str(failure.fault.error())) from failure

    def save(self, indexes: np.ndarray) -> list[bytes]:
        states = [(self.objects[index]._inputs, self.keep(index)[0]) for index in indexes.tolist()]
        return [self.rows[indexes, :HEADER_SIZE].tobytes(), msgspec.msgpack.encode(states)]

    def load(self, indexes: np.ndarray, saved: list[bytes]) -> None:
        self.rows[indexes, :HEADER_SIZE] = np.frombuffer(saved[0], np.uint8).reshape(-1, HEADER_SIZE)
        states = msgspec.msgpack.decode(saved[1], type=list[tuple[bytearray, Place]])
        for index, (inputs, place) in zip(indexes.tolist(), states, strict=True):
            self._rebuild(index, inputs, place)

    def _renew(self, index: int) -> SimPyLP:
        """Another object, since the old one's processes may still act as they are collected."""
        number, groups = int(self.ids[index]), self.sort.groups
        self.objects[index]._is_muted = True
        made: list[LP] = self._bridge.make(self.sort.spec.cls, [number])
        group = groups[bisect.bisect_right(groups, number, key=lambda group: group.ids.start) - 1]
        self._fill(group, made, np.array([number - group.ids.start]))
        lp = self.objects[index] = made[0]
        assert isinstance(lp, SimPyLP)
        self._addresses[index] = id(lp)
        lp._open(self.program.settings.start)
        return lp

    def _rebuild(self, index: int, inputs: bytearray, place: Place) -> None:
        lp, kernel, header = self._renew(index), self._bridge.kernel, memory.headers(self.rows)[index]
        stream, lp._is_muted = (header["rng_low"], header["rng_high"]), True
        try:
            with (
                self._muted(kernel, index, HEADER_SIZE),
                contextlib.redirect_stdout(_Void()),
                contextlib.redirect_stderr(_Void()),
            ):
                self.seed(ctypes.addressof(kernel), self.ids[index : index + 1])
                self._replay(lp, inputs, place)
                if (header["rng_low"], header["rng_high"]) != stream:
                    raise _Astray
        except (Exception, SystemExit) as error:
            fault = Fault("") if isinstance(error, _Astray) else diagnose(error)
            cause = f" ({fault.reason})" * bool(fault.reason)
            fault.reason, fault.is_from_travel = f"its replay diverged by then{cause}, {_ADVICE}", True
            fault.lp, fault.lp_class, fault.time = lp.id, self.sort.spec.name, lp.now
            raise Failed(fault) from error
        lp._inputs, lp._alarms, lp._is_muted = inputs, place.alarms.copy(), False

    def _replay(self, lp: SimPyLP, inputs: bytearray, place: Place) -> None:
        self._start(lp)
        at, loads = 0, self.program.constants.loads
        while at < len(inputs):
            time, mark, handler, size = _INPUT.unpack_from(inputs, at)
            at += _INPUT.size + size
            lp._run_to(time)
            if lp._mark() != mark:
                raise _Astray
            self._deliver(lp, time, handler, (loads(bytes(inputs[at - size : at])),) if size else ())
        lp._run_to(place.reached)
        if lp._mark() != place.mark:
            raise _Astray

    def close(self) -> None:
        for lp in self.objects:
            lp._is_muted = True
        super().close()


class _Void(io.TextIOBase):
    def write(self, text: str) -> int:
        return len(text)
