"""Leases a task-parallel run's units one at a time. A finished task stays finished.

A unit that keeps failing does not stop the others, whose files are still collected.
"""

import functools
import itertools
from collections import Counter, deque
from dataclasses import dataclass

from aurora.protocol.core import Sleep, Steps
from aurora.protocol.messages import HEARTBEAT_SECONDS, Message, Ok, Refused, TaskDone
from aurora.protocol.runs import Chunk, LeaseId, Outcome, Totals
from aurora.services.ledger import Entry
from aurora.services.roster import Client, Slot
from aurora.services.run import MOST_ATTEMPTS, Run
from aurora.services.sharing import Claim
from aurora.services.term import Term

UNITS_NAMED = 10


@dataclass
class Attempt:
    number: int
    unit: int
    homes: list[str]
    store: str


class Dispatcher(Run):
    def __init__(self, term: Term, entry: Entry) -> None:
        super().__init__(term, entry)
        done = {chunk.blob.number for chunk in term.ledger.chunks(entry, range(0) if entry.outcome else None)}
        self._queue = deque(
            unit for unit in range(0 if entry.outcome else entry.package.units) if unit not in done
        )
        self._attempts: dict[Slot, Attempt] = {}
        self._numbers = itertools.count()
        self._failures: Counter[int] = Counter()
        self._failed: dict[int, Outcome] = {}
        self._task = None if entry.outcome else term.spawn(self._dispatch())

    def claim(self, clients: list[Client]) -> Claim:
        package, left = self.entry.package, len(self._queue) + len(self._attempts)
        wanted = min(left, package.leases) if package.is_pinned else left
        return Claim(self.entry.run, clients, wanted, 0, package.needs.unit_bytes, False)

    def fits(self, rooms: dict[Slot, int]) -> bool:
        return True

    def progress(self) -> tuple[float, int]:
        return self.entry.chunks, self.entry.chunks

    def waiting_for(self) -> str | None:
        return self.lack_of_clients() if self._queue and not self._attempts else None

    def holder(self, lease: LeaseId) -> Slot | None:
        held = (slot for slot, attempt in self._attempts.items() if attempt.number == lease.number)
        return next(held, None) if lease.epoch == self.entry.epoch else None

    def _dispatch(self) -> Steps[None]:
        entry, unit_bytes = self.entry, self.entry.package.needs.unit_bytes
        self.next_epoch()
        while entry.chunks + len(self._failed) < entry.package.units:
            shards = self.keeper.addresses()
            for slot, attempt in list(self._attempts.items()):
                if shards and attempt.store != shards[0].stores[0]:
                    self.on_lease_lost(slot, None)
            for slot in self.rooms:
                if shards and self._queue and slot not in self._attempts and self.can_take(slot, unit_bytes):
                    unit, number = self._queue.popleft(), next(self._numbers)
                    self._attempts[slot] = Attempt(number, unit, self.keeper.homes(), shards[0].stores[0])
                    slot.held_bytes = unit_bytes
                    self.lease(slot, number, shards, unit)
            self.hold(list(self._attempts))
            yield Sleep(HEARTBEAT_SECONDS / 5, self)
        self.end(self._outcome())

    def _outcome(self) -> Outcome:
        units = self.entry.package.units
        if not self._failed:
            return Outcome(units, units)
        first, *others = sorted(self._failed)
        if self._failed[first].fault:
            return self._failed[first]
        named = [first, *others][:UNITS_NAMED]
        lines = [
            f"unit {unit} failed {MOST_ATTEMPTS} times; last, {self._failed[unit].error}" for unit in named
        ]
        if len(self._failed) > UNITS_NAMED:
            lines.append(f"So did {len(self._failed) - UNITS_NAMED:,} more.")
        return Outcome(error="\n".join(lines))

    def on_report(self, report: TaskDone) -> Message:
        slot = self.holder(report.lease)
        if (
            not isinstance(report, TaskDone)
            or slot is None
            or report.files.number != self._attempts[slot].unit
        ):
            return Refused("that is not this lease's task")
        if report.files.kind != "result":
            return Refused("the report is not well formed")
        attempt = self._attempts.pop(slot)
        self.keeper.commit([report.files], attempt.homes, functools.partial(self._commit, slot, report))
        self.term.core.wake(self)
        return Ok()

    def _commit(self, slot: Slot, report: TaskDone, is_safe: bool) -> None:
        if not is_safe:
            self._queue.appendleft(report.files.number)
        elif self.entry.outcome is None:
            self.credit(slot.client.name, Totals(events=1, state_bytes=report.files.size))
            self.keeper.save([Chunk(0.0, report.files)])
        self.term.core.wake(self)

    def on_lease_lost(self, slot: Slot, blame: Outcome | None) -> None:
        self.rooms = {each: room for each, room in self.rooms.items() if each is not slot}
        self.term.reshare()
        self.term.core.wake(self)
        if (attempt := self._attempts.pop(slot, None)) is None:
            return
        self.entry.stats.leases_lost += 1
        if blame:
            self._failures[attempt.unit] += 1
            self.set_aside(slot.client, f"is set aside for now, since {blame.error}")
        if blame and self._failures[attempt.unit] == MOST_ATTEMPTS:
            self._failed[attempt.unit] = blame
        else:
            # At the back, so that a broken client cannot use up one unit's attempts.
            self._queue.append(attempt.unit)

    def suspend(self) -> None:
        self.term.core.cancel(self._task)
        self._attempts.clear()
