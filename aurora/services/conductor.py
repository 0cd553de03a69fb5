"""Takes one run from its last cut to its end, in as many epochs as that needs.

An epoch is one set of leases. Whatever ends it early, be it a lost client, an overshot stop or a
better placement, the next one starts from the last committed cut. So a result is one history.
"""

import math
from dataclasses import dataclass, field

from aurora.protocol.blobs import Store
from aurora.protocol.core import Ask, Core, Sleep, Steps, Task, log
from aurora.protocol.messages import (
    SILENCE_SECONDS,
    Chunk,
    Cut,
    CutSaved,
    Drop,
    Lease,
    LeaseId,
    Open,
    Outcome,
    Pace,
    Retain,
    Steer,
)
from aurora.services import placement
from aurora.services.ledger import Entry, Ledger
from aurora.services.roster import Client, Roster

POLL_SECONDS = 0.05
# A cut every so often, or less often if cuts would take more than this share of the time.
CUT_SECONDS = 2.0
CUT_SHARE = 0.03
# How long a run that asks for a number of clients waits for them, before it starts with fewer.
MUSTER_SECONDS = 5.0
MOST_CRASHES = 3


@dataclass
class Epoch:
    clients: list[Client]
    state_store: str
    message_store: str
    # Where it began.
    events: int
    reached: float
    pace: Pace = field(default_factory=Pace)
    cuts_wanted: int = 0
    cuts_committed: int = 0
    cut_due_at: float = math.inf
    # The cut that ends it, when a better placement is known.
    move_at: int | None = None
    saved: dict[int, dict[int, CutSaved]] = field(default_factory=dict)


class Conductor:
    def __init__(
        self, core: Core, address: str, term: int, roster: Roster, ledger: Ledger, entry: Entry
    ) -> None:
        self.entry = entry
        self.epoch: Epoch | None = None
        self.waiting_for: str | None = None
        self._core, self._address, self._term, self._roster, self._ledger = (
            core,
            address,
            term,
            roster,
            ledger,
        )
        self._placement = placement.Placement(entry.package)
        self._barrier = math.inf
        self._crashes = 0
        self._cut_cost_seconds = 0.0
        self._task: Task | None = None if entry.outcome else core.spawn(self._conduct())

    @property
    def progress(self) -> tuple[float, int]:
        """Simulated time and events so far."""
        entry, epoch = self.entry, self.epoch
        if epoch:
            return max(epoch.pace.time, epoch.reached), epoch.events + epoch.pace.events
        if entry.outcome:
            return entry.outcome.end_time, entry.outcome.events
        return (entry.cut.reached, entry.cut.events) if entry.cut else (entry.package.start, 0)

    def state_store(self) -> str | None:
        return self._roster.stores("state", self._core.now).get(self.entry.state_store)

    def holds(self, lease: LeaseId) -> bool:
        return (
            self.epoch is not None
            and lease.epoch == self.entry.epoch
            and lease.number < len(self.epoch.clients)
        )

    def _conduct(self) -> Steps[None]:
        epoch = yield from self._muster()
        yield from self._open(epoch)
        entry, core = self.entry, self._core
        while True:
            if epoch.cuts_wanted == epoch.cuts_committed and (epoch.move_at or core.now >= epoch.cut_due_at):
                epoch.cuts_wanted += 1
            steer = Steer(entry.run, entry.epoch, epoch.cuts_wanted)
            pace = yield Ask(epoch.message_store, steer, patience_seconds=SILENCE_SECONDS)
            if not isinstance(pace, Pace) or self.state_store() != epoch.state_store:
                return self._return_to_cut()
            epoch.pace = pace
            if pace.failure:
                return self.end(Outcome(fault=pace.failure.fault))
            if pace.stop < math.inf:
                self._barrier = pace.stop
            if pace.is_overshot:
                return self._return_to_cut()
            if pace.rounds and epoch.cut_due_at == math.inf:
                self._schedule_cut(epoch)
            if epoch.move_at is None:
                clients = len(self._roster.usable(entry.run, entry.package.python))
                move_seconds = 0.3 + 2 * self._cut_cost_seconds
                if self._placement.should_move(pace, len(epoch.clients), clients, core.now, move_seconds):
                    epoch.move_at = epoch.cuts_committed + 1
            yield Sleep(POLL_SECONDS)

    def _muster(self) -> Steps[Epoch]:
        entry, core, package = self.entry, self._core, self.entry.package
        enough_at = core.now + (MUSTER_SECONDS if package.is_pinned and not entry.epoch else 0.0)
        while True:
            state_store, message_stores = self.state_store(), self._roster.stores("message", core.now)
            clients = self._roster.usable(entry.run, package.python)[: self._placement.wanted]
            if state_store is None or not message_stores:
                self.waiting_for = "a message store" if state_store else "its state store"
            elif len(clients) < (self._placement.wanted if core.now < enough_at else 1):
                self.waiting_for = "an idle client" + (
                    f" with Python {package.python}" if package.python else ""
                )
            else:
                break
            self._take([])
            yield Sleep(POLL_SECONDS / 5)
        self.waiting_for = None
        self._take(clients)
        message_store = sorted(message_stores.values())[sum(entry.run.encode()) % len(message_stores)]
        reached, events = self.progress
        return Epoch(clients, state_store, message_store, events, reached)

    def _take(self, clients: list[Client]) -> None:
        """Make these the run's clients, and let any others go."""
        kept = {client.name for client in clients}
        for client in self._roster.clients.values():
            if client.name in kept:
                client.run = self.entry.run
            elif client.run == self.entry.run:
                client.run = None
                self._assign(client, None)

    def _assign(self, client: Client, lease: Lease | None) -> None:
        client.assignment = self._roster.assignment(lease)
        self._core.tell(client.peer, client.assignment)

    def _open(self, epoch: Epoch) -> Steps[None]:
        entry, package, cut = self.entry, self.entry.package, self.entry.cut
        # A later master's epochs are above all of an earlier one's, even those it never heard of.
        entry.epoch = max(entry.epoch + 1, self._term << 32)
        entry.clients |= {client.name for client in epoch.clients}
        entry.stats.clients_used = len(entry.clients)
        self.epoch = epoch
        log.info("Run %s: on %d client(s) from time %g", entry.id, len(epoch.clients), epoch.reached)
        self._placement.restart()
        self._commit([])
        holders = placement.holders(package.units, len(epoch.clients))
        links = placement.links_between(package, holders)
        plan = Open(
            entry.run, entry.epoch, len(epoch.clients), package.lookahead, links, package.until, self._barrier
        )
        yield Ask(epoch.message_store, plan, patience_seconds=SILENCE_SECONDS)

        leases = [
            Lease(
                LeaseId(entry.run, entry.epoch, number),
                package.code,
                package.model,
                holders,
                cut.reached if cut else None,
                {},
                self._address,
                epoch.state_store,
                epoch.message_store,
            )
            for number in range(len(epoch.clients))
        ]
        for unit, blob in enumerate(cut.units if cut else ()):
            leases[holders[unit]].states[unit] = blob
        for client, lease in zip(epoch.clients, leases, strict=True):
            self._assign(client, lease)

    def _schedule_cut(self, epoch: Epoch) -> None:
        epoch.cut_due_at = self._core.now + max(CUT_SECONDS, self._cut_cost_seconds / CUT_SHARE)

    def on_cut_saved(self, part: CutSaved) -> None:
        epoch, entry = self.epoch, self.entry
        assert epoch is not None
        if part.cut <= epoch.cuts_committed:
            return
        by_lease = epoch.saved.setdefault(part.cut, {})
        by_lease[part.lease.number] = part
        # Each lease reports its cuts in order, so they complete in order.
        if len(by_lease) < len(epoch.clients):
            return
        parts = [each for _, each in sorted(epoch.saved.pop(part.cut).items())]
        floor = entry.cut.reached if entry.cut else entry.package.start
        chunks = [Chunk(max(chunk.since, floor), chunk.blob) for each in parts for chunk in each.chunks]
        chunks.sort(key=lambda chunk: chunk.since)
        states = {unit: blob for each in parts for unit, blob in each.states.items()}
        reached, events = (
            max(each.reached for each in parts),
            epoch.events + sum(each.events for each in parts),
        )
        if failures := [each.failure for each in parts if each.failure]:
            self.end(Outcome(fault=min(failures, key=lambda failure: failure.order).fault))
            return

        entry.cut = Cut(entry.epoch, part.cut, reached, events, [blob for _, blob in sorted(states.items())])
        if part.final:
            self.end(Outcome(reached, events, [each.final for each in parts if each.final]), chunks)
            return
        entry.stats.cuts += 1
        epoch.cuts_committed, self._crashes = part.cut, 0
        self._cut_cost_seconds = max(each.seconds for each in parts)
        self._schedule_cut(epoch)
        self._commit(chunks)
        if epoch.move_at == part.cut:
            entry.stats.moves += 1
            self._begin_again()

    def _commit(self, published: list[Chunk]) -> None:
        entry = self.entry
        self._ledger.save(entry, published)
        cut = (entry.cut.epoch, entry.cut.number) if entry.cut else (0, 0)
        self._notify(self.state_store, Retain(entry.run, entry.epoch, cut))

    def _notify(self, store: Store, message: Retain | Drop) -> None:
        """A store that misses this only keeps some bytes for longer."""

        def notify() -> Steps[None]:
            yield Ask(store, message, patience_seconds=60.0)

        self._core.spawn(notify())

    def on_lease_lost(self, crash: str | None) -> None:
        self.entry.stats.leases_lost += 1
        self._crashes += crash is not None
        if self._crashes < MOST_CRASHES:
            self._return_to_cut()
        else:
            error = f"the model's process died {MOST_CRASHES} times with no progress between; last it {crash}"
            self.end(Outcome(error=error))

    def _return_to_cut(self) -> None:
        self.entry.stats.replays += 1
        self._begin_again()

    def _begin_again(self) -> None:
        self.suspend()
        self._task = self._core.spawn(self._conduct())

    def suspend(self) -> None:
        self._core.cancel(self._task)
        if self.epoch:
            self.entry.stats.rounds += self.epoch.pace.rounds
        self.epoch = self.waiting_for = None

    def end(self, outcome: Outcome, published: list[Chunk] | None = None) -> None:
        if self.epoch:
            self._notify(self.epoch.message_store, Drop(self.entry.run))
        self.suspend()
        self._take([])
        log.info("Run %s: %s", self.entry.id, "failed" if outcome.fault else outcome.error or "finished")
        self.entry.outcome = outcome
        self.entry.epoch += 1
        self._commit(published or [])

    def remove(self) -> None:
        if self.entry.outcome is None:
            self.end(Outcome(error="it was removed"))
        self._ledger.remove(self.entry)
        self._notify(self.state_store, Drop(self.entry.run))
