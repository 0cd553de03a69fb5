"""Running a model in this process."""

import math
import time
from collections.abc import Callable

from aurora.client.tenure import CHUNK_BYTES
from aurora.grid.depot import Depot
from aurora.grid.jobs import Job
from aurora.grid.progress import Progress, Watcher
from aurora.grid.result import Adding
from aurora.kernel.budget import STRETCH_RECORD_BYTES, Budget
from aurora.kernel.engine import Engine
from aurora.kernel.partition import blocks
from aurora.kernel.program import Program
from aurora.protocol.runs import NEVER, Moment
from aurora.services.rounds import end_time


class LocalRun:
    """It starts from the depot's cut, if that has one."""

    def __init__(self, program: Program, collector: Adding, watcher: Watcher, depot: Depot) -> None:
        self._settings, self._collector, self._watcher, self._depot = (
            program.settings,
            collector,
            watcher,
            depot,
        )
        self._cut = cut = depot.entry.cut if depot.entry else None
        self._budget = Budget()
        # A chunk that is kept costs a write to the disk.
        self._chunk_bytes = CHUNK_BYTES if depot.is_kept else STRETCH_RECORD_BYTES // 2
        parts = depot.partition() or blocks(program.size, 1)
        self.engine = Engine(program, parts, [0] * parts.units, 0, cut.reached if cut else None)

    @property
    def events(self) -> int:
        return self.engine.events + (self._cut.events if self._cut else 0)

    @property
    def can_cut(self) -> bool:
        """A snapshot would forget a stop, which is at most an instant away."""
        return self.engine.stop == math.inf

    def _stretches(
        self, step: Callable[[int], bool], budget: Budget, pause: Callable[[], bool] = lambda: False
    ) -> bool:
        """Take a step until it is done, in stretches short enough for Ctrl-C and the progress bar."""
        engine, settings = self.engine, self._settings
        while True:
            began_at, held = time.monotonic(), engine.record_bytes
            is_done = step(budget.handlers)
            budget.learn(time.monotonic() - began_at, not is_done, engine.record_bytes - held)
            if engine.failure:
                raise engine.failure.fault.error() from engine.cause
            if engine.record_bytes > self._chunk_bytes:
                self.hand_over_records()
            self._watcher(Progress(engine.reached, settings.start, settings.until, self.events))
            if is_done or pause():
                return is_done

    def hand_over_records(self, is_last: bool = False) -> None:
        if records := self.engine.take_records():
            self._collector.add(*records)
            if not is_last:
                self._depot.keep_records(*records)

    def start(self) -> None:
        if self._cut is None:
            self._stretches(self.engine.start, Budget())
        for unit, blob in enumerate(self._cut.units if self._cut else ()):
            self.engine.restore(unit, self._depot.shelf.read(blob))

    def advance(self, pause: Callable[[], bool] = lambda: False, end: Moment = NEVER) -> bool:
        """Whether it got to the end before `pause` said to."""
        return self._stretches(lambda handlers: self.engine.advance(end, handlers), self._budget, pause)

    def save_cut(self, job: Job) -> None:
        assert job.partition is not None
        self.hand_over_records()
        self.engine.repartition(job.partition)
        self._depot.save_cut(self.engine.reached, self.events, self.engine.snapshot())

    def finish(self, until: float = math.inf) -> tuple[list[bytes], float, int]:
        """The finals, the end time and the number of events."""
        engine = self.engine
        end = end_time(engine.stop, min(until, self._settings.until), engine.reached)
        self._stretches(lambda handlers: engine.finish(end, handlers), Budget())
        self.hand_over_records(is_last=True)
        return [engine.final()], end, self.events

    def close(self) -> None:
        self.engine.close()
