"""The data of an embedded grid, which a run in this process can also write and resume from.

With a folder for results it is kept there until the run is over, and otherwise in temporary files.
"""

import contextlib
import functools
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np

from aurora import folders
from aurora.grid.jobs import Job
from aurora.grid.result import TICKET, Report
from aurora.host.disk import SqliteDisk, open_file
from aurora.kernel.partition import Partition
from aurora.protocol import blobs
from aurora.protocol.core import GridError
from aurora.protocol.messages import Retain
from aurora.protocol.runs import Chunk, Cut, LeaseId, Shard
from aurora.services.ledger import Entry, Ledger
from aurora.services.shelf import Shelf

FORMAT = 1
RUN = "run"


class Ticket(msgspec.Struct):
    format: int
    run: str
    compile: bool
    # Its ID on a standing grid.
    token: str | None = None


class Disks(NamedTuple):
    broker: SqliteDisk
    proxy: SqliteDisk
    states: SqliteDisk


class Depot:
    def __init__(self, report: Report, out: Path | None) -> None:
        self._report, self._path = report, out / TICKET if out else None
        self._stack = contextlib.ExitStack()
        self._chunks: list[Chunk] = []
        self.ticket: Ticket | None = None
        self.entry: Entry | None = None
        if self._path and self._path.exists():
            self.ticket = self._read_ticket(self._path)
            self.entry = next(Ledger(self.disks.proxy).entries(), None)
        if self.entry and self.entry.outcome and self.entry.outcome.error:
            # What ended it may have passed.
            self.entry.outcome = None
        # What this process runs itself is one epoch.
        self._lease, self._cut = LeaseId(RUN, self.entry.epoch + 1 if self.entry else 1, 0), 1

    @property
    def is_kept(self) -> bool:
        return self._path is not None

    def _read_ticket(self, path: Path) -> Ticket:
        ticket = msgspec.json.decode(path.read_bytes(), type=Ticket)
        if ticket.format > FORMAT:
            raise GridError(
                f"{path} has format {ticket.format}, from a later release of Aurora; upgrade this one"
            )
        if ticket.compile != self._report.settings.compile:
            raise FileExistsError(
                f"{path.parent} was written with compile={ticket.compile}; resume it the same way"
            )
        return ticket

    def write_ticket(self, run_id: str | None = None) -> None:
        if self._path:
            self.ticket = Ticket(FORMAT, self._report.identity, self._report.settings.compile, run_id)
            self._path.parent.mkdir(mode=0o700, exist_ok=True)
            folders.write_whole(self._path, msgspec.json.encode(self.ticket))

    @functools.cached_property
    def disks(self) -> Disks:
        if self.ticket is None:
            self.write_ticket()
        return Disks(*map(self._open, Disks._fields))

    def _open(self, name: str) -> SqliteDisk:
        disk = open_file(self._path.with_name(f"{name}.sqlite")) if self._path else SqliteDisk()
        if disk is None:
            self._stack.close()
            raise FileExistsError(f"another process is running in {self._path and self._path.parents[1]}")
        return self._stack.enter_context(contextlib.closing(disk))

    @functools.cached_property
    def shelf(self) -> Shelf:
        return Shelf(self.disks.states)

    def partition(self) -> Partition | None:
        if self.entry is None or (saved := self.disks.proxy.get("partition")) is None:
            return None
        return Partition(self.entry.package.units, np.frombuffer(saved, "<i4").astype(np.int32))

    def published(self) -> Iterator[tuple[float, bytes]]:
        for chunk in Ledger(self.disks.proxy).chunks(self.entry) if self.entry else ():
            yield chunk.since, self.shelf.read(chunk.blob)

    def keep_records(self, since: float, data: bytes) -> None:
        """The next cut will publish them. Only a folder needs them, for the run that resumes from it."""
        if self._path:
            blob = blobs.describe(self._lease, self._cut, "result", len(self._chunks), data)
            self._chunks.append(Chunk(since, self.shelf.write(blob, data)))
            self.disks.states.commit()

    def load(self, job: Job) -> Entry:
        """Make the job the grid's one run, from wherever it has got to."""
        disks, package = self.disks, job.package(RUN, is_alone=True)
        self.shelf.write(package.code, job.parcel.code)
        self.shelf.write(package.model, job.parcel.model)
        shard = Shard(package.units, [disks.states.name])
        self.entry = entry = self.entry or Entry(RUN, RUN, [shard], package, seats={disks.states.name: ""})
        entry.package = package
        if job.partition and self._path:
            disks.proxy.put("partition", job.partition.unit_of.astype("<i4").tobytes())
        self._commit(entry, [])
        return entry

    def save_cut(self, reached: float, events: int, states: Iterable[tuple[int, bytes]]) -> None:
        entry, lease, cut, units = self.entry, self._lease, self._cut, []
        assert entry is not None
        for unit, state in states:
            units.append(self.shelf.write(blobs.describe(lease, cut, "state", unit, state), state))
            self.disks.states.commit()
        entry.epoch, entry.cut = lease.epoch, Cut(lease.epoch, cut, reached, events, units)
        chunks, self._chunks, self._cut = self._chunks, [], cut + 1
        self._commit(entry, chunks)
        self.shelf.retain(Retain(RUN, lease.epoch, (lease.epoch, cut)))
        self.disks.states.commit()

    def _commit(self, entry: Entry, published: list[Chunk]) -> None:
        self.disks.states.commit()
        Ledger(self.disks.proxy).save(entry, published)
        self.disks.proxy.commit()

    def close(self, is_over: bool) -> None:
        self._stack.close()
        if self._path and self.ticket and is_over:
            shutil.rmtree(self._path.parent, ignore_errors=True)
