"""The ways in which `aurora check` runs a model, all of which must give one history."""

import contextlib
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

from aurora.grid import request, running
from aurora.grid.result import Collector, Result
from aurora.kernel.engine import Engine
from aurora.kernel.layout import Header
from aurora.kernel.partition import blocks
from aurora.kernel.program import Program
from aurora.kernel.structs import c_type
from aurora.kernel.work import Diverged
from aurora.model.errors import ModelError
from aurora.protocol.runs import NEVER, Needs
from aurora.services.rounds import end_time

STRETCH = 1000
RUN_AHEAD, KEPT = 40, 20


class Way(Enum):
    FIRST = "in one process"
    AGAIN = "the same way again"
    # Two strings keep their order in a set under every other seed, so one more seed is too few.
    REHASHED = "with a second hash seed"
    REHASHED_AGAIN = "with a third hash seed"
    PLAIN = "as plain Python"
    ROLLED_BACK = "with forced rollbacks"
    SPREAD = "on two workers"

    @property
    def hash_seed(self) -> int:
        return {Way.REHASHED: 2, Way.REHASHED_AGAIN: 3}.get(self, 1)


@dataclass(frozen=True)
class History:
    """With every LP traced."""

    result: Result
    start: float
    # Of the first way: how many sends each LP had made before each of its events.
    sends: dict[int, list[int]] = field(default_factory=dict)


Outcome = History | ModelError


class Alone(Engine):
    """A whole model in this process. It counts sends, which tie an event to the handler that sent it."""

    def __init__(self, program: Program) -> None:
        super().__init__(program, blocks(program.size, 1), [0])
        self.sends: dict[int, list[int]] = defaultdict(list)

    def _trace(self) -> None:
        self.sends[self._kernel.event.target].append(c_type(Header).from_address(self._kernel.lp).sends)
        super()._trace()

    def repeat(self, step: Callable[[int], bool]) -> None:
        while not (step(STRETCH) or self.failure):
            pass
        if self.failure:
            raise self.failure.fault.error()

    def stutter(self, _: int) -> bool:
        """Run some events and undo them; run more, and undo the later ones, which replays the earlier."""
        gvt = self.next_moment()
        self.speculate(gvt, NEVER, KEPT)
        middle = self.next_moment()
        self.retreat(gvt)
        self.speculate(gvt, NEVER, RUN_AHEAD)
        self.retreat(min(middle, self.next_moment()))
        return self.advance(NEVER, KEPT)


def run(way: Way, arguments: dict[str, Any]) -> History:
    """It leaves its mark on the model's globals, so a process can do this only once."""
    arguments = arguments | {"trace": range(arguments["model"].size)}
    if way is Way.PLAIN:
        arguments["compile"] = False
    asked = request.check(**arguments)
    settings = asked.program.settings
    if way is Way.SPREAD:
        sync = "conservative" if asked.program.lookahead and asked.sync != "optimistic" else "optimistic"
        return History(running.run_with(Needs(), arguments | {"workers": 2, "sync": sync}), settings.start)
    asked.compile(lambda _: None)
    with contextlib.closing(Alone(asked.program)) as engine:
        engine.repeat(engine.start)
        try:
            engine.repeat(engine.stutter if way is Way.ROLLED_BACK else lambda n: engine.advance(NEVER, n))
        except Diverged as error:
            raise ModelError(f"{error}, at time {engine.reached!r}", time=engine.reached) from None
        end = end_time(engine.stop, settings.until, engine.reached)
        engine.repeat(lambda budget: engine.finish(end, budget))
        collector = Collector(asked.report, None)
        if records := engine.take_records():
            collector.add(*records)
        result = collector.finish([engine.final()], end, engine.events, {})
        return History(result, settings.start, engine.sends if way is Way.FIRST else {})
