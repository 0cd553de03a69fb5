"""The batch scheduler, as Python programs drive it."""

import math
import operator
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from aurora.batch import forecasts, rules
from aurora.batch.forecasts import Release
from aurora.batch.machine import Machine
from aurora.batch.records import BACKFILLS, DONE, LOADED, PRIORITIES, REJECTED, REPLAY, RUNNING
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

    def reset(self, is_replay: bool = False) -> None:
        """Drop all jobs, and put the clock back."""
        self.machine = Machine(
            self.nodes, REPLAY if is_replay else BACKFILLS[self.backfill], PRIORITIES[self.priority]
        )
        self.is_replay = is_replay
        self.latest_submit = 0.0
        # Enough to repeat the run: how many jobs had been enqueued when the clock reached some times.
        self.advances: list[tuple[int, float]] = []
        self._is_last_needed = False

    def initialize_trace(
        self, trace: Trace | str | os.PathLike[str], max_jobs: int = 0, **options: Any
    ) -> int:
        """Start afresh with a trace's jobs, loaded and not yet enqueued. `options` go to read_trace."""
        trace = trace if isinstance(trace, Trace) else read_trace(trace, **options)
        part = slice(whole("max_jobs", max_jobs, 0) or None)
        self.reset(trace.begin is not None)
        begin = 0.0 if trace.begin is None else trace.begin[part]
        return len(
            self.machine.load(
                trace.submit[part], trace.nodes[part], trace.limit[part], trace.run[part], begin
            )
        )

    def append_job(
        self, submit_time: float, num_nodes: int, limit_time: float, actual_run_time: float | None = None
    ) -> int:
        """Enqueue a new job, and return its index. With no run time, it runs for its limit."""
        return self.append_jobs([(submit_time, num_nodes, limit_time, actual_run_time)])[0]

    def append_jobs(self, jobs: Iterable[Sequence[float | None]] | np.ndarray) -> range:
        """Take all or none of these rows of append_job's arguments."""
        if not isinstance(jobs, np.ndarray):
            rows = [(*job[:3], job[2]) if len(job) > 2 and (*job, None)[3] is None else job for job in jobs]
            jobs = np.array(rows, float).reshape(len(rows), -1 if rows else 4)
        if jobs.ndim != 2 or jobs.shape[1] not in (3, 4):
            raise ValueError("a job is submit_time, num_nodes, limit_time and perhaps actual_run_time")
        submit, nodes, limit, run = (jobs[:, column].astype(float) for column in (0, 1, 2, -1))
        if self.is_replay:
            raise ValueError("jobs cannot be added to the replay of a recorded schedule")
        if self.machine.count + len(jobs) > rules.MOST_JOBS + self.machine.first:
            raise ValueError(f"a scheduler holds at most {rules.MOST_JOBS:,} jobs")
        # A rejected job counts for nothing, so it holds no later one back.
        accepted = np.concatenate([[self.latest_submit], np.where(nodes <= self.nodes, submit, 0.0)])
        latest = np.maximum.accumulate(accepted)
        for is_kept, rule in (
            *rules.checks(submit, nodes, limit, run),
            (submit >= self.now, f"submit_time < current_time, which is {self.now:g}"),
            (submit >= latest[:-1], "submit times must be non-decreasing"),
        ):
            if not is_kept.all():
                at = int(is_kept.argmin())
                raise ValueError(f"{rule}: job {at} of this call is {jobs[at].tolist()}")
        self.enqueue(self.machine.load(submit, nodes, limit, run))
        return range(self.machine.count - len(jobs), self.machine.count)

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
            self.enqueue(np.array([place]))

    def enqueue(self, places: np.ndarray) -> None:
        jobs = self.machine.jobs
        self.machine.enqueue(places)
        times = jobs["submit"][places][jobs["state"][places] != REJECTED]
        self.latest_submit = float(times.max(initial=self.latest_submit))
        self._is_last_needed |= bool((times == self.now).any())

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
        self._advance(math.nextafter(time, math.inf), time if time < sys.float_info.max else 0.0)

    def run_until_exclusive(self, time: float) -> None:
        """Handle every instant before `time`. The clock stays at the last of them."""
        if math.isnan(time):
            raise ValueError("the time must be a number, not NaN")
        if time > self.now:
            self._advance(float(time), 0.0)

    def _advance(self, before: float, clock: float) -> None:
        try:
            self.machine.advance(before, self.on_pause or (lambda: None))
            self.machine.state["now"] = max(self.now, clock)
        finally:
            # Pacing matters only where a job came at an instant that had been handled.
            del self.advances[len(self.advances) - (not self._is_last_needed) :]
            self.advances.append((self.machine.submitted, self.now))
            self._is_last_needed = False

    def run(self) -> Statistics:
        """Enqueue every loaded job, and finish."""
        places = np.flatnonzero(self.machine.jobs["state"] == LOADED)
        if (self.machine.jobs["submit"][places] < self.now).any():
            raise ValueError(f"a loaded job has submit_time < current_time, which is {self.now:g}")
        self.enqueue(places)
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
        head = self.machine.head()
        return None if head is None else self.machine.shadow(int(head["nodes"]))

    def releases(self) -> list[Release]:
        """The running jobs' nodes, by the time at which they reach their limits."""
        return forecasts.releases(self.machine)

    def job_statuses(self, indexes: Iterable[int]) -> list[JobStatus]:
        places, machine = list(map(self._place, indexes)), self.machine
        jobs = machine.jobs[places][["state", "start", "run"]].tolist()
        states = [_STATES[state] for state, _, _ in jobs]
        expected = forecasts.expected_starts(
            machine, {p for p, s in zip(places, states, strict=True) if s == "pending"}
        )
        return [
            JobStatus(place + machine.first, state, start, start + run)
            if state in ("running", "completed")
            else JobStatus(place + machine.first, state, expected.get(place), None)
            for place, state, (_, start, run) in zip(places, states, jobs, strict=True)
        ]

    def prediction_horizon(self, utilization: float = 1.0) -> float:
        """How long past the shadow time the waiting jobs would take to fit, using that share of nodes."""
        if not (self.backfill.startswith("easy") and self.priority == "fcfs"):
            raise ValueError("the prediction horizon needs easy backfilling and fcfs")
        if not 0 <= utilization <= 1:
            raise ValueError(f"utilization must be from 0 to 1, not {utilization}")
        if (shadow := self.shadow_time()) is None:
            return 0.0
        pending = self.machine.jobs[forecasts.pending(self.machine)]
        return forecasts.horizon(
            self.machine, pending[pending["submit"] <= self.now], shadow, utilization or 1.0
        )
