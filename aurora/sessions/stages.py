"""Where a session's model runs: what that needs, and the stage in this process."""

import contextlib
import math
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any, Protocol, TypeVar

import msgspec

from aurora.grid.depot import Depot
from aurora.grid.local import LocalRun
from aurora.grid.request import Request
from aurora.grid.result import Collecting, Result
from aurora.kernel import parcels
from aurora.protocol.runs import Moment, Stats
from aurora.sessions.spool import Spool

T = TypeVar("T")


class Stage(Protocol):
    # No event before this time can be injected, even if an advance was interrupted.
    now: float

    @property
    def is_ending(self) -> bool:
        """Whether its end has been fixed, by a call of finish that then raised."""

    @property
    def events(self) -> int: ...
    @property
    def stop(self) -> float: ...

    def inject(self, blocks: list[bytes]) -> None: ...
    def advance(self, goal: Moment) -> None: ...
    def inspect(self, lp: int) -> dict[str, Any]: ...
    def statistics(self) -> list[parcels.Cells]: ...

    def spool_records(self) -> None:
        """Put all that has been recorded in the spool."""

    def finish(self, until: float, collector: Collecting) -> Result: ...
    def close(self) -> None: ...


@contextlib.contextmanager
def _ctrl_c_held() -> Iterator[list[int]]:
    """The first is noted, and takes effect afterwards. A second is for a handler that never returns."""
    held, usual = list[int](), signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(usual):
        yield held
        return
    signal.signal(signal.SIGINT, lambda number, frame: usual(number, frame) if held else held.append(number))
    try:
        yield held
    finally:
        signal.signal(signal.SIGINT, usual)
    if held:
        signal.raise_signal(signal.SIGINT)


class LocalStage:
    def __init__(self, request: Request, spool: Spool) -> None:
        self.now, self._spool = request.program.settings.start, spool
        self._is_torn = False
        self._run = LocalRun(request.program, spool, lambda _: None, Depot(request.report, None))
        self._engine, self._ending = self._run.engine, list[tuple[list[bytes], float, int]]()
        self.inspect, self.spool_records, self.close = (
            self._engine.inspect,
            self._run.hand_over_records,
            self._run.close,
        )

    @property
    def is_ending(self) -> bool:
        return bool(self._ending)

    def start(self) -> None:
        self._run.start()

    @property
    def events(self) -> int:
        return self._engine.events

    @property
    def stop(self) -> float:
        return self._engine.stop

    def inject(self, blocks: list[bytes]) -> None:
        for block in blocks:
            self._engine.receive(memoryview(block))

    def advance(self, goal: Moment) -> None:
        while not self._whole(lambda held: self._run.advance(lambda: bool(held), goal)):
            pass
        self.now = goal[0] if goal[0] < math.inf else self.now

    def _whole(self, action: Callable[[list[int]], T]) -> T:
        """An event that is left half handled would spoil all that follows."""
        if self._is_torn and not self._engine.failure:
            raise ValueError("the session was interrupted inside a handler, so it cannot go on")
        with _ctrl_c_held() as held:
            self._is_torn = True
            outcome = action(held)
            self._is_torn, self.now = False, max(self.now, self._engine.reached)
        return outcome

    def statistics(self) -> list[parcels.Cells]:
        return [self._engine.statistics()]

    def finish(self, until: float, collector: Collecting) -> Result:
        if not self._ending:
            self.advance((until, 0))
            self._whole(lambda _: self._ending.append(self._run.finish(until)))
        for records in self._spool.read():
            collector.add(*records)
        return collector.finish(*self._ending[0], msgspec.structs.asdict(Stats()))
