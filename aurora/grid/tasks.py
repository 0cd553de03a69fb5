"""Running a task-parallel package."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec

from aurora.grid.attending import attend
from aurora.grid.jobs import Job
from aurora.grid.progress import watching
from aurora.grid.result import Report, Result
from aurora.host import environments, nodes, system
from aurora.host.errands import Capability
from aurora.kernel import shipping
from aurora.kernel.program import Settings
from aurora.model.reach import Reach
from aurora.model.tasks import Tasks
from aurora.protocol.core import GridError
from aurora.protocol.runs import Needs
from aurora.services import matching


@dataclass(frozen=True)
class TaskRequest:
    tasks: Tasks
    needs: Needs
    workers: int | None

    def standing_job(self) -> Job:
        tasks, needs = self.tasks, self.needs
        if not isinstance(tasks.plugin, type):
            needs = msgspec.structs.replace(needs, systems=list(tasks.plugin.libraries))
        parcel = shipping.parcel(tasks, Reach([tasks.plugin]))
        identity = hashlib.sha256(parcel.code + parcel.model).hexdigest()
        report = Report(Settings(until=float(tasks.units)), identity, {}, tasks.units)
        leases, is_pinned = self.workers or tasks.units, bool(self.workers)
        return Job(parcel, report, needs, tasks.units, leases, is_pinned, subject=needs.capability or "")

    def run(self, grid: str | None, out: Path, capability: Capability | None) -> Result:
        job = self.standing_job()
        if grid is None and (lack := matching.shortfall("", job.package("0"), nodes.profile(capability))):
            raise GridError(
                f"this machine {lack}; a client's ini file, given with -c, declares its capability"
            )
        with watching(True, "tasks") as watcher, attend(job.report, out, watcher) as attendance:
            if grid is not None:
                return attendance.on_standing_grid(grid, lambda: job)
            environments.insist(self.needs.requirements)
            return attendance.on_own_cores(
                lambda: job, min(self.workers or system.cores(), job.units), capability
            )
