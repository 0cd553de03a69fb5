"""What the master does for any run, whether its units go in rounds or are separate tasks."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from aurora.protocol.core import log
from aurora.protocol.messages import GiveUp, Message, Standing, State
from aurora.protocol.runs import Chunk, Lease, LeaseId, Outcome, Rota, Shard, Stats, Totals
from aurora.services import matching
from aurora.services.chronicler import Chronicler
from aurora.services.keeper import Keeper
from aurora.services.ledger import Entry
from aurora.services.roster import Client, Slot
from aurora.services.sharing import Claim
from aurora.services.term import Term

MOST_ATTEMPTS = 3
# A client that has let a run down is tried again after this long, and twice as long each time.
ASIDE_SECONDS, LONGEST_ASIDE_SECONDS = 5.0, 300.0
TURN_SECONDS = 5.0


@dataclass
class Aside:
    """A client that has let a run down."""

    until: float = -math.inf
    seconds: float = 0.0
    reason: str = ""
    # Otherwise it is only a suspect, which is better than nobody.
    is_useless: bool = False


class Run(ABC):
    def __init__(self, term: Term, entry: Entry) -> None:
        self.term, self.entry = term, entry
        self.keeper, self.chronicler = Keeper(term, entry, self._on_loss), Chronicler(term, entry)
        # The cores that it has taken, and those that it should have, with the units that each has room for.
        self.slots: list[Slot] = []
        self.rooms: dict[Slot, int] = {}
        # How many cores it could have if it wanted them, and the core-seconds that it has had.
        self.fair_share = 0
        self.usage = 0.0
        self.turn_seconds = TURN_SECONDS
        self.note: str | None = None
        # Whether all the clients together could not hold it.
        self.is_cramped = False
        # Whether it is a session that has done all that its feeders allow.
        self.is_idle = False
        self._aside: dict[str, Aside] = {}

    @abstractmethod
    def claim(self, clients: list[Client]) -> Claim: ...

    @abstractmethod
    def fits(self, rooms: dict[Slot, int]) -> bool:
        """Whether it could run on those cores alone."""

    @abstractmethod
    def progress(self) -> tuple[float, int]:
        """Simulated time and events so far."""

    def certain_progress(self) -> tuple[float, int]:
        """The same, with a time that no unit is behind."""
        return self.progress()

    def stats(self) -> Stats:
        return self.entry.stats

    @abstractmethod
    def waiting_for(self) -> str | None: ...

    @abstractmethod
    def held_back_by(self) -> str | None: ...

    @abstractmethod
    def holder(self, lease: LeaseId) -> Slot | None:
        """The core that holds a lease, unless the lease is over."""

    @abstractmethod
    def on_report(self, report: Any) -> Message: ...

    @abstractmethod
    def on_lease_lost(self, slot: Slot, blame: Outcome | None) -> None:
        """With `blame`, how the run is to end if this keeps happening."""

    @abstractmethod
    def suspend(self) -> None: ...

    def unfit(self) -> dict[Client, str]:
        entry, now, clients = self.entry, self.term.core.now, self.term.roster.clients.values()
        reasons, suspects = dict[Client, str](), dict[Client, str]()
        for client in clients:
            if lack := matching.shortfall(entry.id, entry.package, client.profile):
                reasons[client] = lack
            elif client.is_leaving:
                reasons[client] = "is leaving"
            elif client.away:
                reasons[client] = f"is away, since {client.away}"
            elif (aside := self._aside.get(client.name)) and now < aside.until:
                (reasons if aside.is_useless else suspects)[client] = aside.reason
        return reasons | suspects if len(reasons) + len(suspects) < len(clients) else reasons

    def set_aside(self, client: Client, reason: str, is_useless: bool = False) -> None:
        now, last = self.term.core.now, self._aside.get(client.name, Aside())
        seconds = min(
            max(last.seconds * (1 if now < last.until else 2), ASIDE_SECONDS), LONGEST_ASIDE_SECONDS
        )
        self._aside[client.name] = Aside(now + seconds, seconds, reason, is_useless)
        self.term.reshare()

    def on_give_up(self, slot: Slot, report: GiveUp) -> None:
        report.outcome = Outcome(
            fault=report.outcome.fault, error=report.outcome.error or "a client gave it up"
        )
        self.chronicler.lose(slot, report.outcome.error or "")
        if report.blame in ("attempt", "optimism"):
            self.on_lease_lost(slot, report.outcome)
        elif report.blame == "run" or (report.blame == "client" and self.entry.package.is_alone):
            self.end(report.outcome)
        else:
            self.set_aside(slot.client, report.outcome.error or "", is_useless=True)
            self.rooms = {each: room for each, room in self.rooms.items() if each.client is not slot.client}
            self.on_lease_lost(slot, None)

    def on_share(self, rooms: dict[Slot, int]) -> None:
        if rooms != self.rooms:
            self.rooms = rooms
            self.term.core.wake(self)

    def lack_of_clients(self) -> str:
        clients = self.term.roster.clients
        if self.is_cramped:
            return f"clients whose Memory and Disk can hold its {self.entry.package.units:,} units"
        if len(self.unfit()) < len(clients):
            return "its turn on the clients"
        return "a client that qualifies" if clients else "a client"

    def can_take(self, slot: Slot, size: int) -> bool:
        """Whether the last run has left the core, and enough of its client's memory."""
        client = slot.client
        others = sum(each.held_bytes for each in client.slots if each.run != self.entry.run)
        is_there = self.term.roster.clients.get(client.name) is client and slot.state.is_open
        return (
            is_there
            and slot.run in (None, self.entry.run)
            and not 0 < client.profile.memory_bytes < others + size
        )

    def hold(self, slots: list[Slot]) -> None:
        """Make these the run's cores, and let any others go."""
        for slot in sorted(set(self.slots) - set(slots), key=lambda slot: slot.name):
            slot.run, slot.held_bytes = None, 0
            self.term.assign(slot, None)
            self.term.reshare()
        for slot in slots:
            slot.run = self.entry.run
        self.slots = slots
        self.chronicler.hold(slots)

    def next_epoch(self) -> None:
        # A later master's epochs are above all of an earlier one's, even those that it never heard of.
        self.entry.epoch = max(self.entry.epoch + 1, self.term.number << 32)

    def lease(self, slot: Slot, number: int, shards: list[Shard], work: Rota | range) -> None:
        entry, package = self.entry, self.entry.package
        entry.clients.add(slot.name)
        entry.stats.clients_used = len(entry.clients)
        name = LeaseId(entry.run, entry.epoch, number)
        what: tuple[Rota | int, int] = (work.start, len(work)) if isinstance(work, range) else (work, 1)
        where = package.code, package.model, self.term.address, shards
        self.term.assign(slot, Lease(name, entry.id, *where, *what, package.needs.requirements))

    def credit(self, name: str, totals: Totals) -> None:
        entry = self.entry
        entry.credits[name] = entry.credits.get(name, Totals()) + totals
        if client := self.term.roster.clients.get(name):
            client.credits[entry.run], client.credited = entry.credits[name], self.term.roster.serial()

    def state(self) -> tuple[State, str | None]:
        """With what it is waiting for, other than a feeder's next call."""
        entry, outcome = self.entry, self.keeper.outcome
        if outcome and outcome.is_cancelled:
            return "cancelled", None
        if outcome:
            return "failed" if outcome.fault or outcome.error else "finished", None
        if entry.is_paused and not self.slots:
            return "paused", "`aurora resume`"
        reason = self.keeper.obstacle() or (None if entry.outcome else self.waiting_for())
        return "waiting" if reason else "running", reason

    def standing(self) -> Standing:
        entry, (state, reason) = self.entry, self.state()
        if state == "running" and self.is_idle:
            state, reason = "waiting", "a call from a feeder"
        unfit = {} if entry.outcome else {client.name: why for client, why in self.unfit().items()}
        span = entry.package.start, entry.package.until
        return Standing(
            entry.id,
            state,
            reason,
            unfit,
            *span,
            *self.progress(),
            len(self.slots),
            self.stats(),
            self.note,
            entry.package.is_tasks,
            *self.chronicler.pace(entry.package.until),
            None if self.is_idle else self.held_back_by(),
        )

    def _on_loss(self, what: str) -> None:
        if self.entry.outcome is None or not (self.entry.outcome.error or self.entry.outcome.fault):
            self.end(Outcome(error=what))

    def end(self, outcome: Outcome, published: list[Chunk] | None = None) -> None:
        self.suspend()
        self.hold([])
        log.info("Run %s: %s", self.entry.id, outcome.error or ("failed" if outcome.fault else "finished"))
        self.entry.outcome = outcome
        self.chronicler.note(
            f"Ended: {outcome.error}" if outcome.error else "Failed" if outcome.fault else "Finished"
        )
        self.chronicler.sample(*self.certain_progress(), is_last=True)
        self.entry.epoch += 1
        self.keeper.save(published)

    def obey(self, verb: str) -> None:
        if verb == "cancel":
            self.end(Outcome(error="it was cancelled", is_cancelled=True))
        elif self.entry.is_paused != (verb == "pause"):
            self.entry.is_paused = verb == "pause"
            self.chronicler.note("Paused" if self.entry.is_paused else "Resumed")
            self.keeper.save()
            self.term.reshare()

    def remove(self) -> None:
        self.suspend()
        self.hold([])
        self.keeper.close()
        self.term.ledger.remove(self.entry)
