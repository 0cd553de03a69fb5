"""aurora.Session: a run whose clock is in the caller's hands."""

import contextlib
import math
import os
import secrets
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, Self

import msgspec
import numpy as np
import numpy.typing as npt

from aurora.grid import summary
from aurora.grid.request import check, whole
from aurora.grid.result import Collector, Result
from aurora.grid.summary import Level, Tally
from aurora.kernel.faults import Failed
from aurora.kernel.injection import WORD_TYPES, Injector
from aurora.kernel.layout import PRIORITY_BIAS
from aurora.kernel.recording import TRACE_TABLE
from aurora.kernel.tables import TRACE, Table
from aurora.model import importing
from aurora.model.model import Model
from aurora.protocol.runs import INSTANT_END, Moment, Sync
from aurora.sessions.lockstep import check_seat
from aurora.sessions.remote import GridStage
from aurora.sessions.spool import Spool
from aurora.sessions.stages import LocalStage, Stage


def _listed(payloads: Iterable[Any]) -> list[Any] | np.ndarray:
    if type(payloads) is np.ndarray and payloads.ndim == 1 and payloads.dtype in WORD_TYPES:
        return payloads
    return list(payloads.tolist() if hasattr(payloads, "tolist") else payloads)


def _extremes(values: np.ndarray) -> tuple[Any, ...]:
    return (values.min(), values.max()) if values.size > 1 else (values[0],)


class Session:
    """Takes the arguments of aurora.run. Without `workers` or `grid`, the model runs in this process.

    name: its ID on a standing grid, by which several programs can share it.
    feeder, feeders: this program's index among them, and how many they are.

    A call that raises ValueError or TypeError has changed nothing.
    """

    def __init__(
        self,
        model: Model,
        until: float = math.inf,
        seed: int = 0,
        workers: int | None = None,
        units: int | None = None,
        sync: Sync = "auto",
        compile: bool = True,
        grid: str | os.PathLike[str] | None = None,
        out: str | os.PathLike[str] | None = None,
        *,
        start: float = 0.0,
        warmup: float | None = None,
        sample_every: float | None = None,
        trace: Iterable[int] = (),
        name: str | None = None,
        feeder: int = 0,
        feeders: int = 1,
    ) -> None:
        arguments = {
            key: value for key, value in locals().items() if key not in ("self", "name", "feeder", "feeders")
        }
        importing.intercept(arguments)
        request, (feeder, feeders) = check(**arguments), check_seat(name or "unnamed", feeder, feeders)
        if (name is not None and grid is None) or (feeders > 1 and name is None):
            raise ValueError(
                "feeders share a session by its name, on a standing grid: give both name= and grid="
            )
        request.compile(lambda _: None)
        self._settings, self._size = request.program.settings, request.program.size
        self._injector = Injector(request.program, feeder)
        self._result: Result | None = None
        self._end = math.inf
        # What is injected decides the result too, so no earlier results in `out` are this session's.
        self._report, self._out = msgspec.structs.replace(request.report, identity=secrets.token_hex(16)), out
        Collector(self._report, out).close()
        with contextlib.ExitStack() as stack:
            self._spool = stack.enter_context(contextlib.closing(Spool()))
            self._spool.latest = self._settings.start
            if grid is None and not request.workers:
                stack.callback((local := LocalStage(request, self._spool)).close)
                local.start()
                self._stage: Stage = local
            else:
                stack.callback((remote := GridStage(request, self._spool)).close)
                remote.start(grid, name, feeder, feeders)
                self._stage, self._injector.shipped = remote, remote.shipped
            self._close = weakref.finalize(self, stack.pop_all().close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Give the session up, unless it has finished."""
        self._close()

    @contextlib.contextmanager
    def _open(self, until: float | None = None) -> Iterator[Stage]:
        if not self._close.alive:
            raise ValueError(f"the session has {'finished' if self._result else 'been closed'}")
        if self._stage.is_ending and until != self._end:
            raise ValueError(f"the session is ending at {self._end!r}; call finish again as before")
        try:
            yield self._stage
        except Failed as failure:
            raise failure.fault.error() from failure.__cause__

    @property
    def now(self) -> float:
        """The time that it was last advanced to, or at which the model stopped."""
        return self._result.end_time if self._result else min(self._stage.now, self._stage.stop)

    @property
    def events(self) -> int:
        """How many have been handled."""
        return self._result.events if self._result else self._stage.events

    @property
    def has_stopped(self) -> bool:
        """Whether an LP has called stop(). Nothing can then be injected, and advancing does nothing."""
        return self._stage.stop < math.inf

    def inject(self, lp: int, time: float, payload: Any = None, priority: int = 0) -> None:
        """Schedule an event from outside, at `now` or later. It runs when the clock is next moved over it."""
        self._inject(np.array([whole("lp", lp)]), np.array([float(time)]), [payload], priority)

    def inject_many(
        self,
        lps: npt.ArrayLike,
        times: npt.ArrayLike,
        payloads: Iterable[Any] | None = None,
        priority: int = 0,
    ) -> None:
        """As inject for each in turn, but all or none. One LP, or one time, stands for all."""
        if isinstance(payloads, str | bytes | dict) or hasattr(payloads, "_fields"):
            raise TypeError(f"payloads must be a list with one for each event, not {payloads!r:.60}")
        listed = None if payloads is None else _listed(payloads)
        ids, when = np.asarray(lps), np.asarray(times, float)
        sizes = {each.size for each in (ids, when) if each.ndim} | (
            set() if listed is None else {len(listed)}
        )
        if len(sizes) > 1 or max(ids.ndim, when.ndim) > 1:
            raise ValueError(f"lps, times and payloads must be lists of one length, not of {sorted(sizes)}")
        ids, when = (np.broadcast_to(each, max(sizes, default=1)) for each in (ids, when))
        self._inject(ids, when, listed, priority)

    def _inject(
        self, lps: np.ndarray, times: np.ndarray, payloads: list[Any] | np.ndarray | None, priority: int
    ) -> None:
        priority = whole("priority", priority, -PRIORITY_BIAS, PRIORITY_BIAS - 1)
        with self._open() as stage:
            if not len(lps):
                return
            for lp in _extremes(lps):
                whole("lp", lp, 0, self._size - 1)
            if self.has_stopped:
                raise ValueError(f"the model has stopped, at time {self.now!r}")
            for time in _extremes(times):
                self._check_time(float(time), "inject at")
            # Adding 0 turns -0.0 into 0.0.
            stage.inject(self._injector.pack(lps, times + 0.0, payloads, priority))

    def _check_time(self, time: float, action: str) -> None:
        if not math.isfinite(time):
            raise ValueError(f"cannot {action} {time}, which is not a finite time")
        if time < self.now:
            raise ValueError(
                f"cannot {action} {time!r}, which is in the past: the session is at {self.now!r}"
            )

    def advance_to(self, time: float) -> None:
        """Run every event up to and including `time`, which becomes `now`."""
        self._advance((float(time) + 0.0, INSTANT_END))

    def run_until_exclusive(self, time: float) -> None:
        """Run every event before `time`, which becomes `now`."""
        self._advance((float(time) + 0.0, 0))

    def _advance(self, goal: Moment) -> None:
        with self._open() as stage:
            self._check_time(goal[0], "advance to")
            if goal[0] > self._settings.until:
                raise ValueError(f"cannot advance to {goal[0]!r}, since until is {self._settings.until!r}")
            self._spool.latest = max(self._spool.latest, goal[0])
            stage.advance(goal)

    def inspect(self, lp: int) -> types.SimpleNamespace:
        """A copy of an LP's fields, as they are now."""
        with self._open() as stage:
            return types.SimpleNamespace(**stage.inspect(whole("lp", lp, 0, self._size - 1)))

    def statistics(self) -> dict[str, Tally | Level]:
        """The tallies and levels so far, as in Result.summary."""
        with self._open() as stage:
            return summary.statistics(
                stage.statistics(), max(self._settings.warmup, self._settings.start), self.now
            )

    def records(self, table: str, since: float = -math.inf) -> Any:
        """The rows so far whose time is `since` or later, as a pyarrow Table."""
        from aurora.grid import parquet

        with self._open() as stage:
            stage.spool_records()
            rows = parquet.extract((chunk for _, chunk in self._spool.read(since)), table, since)
        known = self._report.tables | {TRACE: TRACE_TABLE}
        if rows is None and table not in known:
            raise KeyError(f"{table} (records are named after their classes: {', '.join(known)})")
        return parquet.empty(Table.from_text(known[table])) if rows is None else rows

    def finish(self, until: float | None = None) -> Result:
        """Run on as aurora.run would, to this `until` or else the session's, and end with its Result."""
        if self._result is None:
            end = self._settings.until if until is None else float(until) + 0.0
            with self._open(end) as stage:
                if not self.now <= end <= self._settings.until:
                    raise ValueError(
                        f"until must be from {self.now!r} to {self._settings.until!r}, not {end!r}"
                    )
                with contextlib.closing(Collector(self._report, self._out)) as collector:
                    self._spool.latest, self._end = math.inf, end
                    self._result = stage.finish(end, collector)
            self.close()
        return self._result
