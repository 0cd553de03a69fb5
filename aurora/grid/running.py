"""aurora.run, and the choice of where a model runs."""

import contextlib
import math
import os
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any, Literal

import msgspec

from aurora.grid import connection
from aurora.grid.local import LocalRun
from aurora.grid.progress import Watcher, watching
from aurora.grid.request import Request, check
from aurora.grid.result import Collector, Result
from aurora.grid.submitter import Head, Job
from aurora.host import system
from aurora.host.config import BrokerAddress
from aurora.kernel.faults import Failed
from aurora.model import importing
from aurora.model.errors import CannotTravel
from aurora.model.model import Model
from aurora.protocol.core import GridError
from aurora.protocol.messages import Stats
from aurora.services import placement

# Left to itself, a model runs in this process until it has run this long and has that long to go.
TRIAL_SECONDS, WORTH_A_GRID_SECONDS = 0.25, 1.5
# A large model is slow to move, by about this many times what it took to set up.
SET_UPS_PER_MOVE = 5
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
    arguments, began_at = dict(locals()), time.monotonic()
    importing.intercept(arguments)
    request = check(**arguments)
    with watching(progress) as watcher:
        request.compile(watcher)
        if grid is not None:
            result = _carry_out(request, out, watcher, lambda run: run.on_standing_grid(grid))
        elif workers is not None:
            result = _carry_out(request, out, watcher, _Run.on_embedded_grid if workers else _Run.here)
        else:
            try:
                result = _carry_out(request, out, watcher, _Run.here_then_on_a_grid)
            except CannotTravel:
                # Nobody has asked that it should.
                result = _carry_out(request, out, watcher, _Run.here)
    result.stats["seconds"] = time.monotonic() - began_at
    return result


def _carry_out(
    request: Request, out: str | os.PathLike[str] | None, watcher: Watcher, way: "Callable[[_Run], Result]"
) -> Result:
    with (
        contextlib.closing(Collector(request.report, out)) as collector,
        contextlib.closing(_Run(request, collector, watcher)) as running,
    ):
        try:
            return way(running)
        except Failed as failure:
            raise failure.fault.error() from failure.__cause__


def upload(run_id: str, broker: BrokerAddress, arguments: dict[str, Any]) -> None:
    """Leave a run with a standing grid. The arguments are those of `run`."""
    arguments = arguments | {"grid": broker}
    request = check(**arguments)
    request.compile(lambda _: None)
    with connection.standing(broker) as grid:
        grid.do(grid.submitter.submit(secrets.token_hex(8), run_id, request.standing_job()))


class _Run:
    def __init__(self, request: Request, collector: Collector, watcher: Watcher) -> None:
        self._request, self._collector, self._watcher = request, collector, watcher
        self._token = secrets.token_hex(8)
        self._local: LocalRun | None = None

    def _start_here(self) -> LocalRun:
        if self._local is None:
            self._local = LocalRun(self._request.program, self._collector, self._watcher)
            self._local.start()
        return self._local

    def here(self) -> Result:
        local = self._start_here()
        local.advance()
        return self._collector.finish(*local.finish(), msgspec.structs.asdict(Stats()))

    def _follow(self, grid: connection.Connection) -> Result:
        return grid.do(grid.submitter.follow(self._token, self._collector, self._watcher))

    def on_standing_grid(self, address: str | os.PathLike[str]) -> Result:
        with connection.standing(address) as grid:
            grid.do(grid.submitter.submit(self._token, self._token, self._request.standing_job()))
            try:
                return self._follow(grid)
            finally:
                with contextlib.suppress(GridError):
                    grid.do(grid.submitter.remove(self._token), patience_seconds=2.0)

    def _clients(self) -> int:
        """A client with no unit would idle, and a unit has at least one LP."""
        request, size = self._request, max(self._request.program.size, 1)
        return min(request.workers or system.cores(), request.units or size, size)

    def on_embedded_grid(self) -> Result:
        clients = self._clients()
        with connection.embedded(clients, warm=clients) as grid:
            grid.do(grid.submitter.submit(self._token, self._token, self._request.job(clients, clients)))
            return self._follow(grid)

    def here_then_on_a_grid(self) -> Result:
        """A short run ends before a grid could have started. A long one moves, and so gets checkpoints."""
        program, set_up_at = self._request.program, time.monotonic()
        local = self._start_here()
        engine, start, began_at = local.engine, program.settings.start, time.monotonic()
        worth_seconds = WORTH_A_GRID_SECONDS + SET_UPS_PER_MOVE * (began_at - set_up_at)

        def is_long() -> bool:
            seconds, elapsed = time.monotonic() - began_at, engine.reached - start
            left = (program.settings.until - engine.reached) / elapsed * seconds if elapsed else math.inf
            return seconds > TRIAL_SECONDS and (left if left < math.inf else seconds) > worth_seconds

        if not local.advance(is_long):
            clients, seconds = self._clients(), time.monotonic() - began_at
            windows = placement.windows(engine.reached - start, program.lookahead, engine.events)
            leases = placement.Sample(seconds, seconds, windows, EXCHANGE_SECONDS).best(clients)
            with connection.embedded(clients, leases) as grid:
                ready_at = time.monotonic() + WORKER_START_SECONDS
                is_over = local.advance(lambda: time.monotonic() > ready_at)
                # A snapshot would forget a stop, which is at most an instant away.
                if not is_over and engine.stop == math.inf:
                    self._hand_over(local, grid, self._request.job(clients, leases))
                    return self._follow(grid)
        return self.here()

    def _hand_over(self, local: LocalRun, grid: connection.Connection, job: Job) -> None:
        local.hand_over_records()
        local.engine.repartition(job.partition)
        head = Head(local.engine.reached, local.engine.events, local.engine.snapshot())
        grid.do(grid.submitter.submit(self._token, self._token, job, head))
        local.close()
        system.return_free_memory()

    def close(self) -> None:
        if self._local:
            self._local.close()
