"""What a caller has asked for, checked and turned into a program and a job for a grid."""

import math
import operator
import typing
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from aurora.grid.jobs import Job
from aurora.grid.progress import Progress, Watcher
from aurora.grid.result import Report, owner_of
from aurora.kernel import compiled, native, shipping
from aurora.kernel.faults import Failed
from aurora.kernel.partition import Partition, partition
from aurora.kernel.program import Program, Settings
from aurora.model.model import Model
from aurora.protocol.runs import MOST_UNITS, Needs, Sync

MOST_WORKERS = 1024
UNITS_PER_CLIENT = 4
STANDING_CLIENTS = 16
# From this many LPs on, a model starts out spread over a standing grid, as it is slow to move.
LARGE_MODEL = 100_000
# With more links between units, the services are told only the least lookahead.
MOST_LINKS = 20_000
COMPILED_SAVING_SECONDS, PLAIN_SAVING_SECONDS = 60e-9, 2e-6


@dataclass(frozen=True)
class Request:
    program: Program
    report: Report
    workers: int | None
    units: int | None
    needs: Needs
    sync: Sync

    @property
    def saving_seconds(self) -> float:
        """About what optimism adds to each event."""
        is_compiled = all(sort.row or sort.spec.native for sort in self.program.sorts)
        return COMPILED_SAVING_SECONDS if is_compiled else PLAIN_SAVING_SECONDS

    def compile(self, watcher: Watcher) -> None:
        """Here and first, so that mistakes show at once and workers on this machine find the code cached."""
        if not native.is_core_cached():
            start, until = self.program.settings.start, self.program.settings.until
            watcher(Progress(start, start, until, 0, "the kernel to compile, once for this machine"))
        native.core()
        try:
            compiled.compile_ahead(self.program)
        except Failed as failure:
            raise failure.fault.error() from None

    def job(self, clients: int, leases: int, parts: Partition | None = None) -> Job:
        """Cut for a grid of about that many clients, to start on that many leases."""
        program = self.program
        parts = parts or partition(program, self.units or UNITS_PER_CLIENT * clients)
        links = parts.lookaheads(program.links) if program.links else None
        lookahead = program.lookahead if links is None else min((link[2] for link in links), default=math.inf)
        return Job(
            shipping.pack(program, parts),
            self.report,
            msgspec.structs.replace(self.needs, systems=program.platforms or self.needs.systems),
            parts.units,
            leases,
            bool(self.workers),
            lookahead,
            links if len(links or ()) <= MOST_LINKS else None,
            parts,
            self.sync,
            program.size,
            self.saving_seconds,
            program.is_replayed,
            subject=program.sorts[0].spec.name if program.sorts else "",
        )

    def standing_job(self) -> Job:
        clients = max(self.workers or 0, STANDING_CLIENTS)
        is_large = self.program.size >= LARGE_MODEL and self.program.lookahead
        return self.job(clients, self.workers or (clients if is_large else 1))


def _identity(program: Program, stored: object) -> str:
    """A folder from an earlier release keeps the one that it has."""
    former = program.identity(as_before=True) if stored else None
    return former if former and former == stored else program.identity()


def check(
    model: Model,
    until: float = math.inf,
    seed: int = 0,
    workers: int | None = None,
    units: int | None = None,
    sync: Sync = "auto",
    compile: bool = True,
    grid: Any = None,
    out: Any = None,
    start: float = 0.0,
    warmup: float | None = None,
    sample_every: float | None = None,
    trace: Iterable[int] = (),
    progress: Any = False,
    needs: Needs | None = None,
) -> Request:
    """Takes the arguments of aurora.run, and what a package asks of its clients."""
    if not isinstance(model, Model):
        raise TypeError(f"aurora.run() needs an aurora.Model, not {model!r:.60}")
    if sync not in typing.get_args(Sync):
        raise ValueError(f'sync must be "auto", "conservative" or "optimistic", not {sync!r}')
    if not (isinstance(progress, bool) or callable(progress)):
        raise TypeError(f"progress must be True, False or a function, not {progress!r:.60}")
    if not isinstance(trace, Iterable):
        raise TypeError(f"trace must be a list of LP ids, not {trace!r:.60}")
    fewest = 0 if grid is None else 1
    settings = Settings(
        float(until),
        str(whole("seed", seed)),
        bool(compile),
        # Adding zero turns -0.0 into 0.0.
        float(start) + 0.0,
        float(start if warmup is None else warmup),
        None if sample_every is None else float(sample_every),
        tuple(sorted({whole("a traced LP", lp, 0, model.size - 1) for lp in trace})),
    )
    workers = None if workers is None else whole("workers", workers, fewest, MOST_WORKERS)
    units = None if units is None else whole("units", units, 1, MOST_UNITS)
    program = Program(model, settings)
    # A rollback would replay an LP from the start.
    sync = "conservative" if sync == "auto" and program.is_replayed else sync
    # Only results that are kept need to say which run they are from.
    identity = "" if out is None and grid is None else _identity(program, out and owner_of(Path(out)))
    return Request(program, Report.of(program, identity), workers, units, needs or Needs(), sync)


def whole(name: str, value: Any, least: float = -math.inf, most: float = math.inf) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be a whole number, not {value!r:.60}") from None
    if not least <= number <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}, not {number:,}")
    return number
