"""Running a model in this process."""

import time
from collections.abc import Callable

from aurora.client.tenure import CHUNK_BYTES
from aurora.grid.progress import Progress, Watcher
from aurora.grid.result import Collector
from aurora.kernel.budget import Budget
from aurora.kernel.engine import Engine
from aurora.kernel.partition import blocks
from aurora.kernel.program import Program
from aurora.protocol.messages import NEVER
from aurora.services.rounds import end_time


class LocalRun:
    def __init__(self, program: Program, collector: Collector, watcher: Watcher) -> None:
        self.engine = Engine(program, blocks(program.size, 1), [0])
        self._settings, self._collector, self._watcher = program.settings, collector, watcher

    def _stretches(self, step: Callable[[int], bool], pause: Callable[[], bool] = lambda: False) -> bool:
        """Take a step until it is done, in stretches short enough for Ctrl-C and the progress bar."""
        engine, settings, budget = self.engine, self._settings, Budget()
        while True:
            began_at = time.monotonic()
            is_done = step(budget.handlers)
            budget.learn(time.monotonic() - began_at, not is_done)
            if engine.failure:
                raise engine.failure.fault.error() from engine.cause
            if engine.record_bytes > CHUNK_BYTES:
                self.hand_over_records()
            self._watcher(Progress(engine.reached, settings.start, settings.until, engine.events))
            if is_done or pause():
                return is_done

    def hand_over_records(self) -> None:
        if records := self.engine.take_records():
            self._collector.add(*records)

    def start(self) -> None:
        self._stretches(self.engine.start)

    def advance(self, pause: Callable[[], bool] = lambda: False) -> bool:
        """Whether it got to the end before `pause` said to."""
        return self._stretches(lambda handlers: self.engine.advance(NEVER, handlers), pause)

    def finish(self) -> tuple[list[bytes], float, int]:
        """The finals, the end time and the number of events."""
        engine = self.engine
        end = end_time(engine.stop, self._settings.until, engine.reached)
        self._stretches(lambda handlers: engine.finish(end, handlers))
        self.hand_over_records()
        return [engine.final()], end, engine.events

    def close(self) -> None:
        self.engine.close()
