"""The batch scheduler, as Python programs drive it."""

import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from aurora.batch import forecasts, rules
from aurora.batch.forecasts import Forecast, Release
from aurora.batch.machine import Machine
from aurora.batch.migrating import migrate
from aurora.batch.records import BACKFILLS, DONE, LOADED, PRIORITIES, REPLAY, RUNNING
from aurora.batch.statistics import Statistics, statistics_of
from aurora.batch.traces import Trace, read_trace
from aurora.grid.request import whole

State = Literal["loaded", "pending", "running", "completed", "rejected"]
_STATES: tuple[State, ...] = ("loaded", "pending", "pending", "running", "completed", "rejected")


class JobStatus(NamedTuple):
    """A pending job's start is the expected one, and it has no end."""

    index: int  # type: ignore[assignment]
    state: State
    start: float | None
    end: float | None


class Schedule(NamedTuple):
    """The jobs that have started, in order of index. Each field is an array."""

    index: np.ndarray  # type: ignore[assignment]
    start: np.ndarray
    end: np.ndarray
    submit: np.ndarray
    nodes: np.ndarray
    limit: np.ndarray


def choose(name: str, value: str, choices: Iterable[str]) -> str:
    if value not in choices:
        raise ValueError(f"Unknown {name} {value!r:.60}; it can be {', '.join(choices)}")
    return value


class Scheduler:
    """Identical nodes, and a clock that starts at 0. A call that raises ValueError changes nothing."""

    def __init__(self, nodes: int, backfill: str = "easy", priority: str = "fcfs") -> None:
        self.nodes = whole("nodes", nodes, 1, rules.MOST_NODES)
        self.backfill = choose("backfill_policy", backfill, BACKFILLS)
        self.priority = choose("priority_policy", priority, PRIORITIES)
        if backfill == "conservative-strict" and priority != "fcfs":
            raise ValueError(f"conservative-strict is defined only for fcfs, not for {priority}")
        # Called now and then during a long advance, which it may end by raising.
        self.on_pause: Callable[[], None] | None = None
        self.reset()

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "latest_submit" in state:
            migrate(state)
        vars(self).update(state)

    def reset(self, is_replay: bool = False) -> None:
        """Drop all jobs, and put the clock back."""
        self.machine = Machine(
            self.nodes, REPLAY if is_replay else BACKFILLS[self.backfill], PRIORITIES[self.priority]
        )
        self.is_replay = is_replay
        # Enough to repeat the run: how many jobs had been enqueued when the clock reached some times.
        self.advances: list[tuple[int, float]] = []
        self._last_forecast: Forecast | None = None

    def initialize_trace(
        self, trace: Trace | str | os.PathLike[str], max_jobs: int = 0, **options: Any
    ) -> int:
        """Start afresh with a trace's jobs, loaded and not yet enqueued. `options` go to read_trace."""
        trace = trace if isinstance(trace, Trace) else read_trace(trace, **options)
        part = slice(whole("max_jobs", max_jobs, 0) or None)
        self.reset(trace.begin is not None)
        begin = 0.0 if trace.begin is None else trace.begin[part]
        self.machine.load(trace.submit[part], trace.nodes[part], trace.limit[part], trace.run[part], begin)
        return self.machine.count

    def append_job(
        self, submit_time: float, num_nodes: int, limit_time: float, actual_run_time: float | None = None
    ) -> int:
        """Enqueue a new job, and return its index. With no run time, it runs for its limit."""
        run_time = limit_time if actual_run_time is None else actual_run_time
        return self._append(np.array([(submit_time, num_nodes, limit_time, run_time)], float))

    def append_jobs(self, jobs: Iterable[Sequence[float | None]] | np.ndarray) -> range:
        """Take all or none of these rows of append_job's arguments."""
        if not isinstance(jobs, np.ndarray):
            rows = [(*job[:3], job[2]) if len(job) > 2 and (*job, None)[3] is None else job for job in jobs]
            jobs = np.array(rows, float).reshape(len(rows), -1 if rows else 4)
        return range(self._append(np.array(jobs, float, order="C")), self.machine.count)

    def _append(self, rows: np.ndarray) -> int:
        """Returns the first one's index."""
        machine, first = self.machine, self.machine.count
        if rows.ndim != 2 or rows.shape[1] not in (3, 4):
            raise ValueError("a job is submit_time, num_nodes, limit_time and perhaps actual_run_time")
        if self.is_replay:
            raise ValueError("jobs cannot be added to the replay of a recorded schedule")
        if first + len(rows) > rules.MOST_JOBS + machine.first:
            raise ValueError(f"a scheduler holds at most {rules.MOST_JOBS:,} jobs")
        broken, at = machine.first_broken_rule(rows)
        if at >= 0:
            rule = rules.OF_AN_APPEND[broken].format(now=self.now)
            raise ValueError(f"{rule}: job {at} of this call is {rows[at].tolist()}")
        machine.append(rows)
        return first

    def submit_job(self, index: int, submit_time: float | None = None) -> None:
        """Enqueue a loaded job, at its own time or another. One that is enqueued already stays as it is."""
        place = self._place(index)
        job = self.machine.jobs[place]
        time = job["submit"] if submit_time is None else float(submit_time)
        if time != job["submit"] and (job["state"] != LOADED or self.is_replay):
            raise ValueError(f"job {index} has its submit_time already, {job['submit']:g}")
        if job["state"] == LOADED:
            if not self.now <= time <= rules.MOST_SECONDS:
                raise ValueError(f"submit_time < current_time, or out of range: {time:g} at {self.now:g}")
            job["submit"] = time
            self.machine.enqueue(np.array([place]))

    def _place(self, index: int) -> int:
        if not self.machine.first <= operator.index(index) < self.machine.count:
            raise ValueError(f"No appended job has the index {index}")
        return index - self.machine.first

    def advance_to(self, time: float) -> None:
        """Handle every instant up to and including `time`, and set the clock to it.

        Infinity, or the largest float, leaves the clock at the last instant.
        """
        if not time >= self.now:
            raise ValueError(f"Cannot advance backwards, from {self.now:g} to {time:g}")
        self._advance(math.nextafter(time, math.inf), float(time) if time < sys.float_info.max else 0.0)

    def run_until_exclusive(self, time: float) -> None:
        """Handle every instant before `time`. The clock stays at the last of them."""
        if math.isnan(time):
            raise ValueError("the time must be a number, not NaN")
        if time > self.now:
            self._advance(float(time), 0.0)

    def _advance(self, before: float, clock: float) -> None:
        state = self.machine.state
        # Pacing matters only where a job came at an instant that had been handled.
        is_last_needed = state["late"]
        try:
            self.machine.advance(before, self.on_pause)
            if clock > state["now"]:
                state["now"] = clock
        finally:
            if self.advances and not is_last_needed:
                self.advances.pop()
            self.advances.append((int(state["submitted"]), float(state["now"])))

    def run(self) -> Statistics:
        """Enqueue every loaded job, and finish."""
        places = np.flatnonzero(self.machine.jobs["state"] == LOADED)
        if (self.machine.jobs["submit"][places] < self.now).any():
            raise ValueError(f"a loaded job has submit_time < current_time, which is {self.now:g}")
        self.machine.enqueue(places)
        return self.finish()

    def finish(self) -> Statistics:
        """Run until every enqueued job has ended."""
        self.advance_to(math.inf)
        return self.statistics()

    @property
    def now(self) -> float:
        return float(self.machine.state["now"])

    def statistics(self) -> Statistics:
        return statistics_of(self.machine)

    def schedule(self) -> Schedule:
        states = self.machine.jobs["state"]
        places = np.flatnonzero((states == RUNNING) | (states == DONE))
        start, run, *rest = (
            self.machine.jobs[name][places] for name in ("start", "run", "submit", "nodes", "limit")
        )
        return Schedule(places + self.machine.first, start, start + run, *rest)

    def shadow_time(self) -> float | None:
        """When the first waiting job can start at the latest. None if none is waiting."""
        return self.machine.shadow_time()

    def releases(self) -> list[Release]:
        """The running jobs' nodes, by the time at which they reach their limits."""
        return forecasts.releases(self.machine)

    def _forecast(self) -> Forecast:
        # Putting the queue in order may make a new version.
        self.machine.queue()
        if self._last_forecast is None or self._last_forecast.version != self.machine.version:
            self._last_forecast = Forecast(self.machine)
        return self._last_forecast

    def job_statuses(self, indexes: Iterable[int]) -> list[JobStatus]:
        places, machine = list(map(self._place, indexes)), self.machine
        states, starts, runs = (machine.jobs[name][places].tolist() for name in ("state", "start", "run"))
        states = [_STATES[state] for state in states]
        pending = {place for place, state in zip(places, states, strict=True) if state == "pending"}
        expected = self._forecast().expected_starts(pending) if pending else {}
        return [
            JobStatus(place + machine.first, state, start, start + run)
            if state in ("running", "completed")
            else JobStatus(place + machine.first, state, expected.get(place), None)
            for place, state, start, run in zip(places, states, starts, runs, strict=True)
        ]

    def prediction_horizon(self, utilization: float = 1.0) -> float:
        """How long past the shadow time the waiting jobs would take to fit, using that share of nodes."""
        if not (self.backfill.startswith("easy") and self.priority == "fcfs"):
            raise ValueError("the prediction horizon needs easy backfilling and fcfs")
        if not 0 <= utilization <= 1:
            raise ValueError(f"utilization must be from 0 to 1, not {utilization}")
        if (shadow := self.shadow_time()) is None:
            return 0.0
        return self._forecast().horizon(shadow, utilization or 1.0)
