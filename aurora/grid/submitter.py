"""The submitter's core: it uploads a package, follows its run and fetches what the run publishes."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from aurora.grid.progress import Progress, Watcher
from aurora.grid.result import Collector, Report, Result
from aurora.host import system
from aurora.kernel import shipping
from aurora.kernel.faults import Fault
from aurora.kernel.partition import Partition
from aurora.kernel.program import Program
from aurora.protocol import blobs
from aurora.protocol.core import Ask, GridError, Sleep, Steps, expect
from aurora.protocol.directory import Member, no_broker
from aurora.protocol.messages import (
    Blob,
    Cut,
    LeaseId,
    Message,
    Ok,
    Package,
    Refused,
    Remove,
    Reserve,
    Reserved,
    Status,
    Submit,
    Watch,
)

T = TypeVar("T")

# How long the grid's services may be missing. They may start in any order, and may restart.
PATIENCE_SECONDS = 60.0
PAST_ALL_CHUNKS = 2**62


@dataclass(frozen=True)
class Head:
    """The start of a run that the submitter has made itself."""

    reached: float
    events: int
    states: Iterable[tuple[int, bytes]]


@dataclass(frozen=True)
class Job:
    program: Program
    partition: Partition
    parcel: shipping.Parcel
    report: Report
    leases: int
    is_pinned: bool


class Submitter(Member):
    def __init__(self, broker: str, on_wait: Callable[[str], None] = lambda _: None) -> None:
        super().__init__(broker)
        self._on_wait = on_wait

    def _ask(self, message: Message, wanted: type[T]) -> Steps[T]:
        began_at, pause = self.now, 0.005
        while True:
            answer = yield Ask(self.proxy, message, patience_seconds=2.0)
            if answer is not None and not (isinstance(answer, Refused) and answer.for_now):
                return expect(answer, wanted)
            refusal = answer or self.refusal
            if refusal:
                reason = refusal.reason
            elif self.master:
                reason = "the master proxy does not answer"
            else:
                reason = no_broker(self.broker)
            if self.now - began_at > PATIENCE_SECONDS or (refusal and not refusal.for_now):
                raise GridError(reason)
            if self.now - began_at > 1.0:
                self._on_wait(reason)
            yield Sleep(pause := min(2 * pause, 0.25))

    def _track_store(self, question: Message, wanted: type[Reserved | Status]) -> Steps[Callable[[], str]]:
        """The state store's address, kept current until the calling task ends. It changes on a restart."""
        latest = yield from self._ask(question, wanted)

        def refresh() -> Steps[None]:
            nonlocal latest
            while True:
                yield Sleep(1.0)
                latest = yield from self._ask(question, wanted)

        self.spawn(refresh(), is_child=True)
        return lambda: latest.state_store

    def submit(self, run: str, run_id: str, job: Job, head: Head | None = None) -> Steps[None]:
        store = yield from self._track_store(Reserve(run, run_id), Reserved)

        def put(kind: Any, number: int, data: bytes) -> Steps[Blob]:
            return blobs.upload(self, store, blobs.describe(LeaseId(run, 0, 0), 0, kind, number, data), data)

        program, parcel = job.program, job.parcel
        links = job.partition.lookaheads(program.links) if program.links else None
        package = Package(
            code=(yield from put("package", 0, parcel.code)),
            model=(yield from put("package", 1, parcel.model)),
            python=system.PYTHON if parcel.has_bytecode else None,
            units=job.partition.units,
            lookahead=program.lookahead
            if links is None
            else min((link[2] for link in links), default=math.inf),
            links=links,
            start=program.settings.start,
            until=program.settings.until,
            leases=job.leases,
            is_pinned=job.is_pinned,
            report=msgspec.msgpack.encode(job.report),
        )
        cut = None
        if head:
            states = yield from self.together((put("state", *state) for state in head.states), blobs.AT_ONCE)
            cut = Cut(0, 0, head.reached, head.events, states)
        yield from self._ask(Submit(run, package, cut), Ok)

    def report(self, run_id: str) -> Steps[Report]:
        status = yield from self._ask(Watch(run_id, PAST_ALL_CHUNKS), Status)
        return msgspec.msgpack.decode(status.report, type=Report)

    def follow(self, run_id: str, collector: Collector, watcher: Watcher) -> Steps[Result]:
        seen, run, began_at = 0, None, self.now
        store = yield from self._track_store(Watch(run_id, PAST_ALL_CHUNKS), Status)
        while True:
            status = yield from self._ask(Watch(run_id, seen), Status)
            if status.run != (run := run or status.run):
                raise GridError(f"the run {run_id} was removed, and another has taken its ID")
            watcher(Progress(status.time, status.start, status.until, status.events, status.waiting_for))
            for chunk in status.chunks:
                collector.add(chunk.since, (yield from blobs.download(self, store, chunk.blob)))
            seen += len(status.chunks)
            if outcome := status.outcome:
                break
            yield Sleep(min(0.005 + (self.now - began_at) / 100, 0.1))
        if outcome.fault:
            raise msgspec.msgpack.decode(outcome.fault, type=Fault).error()
        if outcome.error:
            raise GridError(f"the run failed: {outcome.error}")
        downloads = (blobs.download(self, store, blob) for blob in outcome.finals)
        finals = yield from self.together(downloads, blobs.AT_ONCE)
        return collector.finish(
            finals, outcome.end_time, outcome.events, msgspec.structs.asdict(status.stats)
        )

    def remove(self, run_id: str) -> Steps[None]:
        yield from self._ask(Remove(run_id), Ok)
