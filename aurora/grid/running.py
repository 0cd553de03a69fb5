"""aurora.run, and the choice of where a model runs."""

import contextlib
import math
import os
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal

import msgspec

from aurora.grid.attending import Attendance, attend
from aurora.grid.connection import Embedded
from aurora.grid.jobs import Job
from aurora.grid.local import LocalRun
from aurora.grid.outgrowing import Outgrowing
from aurora.grid.progress import Watcher, watching
from aurora.grid.request import Request, check
from aurora.grid.result import Result
from aurora.host import environments, system
from aurora.kernel.faults import Failed
from aurora.model import importing
from aurora.model.errors import CannotTravel
from aurora.model.model import Model
from aurora.protocol.runs import Needs, Stats
from aurora.services import conductor

WORKER_START_SECONDS = 0.4


def run(
    model: Model,
    until: float = math.inf,
    seed: int = 0,
    workers: int | None = None,
    units: int | None = None,
    sync: Literal["auto", "conservative", "optimistic"] = "auto",
    compile: bool = True,
    grid: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    *,
    start: float = 0.0,
    warmup: float | None = None,
    sample_every: float | None = None,
    trace: Iterable[int] = (),
    progress: bool | Watcher = False,
) -> Result:
    """Run a model's events with time < `until`. The result depends only on the model and the seed.

    workers: 0 runs in this process, N spreads the units over N clients, and None lets Aurora pick.
    units: how many work units to cut the model into.
    sync: whether workers wait for each other's events, run ahead and roll back, or do whichever is faster.
    compile: False runs @aurora.compiled classes as plain Python.
    grid: a standing grid, as HOST:PORT or an ini file. Without it, any grid is embedded.
    out: a folder for results and checkpoints; an interrupted run resumes from it. Without it, the
        results last as long as the Result does.
    warmup: the time from which tallies and levels count.
    sample_every: the interval of the table "levels".
    trace: LPs whose events are listed in the table "trace".
    progress: True for a progress bar, or a function to call with each Progress.
    """
    arguments = dict(locals())
    importing.intercept(arguments)
    return run_with(Needs(), arguments)


def run_with(needs: Needs, arguments: dict[str, Any]) -> Result:
    """As `run`, for a package that asks something of its clients."""
    began_at, grid = time.monotonic(), arguments.get("grid")
    request = check(**arguments, needs=needs)
    if grid is None:
        environments.insist(needs.requirements)

    def carry_out(way: Callable[[_Run], Result]) -> Result:
        with (
            attend(request.report, arguments.get("out"), watcher) as attendance,
            contextlib.closing(_Run(request, attendance)) as running,
        ):
            return way(running)

    with watching(arguments.get("progress", False)) as watcher:
        request.compile(watcher)
        if grid is not None:
            result = carry_out(lambda run: run.attendance.on_standing_grid(grid, request.standing_job))
        elif request.workers is not None:
            result = carry_out(_Run.on_embedded_grid if request.workers else _Run.here)
        else:
            # A Deadline, or a crash in native code, must not take this process with it.
            is_risky = needs.deadline_seconds or request.program.platforms is not None
            try:
                result = carry_out(_Run.on_embedded_grid if is_risky else _Run.wherever_is_fastest)
            except CannotTravel:
                # Nobody has asked that it should.
                result = carry_out(_Run.here)
    result.stats["seconds"] = time.monotonic() - began_at
    return result


class _Run:
    def __init__(self, request: Request, attendance: Attendance) -> None:
        self.attendance, self._request, self._depot = attendance, request, attendance.depot
        self._local: LocalRun | None = None

    def _load(self, leases: int) -> Job:
        """Units cannot change between a cut and its resumption."""
        job = self._request.job(self._clients(), leases, self._depot.partition())
        self._depot.load(job)
        return job

    def here(self, outgrow: Callable[[LocalRun], int] = lambda _: 1) -> Result:
        """In this process, until `outgrow` asks for more leases than one."""
        depot, collector, stats = self._depot, self.attendance.collector, Stats()
        if depot.entry and depot.entry.outcome:
            return self.on_embedded_grid()
        job, leases = self._load(1) if depot.entry else None, 1
        for records in depot.published():
            collector.add(*records)
        local = self._local = LocalRun(self._request.program, collector, self.attendance.watcher, depot)
        local.start()
        due_at = time.monotonic() + conductor.CUT_SECONDS if depot.is_kept else math.inf

        def should_pause() -> bool:
            nonlocal leases
            return local.can_cut and ((leases := outgrow(local)) > 1 or time.monotonic() > due_at)

        while not local.advance(should_pause):
            if leases > 1:
                if result := self._move(local, leases):
                    return result
                continue
            try:
                job, began_at = job or self._load(1), time.monotonic()
                local.save_cut(job)
            except (CannotTravel, Failed):
                # It can still finish here, without checkpoints.
                due_at = math.inf
            else:
                stats.cuts += 1
                due_at = time.monotonic() + conductor.cut_interval(time.monotonic() - began_at)
        return collector.finish(*local.finish(), msgspec.structs.asdict(stats))

    def _move(self, local: LocalRun, leases: int) -> Result | None:
        """None if the run ends while the workers are starting."""
        with Embedded(self._depot.disks, self._clients(), leases) as grid:
            ready_at = time.monotonic() + WORKER_START_SECONDS
            if local.advance(lambda: time.monotonic() > ready_at) or not local.can_cut:
                return None
            local.save_cut(self._load(leases))
            local.close()
            system.return_free_memory()
            return self.attendance.follow(grid, self._depot.entry.chunks if self._depot.entry else 0)

    def _clients(self) -> int:
        """A client with no unit would idle, and a unit has at least one LP."""
        request, size = self._request, max(self._request.program.size, 1)
        return min(request.workers or system.cores(), request.units or size, size)

    def on_embedded_grid(self) -> Result:
        leases = self._clients() if self._request.workers else 1
        with Embedded(self._depot.disks, self._clients(), leases) as grid:
            self._load(leases)
            return self.attendance.follow(grid)

    def wherever_is_fastest(self) -> Result:
        """A grid would add nothing to a run that one core does best, since there is no worker to lose."""
        return self.here(Outgrowing(self._request, self._clients()).leases)

    def close(self) -> None:
        if self._local:
            self._local.close()
