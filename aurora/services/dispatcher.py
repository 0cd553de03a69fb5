"""Leases a task-parallel run's units. A finished task stays finished, and a failing one stops no others.

A sweep's units may be tiny and have no side effects. So they go in batches, and stragglers are run twice.
"""

import functools
import itertools
from collections import Counter, deque
from dataclasses import dataclass

from aurora.protocol.core import Sleep, Steps
from aurora.protocol.messages import HEARTBEAT_SECONDS, Message, Ok, Refused, TaskDone
from aurora.protocol.runs import BATCH_SECONDS, Chunk, LeaseId, Outcome, Totals
from aurora.services.holdback import name_units
from aurora.services.ledger import Entry
from aurora.services.roster import Client, Slot
from aurora.services.run import MOST_ATTEMPTS, Run
from aurora.services.sharing import Claim
from aurora.services.term import Term

UNITS_NAMED = 10
BATCH_GROWTH = 16
# A batch is a straggler after this many times the usual time, and this much more.
STRAGGLING, STRAGGLING_SECONDS = 1.5, 1.0
# Each crash costs a new process, so a sweep may have a few, and some more for each run that it has made.
FEW_CRASHES, CRASHES_PER_RUN, MOST_CRASHES = 30, 10, 3000
OPEN, DONE, FAILED = range(3)


@dataclass
class Attempt:
    number: int
    units: range
    homes: list[str]
    store: str
    began_at: float
    # Whether another attempt has the same units.
    is_twin: bool


class Dispatcher(Run):
    def __init__(self, term: Term, entry: Entry) -> None:
        super().__init__(term, entry)
        self._states, self._done = bytearray(0 if entry.outcome else entry.package.units), 0
        for chunk in term.ledger.chunks(entry, range(0) if entry.outcome else None):
            self._mark_done(range(chunk.blob.number, chunk.blob.number + chunk.units))
        # These may hold units that have been done meanwhile.
        self._queue = deque([range(len(self._states))])
        self._attempts: dict[Slot, Attempt] = {}
        self._numbers = itertools.count()
        self._batch, self._usual_seconds = 1, 0.0
        self._failures: Counter[int] = Counter()
        self._crashes = 0
        self._failed: dict[int, Outcome] = {}
        self._task = None if entry.outcome else term.spawn(self._dispatch())

    def _mark_done(self, units: range) -> None:
        self._done += len(units) - self._states.count(DONE, units.start, units.stop)
        self._states[units.start : units.stop] = [DONE] * len(units)

    def _open_part(self, units: range) -> range:
        """From the first of them that is still to do."""
        first = self._states.find(OPEN, units.start, units.stop)
        return range(first, units.stop) if first >= 0 else range(0)

    def claim(self, clients: list[Client]) -> Claim:
        package = self.entry.package
        # A copy must go to another client, whichever cores the sharing picks first.
        spare = sum(len(slot.client.slots) for slot in self._stragglers())
        left = self._states.count(OPEN) if self._queue else len(self._attempts)
        wanted = max(left, len(self._attempts)) + spare
        wanted = min(wanted, package.leases) if package.is_pinned else wanted
        return Claim(self.entry.run, clients, wanted, 0, package.needs.unit_bytes, False)

    def fits(self, rooms: dict[Slot, int]) -> bool:
        return True

    def progress(self) -> tuple[float, int]:
        done = (
            self._done if self._states else max(self.entry.chunks, (self.entry.outcome or Outcome()).events)
        )
        return done, done

    def waiting_for(self) -> str | None:
        return self.lack_of_clients() if self._queue and not self._attempts else None

    def held_back_by(self) -> str | None:
        if not self._attempts:
            return None
        slot, oldest = min(self._attempts.items(), key=lambda item: item[1].began_at)
        seconds = self.term.core.now - oldest.began_at
        return f"{name_units(oldest.units)} on {slot.name}: the longest running, at {seconds:,.0f} s"

    def holder(self, lease: LeaseId) -> Slot | None:
        held = (slot for slot, attempt in self._attempts.items() if attempt.number == lease.number)
        return next(held, None) if lease.epoch == self.entry.epoch else None

    def _dispatch(self) -> Steps[None]:
        unit_bytes = self.entry.package.needs.unit_bytes
        self.next_epoch()
        while OPEN in self._states:
            shards = self.keeper.addresses()
            for slot, attempt in list(self._attempts.items()):
                if shards and attempt.store != shards[0].stores[0]:
                    self.on_lease_lost(slot, None)
                elif not self._open_part(attempt.units):
                    del self._attempts[slot]
            idle = [slot for slot in self.rooms if slot not in self._attempts]
            for slot in idle:
                if (
                    shards
                    and self.can_take(slot, unit_bytes)
                    and (units := self._take() or self._copy_for(slot))
                ):
                    number, home, now = next(self._numbers), shards[0].stores[0], self.term.core.now
                    is_twin = any(each.is_twin and each.units == units for each in self._attempts.values())
                    self._attempts[slot] = Attempt(number, units, self.keeper.homes(), home, now, is_twin)
                    slot.held_bytes = unit_bytes
                    self.lease(slot, number, shards, units)
            self.hold(list(self._attempts))
            yield Sleep(HEARTBEAT_SECONDS / 5, self)
        self.end(self._outcome())

    def _take(self) -> range:
        while self._queue:
            if units := self._open_part(self._queue.popleft()):
                # Batches shrink towards the end, so that all cores finish together.
                share = -(-(len(self._states) - self._done) // (2 * len(self.rooms)))
                size = min(self._batch, share)
                if len(units) > size:
                    self._queue.appendleft(units[size:])
                return units[:size]
        return range(0)

    def _stragglers(self) -> list[Slot]:
        if self._queue or not self.entry.package.is_sweep:
            return []
        due_at = self.term.core.now - STRAGGLING * self._usual_seconds - STRAGGLING_SECONDS
        return [slot for slot, each in self._attempts.items() if each.began_at < due_at and not each.is_twin]

    def _copy_for(self, idle: Slot) -> range:
        """The same machine would be no faster, but it can take the units that wait behind a slow one."""
        for slot in self._stragglers():
            attempt = self._attempts[slot]
            if len(attempt.units) > 1:
                self._queue.append(attempt.units[1:])
                attempt.units, self._batch = attempt.units[:1], 1
                return self._take()
            if slot.client is not idle.client:
                attempt.is_twin = True
                return attempt.units
        return range(0)

    def _outcome(self) -> Outcome:
        units = self.entry.package.units
        failed = {unit: blame for unit, blame in sorted(self._failed.items()) if self._states[unit] == FAILED}
        if not failed:
            return Outcome(units, units)
        if (first := next(iter(failed.values()))).fault:
            return first
        whys = {unit: f"failed {MOST_ATTEMPTS} times; last, {blame.error}" for unit, blame in failed.items()}
        lines = [f"unit {unit} {why}" for unit, why in itertools.islice(whys.items(), UNITS_NAMED)]
        if len(failed) > UNITS_NAMED:
            lines.append(f"So did {len(failed) - UNITS_NAMED:,} more.")
        return Outcome(
            error="\n".join(lines), failed=list(whys.items()) if self.entry.package.is_sweep else []
        )

    def on_report(self, report: TaskDone) -> Message:
        slot = self.holder(report.lease)
        if not isinstance(report, TaskDone) or slot is None:
            return Refused("that is not this lease's task")
        attempt, lease = self._attempts[slot], slot.assignment.lease
        if report.files.number != attempt.units.start or not (lease and report.units <= lease.units):
            return Refused("that is not this lease's task")
        if report.files.kind != "result":
            return Refused("the report is not well formed")
        del self._attempts[slot]
        if rest := attempt.units[report.units :]:
            self._queue.appendleft(rest)
        if self.entry.package.is_sweep:
            fitting = report.units * BATCH_SECONDS / max(report.seconds, BATCH_SECONDS / BATCH_GROWTH)
            self._batch = max(int(fitting), 1)
            self._usual_seconds += (report.seconds - self._usual_seconds) / min(self.entry.chunks + 1, 16)
        self.keeper.commit([report.files], attempt.homes, functools.partial(self._commit, slot, report))
        self.term.core.wake(self)
        return Ok()

    def _commit(self, slot: Slot, report: TaskDone, is_safe: bool) -> None:
        units = range(report.files.number, report.files.number + report.units)
        if not is_safe:
            self._queue.appendleft(units)
        elif self.entry.outcome is None and self._open_part(units):
            before = self._done
            self._mark_done(units)
            self.credit(slot.client.name, Totals(events=self._done - before, state_bytes=report.files.size))
            self.keeper.save([Chunk(0.0, report.files, report.units)])
        self.term.core.wake(self)

    def on_lease_lost(self, slot: Slot, blame: Outcome | None) -> None:
        self.rooms = {each: room for each, room in self.rooms.items() if each is not slot}
        self.term.reshare()
        self.term.core.wake(self)
        if (attempt := self._attempts.pop(slot, None)) is None:
            return
        self.entry.stats.leases_lost += 1
        units, lease = attempt.units, slot.assignment.lease
        if blame:
            self._crashes += 1
            self._failures[units.start] += bool(lease and lease.units == 1)
            self.set_aside(slot.client, f"is set aside for now, since {blame.error}")
        if (
            blame
            and self.entry.package.is_sweep
            and self._crashes > min(FEW_CRASHES + CRASHES_PER_RUN * self._done, MOST_CRASHES)
        ):
            error = f"{self._crashes:,} attempts have failed; last, {blame.error}"
            self.end(Outcome(error=error, failed=[(units.start, error)]))
        elif blame and self._failures[units.start] >= MOST_ATTEMPTS:
            self._failed[units.start] = blame
            self._states[units.start] = self._states[units.start] or FAILED
        else:
            # Halved, to find the culprit. At the back, so that a broken client cannot use up its attempts.
            half = len(units) // 2 if blame else 0
            self._queue.extend(filter(None, [units[:half], units[half:]]))

    def suspend(self) -> None:
        self.term.core.cancel(self._task)
        self._attempts.clear()
