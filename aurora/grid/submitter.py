"""The submitter's core: it uploads a package, follows its run and fetches what the run publishes."""

import math
from collections.abc import Callable
from typing import TypeVar

import msgspec

from aurora.grid.jobs import Job
from aurora.grid.progress import Progress, Watcher
from aurora.grid.result import Collecting, Report, Result
from aurora.kernel.faults import Fault
from aurora.protocol import blobs
from aurora.protocol.core import Ask, GridError, Sleep, Steps, expect
from aurora.protocol.directory import Member, no_broker
from aurora.protocol.messages import (
    MOVED,
    Message,
    Ok,
    Refused,
    Reserve,
    Reserved,
    Standing,
    Status,
    Submit,
    Watch,
)
from aurora.protocol.runs import Blob, Chunk

T = TypeVar("T")

# How long the grid's services may be missing, until it has the run. They may start in any order.
PATIENCE_SECONDS = 60.0
# A shorter wait is not worth a word.
QUIET_SECONDS = 2.0
# Long enough for the master to have given a new run its cores.
SHARING_SECONDS = 0.4
PAST_ALL_CHUNKS = 2**62
CLIENTS_NAMED = 20


class RunFailed(GridError):
    """It has failed or been cancelled. Whatever it had published has been fetched."""


class TasksFailed(RunFailed):
    """These of a sweep's units have failed, and perhaps all that have published nothing."""

    def __init__(self, message: str, units: dict[int, str], stats: dict[str, float]) -> None:
        super().__init__(message)
        self.units, self.stats = units, stats


def why_waiting(standing: Standing) -> str:
    unfit = [f"\n  {name} {why}" for name, why in sorted(standing.unfit.items())[:CLIENTS_NAMED]]
    if len(standing.unfit) > CLIENTS_NAMED:
        unfit.append(f"\n  and {len(standing.unfit) - CLIENTS_NAMED:,} more, which `aurora status` lists")
    return f"{standing.id} needs {standing.waiting_for}{''.join(unfit)}"


def pause_seconds(age: float, since: float, now: Standing) -> float:
    """Between looks at a run. Each may hold up its workers, so they are rare while its end is far."""
    is_timed = since < now.time < now.until < math.inf and not now.is_tasks
    left = age * (now.until - now.time) / (now.time - since) if is_timed else 0.0
    return max(min(0.005 + age / 100, 0.1), min(left / 4, age / 4, 0.25))


class Submitter(Member):
    def __init__(self, broker: str, on_note: Callable[[str], None] = lambda _: None) -> None:
        super().__init__(broker)
        self.on_note = on_note

    def _on_wait(self, reason: str) -> None:
        self.on_note(f"Waiting: {reason}")

    def ask(
        self, message: Message, patience_seconds: float = PATIENCE_SECONDS, of_broker: bool = False
    ) -> Steps[Message]:
        """The master's answer, or the broker's, once it is not a refusal for now."""
        began_at, pause = self.now, 0.002
        while True:
            answer: Message | None = yield Ask(
                self.broker if of_broker else self.proxy, message, patience_seconds=2.0
            )
            if answer is not None and not (isinstance(answer, Refused) and answer.for_now):
                return answer
            refusal = answer if isinstance(answer, Refused) else self.refusal
            if refusal:
                reason = refusal.reason
            elif self.master and not of_broker:
                reason = f"the master proxy, {self.master.name}, does not answer"
            else:
                reason = no_broker(self.broker)
            if self.now - began_at > patience_seconds or (refusal and not refusal.for_now):
                raise GridError(reason)
            if self.now - began_at > 1.0:
                self._on_wait(reason)
            yield Sleep(pause := min(2 * pause, 0.25))

    def status(
        self, run_id: str, seen: int = PAST_ALL_CHUNKS, patience_seconds: float = math.inf
    ) -> Steps[Status]:
        return expect((yield from self.ask(Watch(run_id, seen), patience_seconds)), Status)

    def submit(self, run: str, run_id: str, job: Job) -> Steps[None]:
        package, parcel = job.package(run), job.parcel
        size = package.code.size + package.model.size
        # Tasks have no checkpoints to spread or to make room for.
        states = (1, 0) if package.is_tasks else (package.units, package.needs.unit_bytes)
        request = Reserve(run, run_id, *states, size)

        def upload(place: Reserved) -> Steps[None]:
            for blob, data in ((package.code, parcel.code), (package.model, parcel.model)):
                yield from blobs.upload(self, place.shards[0].stores[0], blob, data)
            self.wake(request)

        # The master says Ok to this once it has the package, and it is safe.
        while not isinstance(place := (yield from self.ask(request)), Ok):
            task = self.spawn(upload(reserved := expect(place, Reserved)), is_child=True)
            while place == reserved and not task.is_done:
                yield Sleep(1.0, request)
                place = place if task.is_done else (yield from self.ask(request))
            self.cancel(task)
            if (
                place == reserved
                and (answer := (yield from self.ask(Submit(run, reserved.ticket, package)))) != MOVED
            ):
                expect(answer, Ok)
                return

    def report(self, run_id: str) -> Steps[Report]:
        status = yield from self.status(run_id, patience_seconds=PATIENCE_SECONDS)
        return msgspec.msgpack.decode(status.report, type=Report)

    def first_news(self, run_id: str) -> Steps[Standing]:
        """Where a new run stands, once clients have had a moment to try it."""
        began_at = self.now
        while True:
            standing = (yield from self.status(run_id, patience_seconds=PATIENCE_SECONDS)).standing
            is_untried = standing.state == "running" and not standing.events
            if self.now - began_at > (2 * QUIET_SECONDS if is_untried else SHARING_SECONDS):
                return standing
            yield Sleep(0.05)

    def follow(self, run_id: str, collector: Collecting, watcher: Watcher, seen: int = 0) -> Steps[Result]:
        """The run is safe with the grid, so this outwaits any failure."""
        status = first = yield from self.status(run_id, seen)
        began_at = moved_at = self.now
        last: list[Chunk] = []

        def note(latest: Status) -> None:
            if latest.run != first.run:
                raise GridError(f"the run {run_id} was removed, and another has taken its ID")
            first.stores = latest.stores

        def keep_up() -> Steps[None]:
            """Stores may move or vanish during a download."""
            while True:
                yield Sleep(1.0)
                latest = yield from self.status(run_id)
                note(latest)
                if latest.outcome and not latest.stores:
                    absence = f"the state store with the results of {run_id} is away"
                    if latest.outcome.error and collector.keeps_parts:
                        raise GridError(f"{absence}, and the run has ended: {latest.outcome.error}")
                    raise_if_failed(latest)
                    self._on_wait(absence)

        def download(blob: Blob) -> Steps[bytes]:
            choices = [lambda at=at: first.stores[at] if first.stores else None for at in (0, -1)]
            return blobs.download(self, choices, blob)

        self.spawn(keep_up(), is_child=True)
        while True:
            note(status)
            now = status.standing
            watcher(Progress(now.time, now.start, now.until, now.events, now.waiting_for))
            if now.note:
                self.on_note(f"Slow: {now.note}")
            if not now.waiting_for:
                moved_at = self.now
            elif self.now - moved_at > QUIET_SECONDS:
                self._on_wait(why_waiting(now))
            # Each answer repeats the last chunk, which shows that the history is still the same.
            if status.chunks[: len(last)] != last and (status.chunks or status.outcome):
                raise_if_failed(status)
                raise GridError(f"the proxy that had published part of {run_id} is lost; fetch it again")
            fresh = status.chunks[len(last) :]
            for chunk in fresh if now.state not in ("failed", "cancelled") or collector.keeps_parts else ():
                collector.add(chunk.since, (yield from download(chunk.blob)))
            seen, last = seen + len(fresh), fresh[-1:] or last
            if outcome := status.outcome:
                raise_if_failed(status)
                finals = yield from self.together(map(download, outcome.finals), blobs.AT_ONCE)
                return collector.finish(
                    finals, outcome.end_time, outcome.events, msgspec.structs.asdict(now.stats)
                )
            yield Sleep(pause_seconds(self.now - began_at, first.standing.time, now))
            status = yield from self.status(run_id, seen - len(last))


def raise_if_failed(status: Status) -> None:
    if status.outcome and status.outcome.fault:
        raise msgspec.msgpack.decode(status.outcome.fault, type=Fault).error()
    if status.outcome and status.outcome.failed:
        stats = msgspec.structs.asdict(status.standing.stats)
        raise TasksFailed(f"the run failed: {status.outcome.error}", dict(status.outcome.failed), stats)
    if status.outcome and status.outcome.error:
        verb = "has no result" if status.outcome.is_cancelled else "failed"
        raise RunFailed(f"the run {verb}: {status.outcome.error}")
