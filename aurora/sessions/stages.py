"""Where a session's model runs: what that needs, and the stage in this process."""

import math
from typing import Any, Protocol

import msgspec

from aurora.grid.depot import Depot
from aurora.grid.local import LocalRun
from aurora.grid.request import Request
from aurora.grid.result import Collecting, Result
from aurora.kernel import parcels
from aurora.protocol.runs import Moment, Stats
from aurora.sessions.spool import Spool


class Stage(Protocol):
    # No event before this time can be injected, even if an advance was interrupted.
    now: float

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


class LocalStage:
    def __init__(self, request: Request, spool: Spool) -> None:
        self.now, self._spool = request.program.settings.start, spool
        self._run = LocalRun(request.program, spool, lambda _: None, Depot(request.report, None))
        self._engine, self._ending = self._run.engine, list[tuple[list[bytes], float, int]]()
        self.inspect, self.spool_records, self.close = (
            self._engine.inspect,
            self._run.hand_over_records,
            self._run.close,
        )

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
        try:
            self._run.advance(end=goal)
            self.now = goal[0] if goal[0] < math.inf else self.now
        finally:
            self.now = max(self.now, self._engine.reached)

    def statistics(self) -> list[parcels.Cells]:
        return [self._engine.statistics()]

    def finish(self, until: float, collector: Collecting) -> Result:
        if not self._ending:
            self.advance((until, 0))
            self._ending.append(self._run.finish(until))
        for records in self._spool.read():
            collector.add(*records)
        return collector.finish(*self._ending[0], msgspec.structs.asdict(Stats()))
