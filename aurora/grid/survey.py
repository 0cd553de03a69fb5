"""A first look at a model: how long a brief run is, what its code gives away, and what workers would gain."""

import contextlib
import math
import time
from dataclasses import dataclass
from typing import Any

from aurora.grid import request
from aurora.grid.outgrowing import sample_of
from aurora.grid.suspects import Cause, Watch
from aurora.grid.ways import Alone, Way
from aurora.kernel.budget import Budget
from aurora.protocol.runs import NEVER

BRIEF_EVENTS, BRIEF_SECONDS, MEASURE_SECONDS = 20_000, 1.0, 0.3
MOST_WORKERS = 64


@dataclass(frozen=True)
class Forecast:
    seconds_per_event: float
    workers: int
    speed_up: float


@dataclass(frozen=True)
class Survey:
    until: float
    ways: list[Way]
    suspects: dict[Cause, list[str]]
    # None if the model ended before it could be timed.
    forecast: Forecast | None


def _advance(engine: Alone, seconds: float, events: float = math.inf) -> bool:
    """Whether the model has ended."""
    budget, due_at = Budget(), time.perf_counter() + seconds
    while (began_at := time.perf_counter()) < due_at and engine.events < events:
        if engine.advance(NEVER, int(min(budget.handlers, events - engine.events))):
            return True
        budget.learn(time.perf_counter() - began_at, True)
        engine.take_records()
    return False


def survey(arguments: dict[str, Any]) -> Survey:
    asked = request.check(**arguments)
    asked.compile(lambda _: None)
    program, forecast = asked.program, None
    watch = Watch(program)
    with contextlib.closing(Alone(program)) as engine:
        engine.repeat(engine.start)
        has_ended = _advance(engine, BRIEF_SECONDS, BRIEF_EVENTS)
        reached, events, recorded, began_at = (
            engine.reached,
            engine.events,
            engine.recorded,
            time.process_time(),
        )
        # Timed apart from the first events, which load code and are seldom typical.
        if not (has_ended or _advance(engine, MEASURE_SECONDS)):
            seconds, events = time.process_time() - began_at, max(engine.events - events, 1)
            sample = sample_of(asked, seconds, engine.reached - reached, events, engine.recorded - recorded)
            workers = sample.best(min(MOST_WORKERS, program.size))
            forecast = Forecast(seconds / events, workers, sample.predict(1) / sample.predict(workers))
        until = program.settings.until
        # A model that has run its course keeps its own end time, which on_finish may rely on.
        if not (has_ended and math.isfinite(until)):
            until = min(until, math.nextafter(reached, math.inf))
    is_compiled = any(sort.row is not None for sort in program.sorts)
    ways = [way for way in Way if way is not Way.PLAIN or is_compiled]
    return Survey(until, ways, watch.suspects(), forecast)
