"""The supervisor holds a client's leases and heartbeats for them, whatever the models are doing."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from aurora.client.berth import Berth, Child
from aurora.protocol.core import Caller, Sleep, Steps, log
from aurora.protocol.directory import Member
from aurora.protocol.messages import Assignment, Briefing, ClientAlive, Message, Serial, WorkerAlive
from aurora.protocol.runs import Profile, Totals

POLL_SECONDS = 0.1
# When its owner needs the machine, work that has not been handed back by then is dropped.
YIELD_SECONDS = 3.0


@dataclass(frozen=True)
class ClientOptions:
    name: str
    profile: Profile
    # Where it listens for leases, if it is a push client.
    address: str | None = None
    # How many windows or tasks to run before it leaves.
    iterations: int | None = None
    # How many workers to start before there is work for them.
    warm: int = 1
    # Why it is to take no work at first.
    away: str | None = None


class Supervisor(Member):
    def __init__(self, options: ClientOptions, broker: str, children: Sequence[Child]) -> None:
        super().__init__(broker, is_server=options.address is not None)
        self.options = options
        # What the master has committed of its work, by run, and its workers' time, by activity.
        self.credits: dict[str, Totals] = {}
        self.seconds: Counter[str] = Counter()
        # Set by the host, from any thread, to have it hand its leases back.
        self.is_leaving = False
        self.may_go = False
        # Likewise, but only for as long as this says why.
        self.away = options.away
        self._berths = [Berth(number, child, self.seconds) for number, child in enumerate(children)]
        self._past_windows = 0
        self._credited: Serial = (0, 0)
        self._beats = itertools.count(1)
        self._told: tuple[object, ...] = ()
        self.spawn(self._watch())

    @property
    def windows(self) -> int:
        return self._past_windows + sum(berth.windows for berth in self._berths)

    @property
    def is_idle(self) -> bool:
        return not any(berth.assignment.lease for berth in self._berths)

    def _spare(self) -> int:
        """Windows that are neither run nor granted."""
        limit = self.options.iterations
        return 1 if limit is None else limit - self.windows - sum(b.windows_left for b in self._berths)

    def _openings(self) -> list[bool]:
        is_spare = self._spare() > 0
        return [is_spare or berth.windows_left > 0 for berth in self._berths]

    def on_new_master(self) -> None:
        assert self.master is not None
        for number, berth in enumerate(self._berths):
            self._assign(berth, Assignment((self.master.term, 0), number, None))
        self._credited = (0, 0)
        self._beat()

    def _beat(self) -> None:
        self.start_beating(self._report, self._hear)

    def _report(self, mood: Literal["staying", "leaving", "gone"] = "staying") -> ClientAlive:
        options, openings = self.options, self._openings()
        if mood == "staying" and (self.is_leaving or not any(openings)):
            mood = "leaving"
        states = [
            berth.state(self.now, is_open) for berth, is_open in zip(self._berths, openings, strict=True)
        ]
        return ClientAlive(
            options.name,
            next(self._beats),
            options.profile,
            states,
            options.address,
            self._credited,
            mood,
            self.away,
        )

    def _hear(self, briefing: Message) -> None:
        if isinstance(briefing, Briefing):
            self.credits = self.credits | (briefing.credits or {})
            self._credited, self.may_go = briefing.credited, briefing.may_go

    def leave(self) -> None:
        for berth in self._berths:
            berth.kill()
        if proxy := self.proxy():
            self.tell(proxy, self._report("gone"))

    def _watch(self) -> Steps[None]:
        for berth in self._berths[: self.options.warm]:
            berth.warm()
        here_at = self.now
        while True:
            yield Sleep(POLL_SECONDS, self)
            here_at = here_at if self.away else self.now
            crashes = [berth.check(self.now, self.now - here_at > YIELD_SECONDS) for berth in self._berths]
            news = (self.is_leaving, self.away, self.is_idle, self._openings())
            if any(crashes) or news != self._told:
                self._told = news
                self._beat()

    def _assign(self, berth: Berth, assignment: Assignment) -> None:
        lease, old = assignment.lease, berth.assignment.lease
        self._past_windows += berth.windows
        berth.windows, berth.assignment.windows = 0, None
        if lease and self.options.iterations is not None:
            spare = max(self._spare(), 0)
            sharers = sum(not each.windows_left for each in self._berths)
            assignment.windows = min(spare, 1) if isinstance(lease.work, int) else -(-spare // sharers)
        if (lease and lease.name) != (old and old.name):
            log.info("Core %d: %s", assignment.slot, f"working on {lease.name}" if lease else "idle")
        berth.assign(assignment, self.now)
        if lease and isinstance(lease.work, int) and berth.token:
            # A task counts from when it is taken, and its worker need not say so.
            berth.windows = 1
        if berth.peer and berth.orders:
            self.tell(berth.peer, berth.orders)
        if old and self.is_idle and self.options.warm and not self.is_leaving:
            self._berths[0].warm()
        self.wake(self)

    def handle(self, message: Message, caller: Caller) -> Message | None:
        match message:
            case Assignment(serial, slot) if slot < len(self._berths) and self.master:
                berth = self._berths[slot]
                if serial[0] == self.master.term and serial > berth.assignment.serial:
                    self._assign(berth, message)
            case WorkerAlive(token, serial):
                for berth in (berth for berth in self._berths if berth.token == token):
                    berth.hear(message, caller.peer, self.now)
                    if berth.assignment.windows and not berth.windows_left:
                        self.wake(self)
                    if serial != berth.assignment.serial:
                        return berth.orders
        return None
