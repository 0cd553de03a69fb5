"""An LP that is written as SimPy processes.

Each instant at which its environment has something due is one event, which the LP sends to itself. All that
it does is summed up in a trail, by which a replay is known to have taken the same course.
"""

import dataclasses
import math
import numbers
import zlib
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

from aurora.model.lp import LP

if TYPE_CHECKING:
    import simpy

_DEPTH_COMPARED = 4


class Wake(NamedTuple):
    pass


_WAKE = Wake()


class SimPyLP(LP):
    """An LP with a SimPy environment of its own. Start its processes in on_start.

    A handler may be a generator, which then runs as a process. A payload that no handler takes goes to
    the inbox, so a process gets the next one with `yield self.inbox.get()`.
    """

    __slots__ = ("_alarms", "_clock", "_inputs", "_is_muted", "_reached", "_sends", "_trail", "env", "inbox")

    env: "simpy.Environment"
    inbox: "simpy.Store"
    # The times of the events that it has sent to itself, the earliest last.
    _alarms: list[float]
    # The log from which it can be replayed.
    _inputs: bytearray
    _trail: int
    _sends: int

    def on_start(self) -> Any:
        pass

    def on_finish(self) -> None:
        pass

    @property
    def now(self) -> float:
        """The simulated time, which is also env.now."""
        return float(self.env.now)

    def send(self, to: int, delay: float, payload: Any = None, priority: int = 0) -> int:
        """Deliver a copy of `payload` to LP `to` at now + delay."""
        return self._send(LP.send, to, delay, payload, priority)

    def send_at(self, to: int, time: float, payload: Any = None, priority: int = 0) -> int:
        """Deliver a copy of `payload` to LP `to` at `time`."""
        return self._send(LP.send_at, to, time, payload, priority)

    def _send(self, send: Callable[..., int], to: int, when: float, payload: Any, priority: int) -> int:
        if not self._is_muted:
            send(self, to, when, payload, priority)
        self._trail = hash((self._trail, to, when, priority, _gist(payload)))
        self._sends += 1
        return self._sends

    def cancel(self, handle: int) -> NoReturn:
        raise TypeError("a SimPyLP cannot cancel a send; use env.timeout, and interrupt its process")

    def record(self, row: tuple[Any, ...]) -> None:
        if not self._is_muted:
            LP.record(self, row)
        self._trail = hash((self._trail, _gist(row)))

    def tally(self, name: str, x: float) -> None:
        if not self._is_muted:
            LP.tally(self, name, x)
        self._trail = hash((self._trail, float(x)))

    def level(self, name: str, value: float) -> None:
        if not self._is_muted:
            LP.level(self, name, value)
        self._trail = hash((self._trail, float(value)))

    def stop(self) -> None:
        if not self._is_muted:
            LP.stop(self)

    def _open(self, start: float) -> None:
        import simpy

        self.env = simpy.Environment(start)
        self.env.run = _refuse_to_run  # type: ignore[method-assign]
        self.inbox = simpy.Store(self.env)
        self._alarms, self._inputs, self._is_muted = [math.inf], bytearray(), False
        self._reached, self._clock, self._trail, self._sends = -math.inf, 0.0, 0, 0

    def _mark(self) -> int:
        return hash((self._trail, self._clock, self.env.peek()))

    def _call(self, handler: Callable[..., Any], *payload: Any) -> None:
        if isinstance(process := handler(self, *payload), Generator):
            self.env.process(process)

    def _post(self, payload: Any) -> None:
        self.inbox.put(payload)

    def _wake(self) -> None:
        self._run_to(self._alarms.pop())

    def _run_to(self, time: float) -> None:
        """Run all that is due by then, and ask to be woken for what comes next."""
        env = self.env
        try:
            while (due := env.peek()) <= time:
                env.step()
                self._clock += due
        except Exception as error:
            # SimPy raises a copy, which lacks the process's own line.
            original = error.__cause__
            raise (original if type(original) is type(error) and original else error) from None
        self._reached = time
        if due < self._alarms[-1] and not self._is_muted:
            self._alarms.append(float(due))
            LP.send_at(self, self.id, due, _WAKE)

    def _move_to(self, time: float) -> None:
        # SimPy's public ways add a delay to the time, which may round.
        self.env._now = time


def _refuse_to_run(until: Any = None) -> NoReturn:
    raise RuntimeError(
        "Aurora runs a SimPyLP's environment; leave out env.run(), and give aurora.run `until`"
    )


def _gist(value: Any, depth: int = _DEPTH_COMPARED) -> Any:
    """Its numbers and text, as something whose hash is the same in every process."""
    kind = type(value)
    if kind is float or kind is int or isinstance(value, numbers.Real):
        return value if value == value else 0
    if isinstance(value, str | bytes):
        return zlib.crc32(value.encode(errors="replace") if isinstance(value, str) else value)
    if dataclasses.is_dataclass(value):
        value = [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    if depth and isinstance(value, tuple | list):
        return tuple([_gist(item, depth - 1) for item in value])
    if depth and isinstance(value, dict):
        return frozenset([_gist(item, depth - 1) for item in value.items()])
    return 0
