"""Where a sweep's runs are made: in this process, on this machine's cores, or on a standing grid."""

import dataclasses
import functools
import os
import pickle
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from aurora.experiments.journal import Journal
from aurora.experiments.study import Expedition, Row, Study, Trial
from aurora.grid.attending import attend
from aurora.grid.jobs import Job
from aurora.grid.result import Report
from aurora.grid.submitter import TasksFailed
from aurora.host import system
from aurora.kernel import shipping
from aurora.kernel.program import Settings
from aurora.model.errors import CannotTravel
from aurora.model.values import PROTOCOL
from aurora.protocol.runs import Needs

# Told of progress, with what the sweep is waiting for, if anything.
Show = Callable[[str | None], None]

TRIALS_AT_ONCE = 10_000


@dataclass
class Venue:
    study: Study
    journal: Journal
    workers: int | None
    grid: str | os.PathLike[str] | None
    out: Path | None
    files: dict[str, bytes]
    requirements: list[str]
    stats: dict[str, float] = field(default_factory=lambda: {"clients_used": 0, "leases_lost": 0})

    def run(self, trials: list[Trial], show: Show) -> None:
        """Some may be left, if a standing grid still had an earlier job for the folder."""
        if self.workers != 0:
            try:
                return self._on_a_grid(trials, show)
            except CannotTravel:
                if self.workers or self.grid is not None:
                    raise
                # Nobody has asked that it should.
                self.workers = 0
        done = 0
        while done < len(trials):
            self.journal.keep(rows := self.study.attempt(trials[done : done + TRIALS_AT_ONCE]))
            done += len(rows)
            show(None)
        return None

    def _on_a_grid(self, trials: list[Trial], show: Show) -> None:
        report, workers = Report(Settings(until=float(len(trials))), "", {}, len(trials), True), self.workers

        @functools.cache
        def job() -> Job:
            modules = frozenset(() if self.grid is None else (each.name for each in pkgutil.iter_modules()))
            away = dataclasses.replace(self.study, at_home=modules)
            study = shipping.pack_with_globals(away, [self.study.function, *self._objects()])
            expedition = Expedition(study.model, trials, None if self.grid is None else self.files)
            parcel = dataclasses.replace(study, model=pickle.dumps(expedition, PROTOCOL))
            needs = Needs(requirements=self.requirements)
            leases, subject = workers or len(trials), getattr(self.study.function, "__name__", "")
            return Job(parcel, report, needs, len(trials), leases, bool(workers), subject=subject)

        out = None if self.grid is None else self.out
        try:
            with attend(report, out, lambda now: show(now.waiting_for), self.journal) as attendance:
                if self.grid is None:
                    result = attendance.on_own_cores(job, min(workers or system.cores(), len(trials)))
                else:
                    result = attendance.on_standing_grid(self.grid, job)
            stats = result.stats
        except TasksFailed as error:
            # Unless the job was an earlier sweep's, whose units were other runs.
            rows = [
                Row(self.study.keys[index], k, error.units.get(unit, f"it was given up, since {error}"))
                for unit, (index, k, _) in enumerate(trials if job.cache_info().currsize else ())
            ]
            self.journal.keep(rows)
            stats = error.stats
        self.stats["clients_used"] = max(self.stats["clients_used"], stats["clients_used"])
        self.stats["leases_lost"] += stats["leases_lost"]

    def _objects(self) -> list[object]:
        return list({id(value): value for point in self.study.points for value in point.values()}.values())
