"""A package that is ready to be given to a grid."""

import math
import re
import secrets
from dataclasses import dataclass

import msgspec

from aurora.grid.result import Report
from aurora.host import system
from aurora.kernel.partition import Partition
from aurora.kernel.shipping import Parcel
from aurora.protocol import blobs
from aurora.protocol.runs import LeaseId, Needs, Package, Sync

LONGEST_SUBJECT = 40


@dataclass(frozen=True)
class Job:
    parcel: Parcel
    report: Report
    needs: Needs
    units: int
    leases: int
    is_pinned: bool
    lookahead: float = math.inf
    links: list[tuple[int, int, float]] | None = None
    partition: Partition | None = None
    sync: Sync = "conservative"
    lps: int = 0
    saving_seconds: float = 0.0
    is_replayed: bool = False
    feeders: int = 0
    # Such as its first LP class or its function.
    subject: str = ""

    def new_id(self) -> str:
        """For a run that has not been given one. It says what the run is, and needs no quotes in a shell."""
        kind = "session" if self.feeders else "sweep" if self.report.is_sweep else "run"
        words = re.findall(r"\w+", self.subject[:LONGEST_SUBJECT])
        return "-".join([kind, *words, secrets.token_hex(4)])

    def package(self, run: str, is_alone: bool = False) -> Package:
        parcel, settings = self.parcel, self.report.settings
        return Package(
            code=blobs.describe(LeaseId(run, 0, 0), 0, "package", 0, parcel.code),
            model=blobs.describe(LeaseId(run, 0, 0), 0, "package", 1, parcel.model),
            python=system.PYTHON if parcel.has_bytecode else None,
            units=self.units,
            lookahead=self.lookahead,
            links=self.links,
            start=settings.start,
            until=settings.until,
            leases=self.leases,
            is_pinned=self.is_pinned,
            report=msgspec.msgpack.encode(self.report),
            needs=self.needs,
            is_tasks=self.report.tasks > 0,
            is_alone=is_alone,
            sync=self.sync,
            lps=self.lps,
            saving_seconds=self.saving_seconds,
            is_sweep=self.report.is_sweep,
            is_replayed=self.is_replayed,
            feeders=self.feeders,
        )
