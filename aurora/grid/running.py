"""aurora.run: checks what it is given, and chooses where the model runs."""

import contextlib
import math
import operator
import os
import secrets
import time
from collections.abc import Iterable
from typing import Literal

import msgspec

from aurora import worker
from aurora.grid import connection
from aurora.grid.local import LocalRun
from aurora.grid.progress import Progress, Watcher, watching
from aurora.grid.result import Collector, Report, Result
from aurora.grid.submitter import Head, Job
from aurora.host import system
from aurora.kernel import compiled, native, shipping
from aurora.kernel.faults import Failed
from aurora.kernel.partition import MOST_UNITS, partition
from aurora.kernel.program import Program, Settings
from aurora.model.errors import ModelError
from aurora.model.model import Model
from aurora.protocol.core import GridError
from aurora.protocol.messages import Stats
from aurora.services import placement

MOST_WORKERS = 1024
UNITS_PER_CLIENT = 4
STANDING_UNITS = 64
# From this many LPs on, a model goes straight to a grid, as moving it there later would cost more.
LARGE_MODEL = 100_000
# A smaller one runs in this process until it has run this long and has that long to go.
TRIAL_SECONDS, WORTH_A_GRID_SECONDS = 0.25, 1.5
WORKER_START_SECONDS = 0.4
EXCHANGE_SECONDS = 250e-6


def run(
    model: Model,
    until: float = math.inf,
    seed: int = 0,
    workers: int | None = None,
    units: int | None = None,
    sync: Literal["auto", "conservative"] = "auto",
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
    compile: False runs @aurora.compiled classes as plain Python.
    grid: a standing grid, as HOST:PORT or an ini file. Without it, any grid is embedded.
    out: a folder for the results. Without it, they last as long as the Result does.
    warmup: the time from which tallies and levels count.
    sample_every: the interval of the table "levels".
    trace: LPs whose events are listed in the table "trace".
    progress: True for a progress bar, or a function to call with each Progress.
    """
    began_at = time.monotonic()
    check_placement(workers, units, sync, grid is not None)
    program = prepare(model, settings(until, seed, compile, start, warmup, sample_every, trace))
    report = Report.of(program, program.identity() if out is not None or grid is not None else "")
    with contextlib.ExitStack() as stack:
        collector = stack.enter_context(contextlib.closing(Collector(report, out)))
        runner = _Runner(stack, program, report, collector, stack.enter_context(watching(progress)), units)
        try:
            compile_all(program, runner.watcher)
            if grid is not None:
                result = runner.on_standing_grid(grid, workers)
            elif workers:
                result = runner.on_embedded_grid(workers, workers, is_pinned=True)
            else:
                result = runner.here() if workers == 0 else runner.wherever_is_best()
        except Failed as failure:
            raise failure.fault.error() from failure.__cause__
    result.stats["seconds"] = time.monotonic() - began_at
    return result


def check_placement(workers: int | None, units: int | None, sync: str, has_grid: bool) -> None:
    if worker.is_loading:
        raise RuntimeError(
            'a file that clients import calls aurora.run(); put the call under `if __name__ == "__main__":`'
        )
    if sync not in ("auto", "conservative"):
        raise ValueError(f'sync must be "auto" or "conservative" in this release, not {sync!r}')
    if workers is not None and not has_grid <= operator.index(workers) <= MOST_WORKERS:
        raise ValueError(f"workers must be from {has_grid:d} to {MOST_WORKERS} here, not {workers}")
    if units is not None and not 1 <= operator.index(units) <= MOST_UNITS:
        raise ValueError(f"units must be from 1 to {MOST_UNITS:,}, not {units}")


def settings(
    until: float,
    seed: int,
    compile: bool,
    start: float,
    warmup: float | None,
    sample_every: float | None,
    trace: Iterable[int],
) -> Settings:
    return Settings(
        float(until),
        str(operator.index(seed)),
        bool(compile),
        # Adding zero turns -0.0 into 0.0.
        float(start) + 0.0,
        float(start if warmup is None else warmup),
        None if sample_every is None else float(sample_every),
        tuple(sorted({operator.index(lp) for lp in trace})),
    )


def prepare(model: Model, run_settings: Settings) -> Program:
    if not isinstance(model, Model):
        raise TypeError(f"aurora.run() needs an aurora.Model, not {model!r:.60}")
    return Program(model, run_settings)


def compile_all(program: Program, watcher: Watcher) -> None:
    """Here and first, so that mistakes show at once and workers on this machine find the code cached."""
    if not native.is_core_cached():
        start, until = program.settings.start, program.settings.until
        watcher(Progress(start, start, until, 0, "the kernel to compile, once for this machine"))
    native.core()
    compiled.compile_ahead(program)


def make_job(program: Program, report: Report, units: int, leases: int, is_pinned: bool) -> Job:
    parts = partition(program, units)
    return Job(program, parts, shipping.pack(program, parts), report, leases, is_pinned)


def standing_job(program: Program, report: Report, units: int | None, workers: int | None) -> Job:
    units = units or max(STANDING_UNITS, UNITS_PER_CLIENT * (workers or 0))
    return make_job(program, report, units, workers or _first_guess(program, units), workers is not None)


def _first_guess(program: Program, most: int) -> int:
    """How many leases to start with, before anything has been measured."""
    return most if program.size >= LARGE_MODEL and program.lookahead else 1


class _Runner:
    def __init__(
        self,
        stack: contextlib.ExitStack,
        program: Program,
        report: Report,
        collector: Collector,
        watcher: Watcher,
        units: int | None,
    ) -> None:
        self._stack, self._program, self._report, self._collector = stack, program, report, collector
        self.watcher, self._units = watcher, units
        self._token = secrets.token_hex(8)

    def _follow(self, grid: connection.Connection) -> Result:
        return grid.do(grid.submitter.follow(self._token, self._collector, self.watcher))

    def on_standing_grid(self, address: str | os.PathLike[str], workers: int | None) -> Result:
        grid = self._stack.enter_context(connection.standing(address))
        job = standing_job(self._program, self._report, self._units, workers)
        grid.do(grid.submitter.submit(self._token, self._token, job))
        try:
            return self._follow(grid)
        finally:
            with contextlib.suppress(GridError):
                grid.do(grid.submitter.remove(self._token), patience_seconds=2.0)

    def _job(self, clients: int, leases: int, is_pinned: bool) -> Job:
        return make_job(self._program, self._report, self._units or UNITS_PER_CLIENT * clients, leases, is_pinned)

    def on_embedded_grid(self, clients: int, leases: int, is_pinned: bool) -> Result:
        with connection.embedded(min(clients, self._units or clients, max(self._program.size, 1)), leases) as grid:
            try:
                job = self._job(clients, leases, is_pinned)
            except ModelError:
                if is_pinned:
                    raise
            else:
                grid.do(grid.submitter.submit(self._token, self._token, job))
                del job
                return self._follow(grid)
        return self.here()

    def _start_here(self) -> LocalRun:
        local = self._stack.enter_context(contextlib.closing(LocalRun(self._program, self._collector, self.watcher)))
        local.start()
        return local

    def here(self, local: LocalRun | None = None) -> Result:
        local = local or self._start_here()
        local.advance()
        return self._collector.finish(*local.finish(), msgspec.structs.asdict(Stats()))

    def wherever_is_best(self) -> Result:
        """A short run ends before a grid could have started. A long one moves to a grid, for its checkpoints."""
        program, clients = self._program, system.cores()
        if program.size >= LARGE_MODEL:
            return self.on_embedded_grid(clients, _first_guess(program, clients), is_pinned=False)
        local = self._start_here()
        engine, start, began_at = local.engine, program.settings.start, time.monotonic()

        def is_long() -> bool:
            seconds, elapsed = time.monotonic() - began_at, engine.reached - start
            left = min((program.settings.until - engine.reached) / elapsed, 1e9) * seconds if elapsed else math.inf
            is_open_ended = left > 1e6 * seconds
            return seconds > (WORTH_A_GRID_SECONDS if is_open_ended else TRIAL_SECONDS) and left > WORTH_A_GRID_SECONDS

        if local.advance(is_long):
            return self.here(local)
        seconds = time.monotonic() - began_at
        windows = placement.windows(engine.reached - start, program.lookahead, engine.events)
        leases = placement.Sample(seconds, seconds, windows, EXCHANGE_SECONDS).best(min(clients, program.size))
        with connection.embedded(clients, leases) as grid, contextlib.suppress(_Stay):
            self._hand_over(local, grid, clients, leases)
            return self._follow(grid)
        return self.here(local)

    def _hand_over(self, local: LocalRun, grid: connection.Connection, clients: int, leases: int) -> None:
        engine, ready_at = local.engine, time.monotonic() + WORKER_START_SECONDS
        # A snapshot would forget a stop, which is at most an instant away.
        if local.advance(lambda: time.monotonic() > ready_at) or engine.stop < math.inf:
            raise _Stay
        try:
            job = self._job(clients, leases, is_pinned=False)
        except ModelError:
            raise _Stay from None
        local.hand_over_records()
        engine.repartition(job.partition)
        head = Head(engine.reached, engine.events, engine.snapshot())
        grid.do(grid.submitter.submit(self._token, self._token, job, head))
        local.close()


class _Stay(Exception):
    """The run finishes in this process, because it is about to or because its code cannot travel."""
