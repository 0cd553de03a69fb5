"""The proxy: the master while the broker says so, and otherwise a standby with a copy of the ledger."""

import msgspec

from aurora.protocol.core import Ask, Caller, Core, Disk, Sleep, Steps, log
from aurora.protocol.messages import HEARTBEAT_SECONDS, Council, Message, ProxyAlive, Refused, Replicate
from aurora.services.ledger import Ledger
from aurora.services.master import Master, ProxyOptions
from aurora.services.replication import Leader, Replica


class Proxy(Core):
    def __init__(self, alive: ProxyAlive, broker: str, disk: Disk, options: ProxyOptions) -> None:
        super().__init__()
        self._alive, self._broker, self._options = alive, broker, options
        alive.starts = int(disk.get("starts") or 0) + 1
        disk.put("starts", b"%d" % alive.starts)
        self._replica = Replica(disk, alive.name)
        self._leader: Leader | None = None
        self.master: Master | None = None
        self._ticked_at: float | None = None
        self.spawn(self._beat())

    def _beat(self) -> Steps[None]:
        beat_seconds = HEARTBEAT_SECONDS
        while True:
            leader, mark, asked_at = self._leader, self._replica.mark, self.now
            alive = msgspec.structs.replace(
                self._alive,
                edition=self.admissions.edition,
                is_replica=self._options.replication_seconds > 0,
                origin=mark.origin,
                position=mark.position,
                has_runs=bool(self._replica.sizes("run/")),
                testament=leader.testament if leader else (0, 0),
                heirs=leader.heirs if leader else [],
            )
            council = yield Ask(self._broker, alive, beat_seconds, 2 * beat_seconds + HEARTBEAT_SECONDS)
            if isinstance(council, Council):
                beat_seconds = council.beat_seconds
                self._hear(council)
            if (self._leader.testament if self._leader else (0, 0)) == alive.testament:
                yield Sleep(asked_at + beat_seconds - self.now, self._replica)

    def _hear(self, council: Council) -> None:
        if (named := council.master) is None:
            return
        self.admissions = named.admissions or self.admissions
        term = named.term if named.life == self._alive.life else 0
        if self._leader and self._leader.testament[0] != term:
            self._resign()
        if term and self._leader is None:
            self._leader = Leader(self, self._replica, self._broker, term, self._options.replication_seconds)
        if self._leader:
            self._leader.hear(council)
            if self._leader.is_confirmed and self.master is None:
                log.info("Proxy %s: master in term %d", self._alive.name, term)
                ledger = Ledger(self._replica)
                self.master = Master(
                    self, self._alive.name, named.address, ledger, self._leader, self._options
                )

    def _resign(self) -> None:
        log.info("Proxy %s: standing by", self._alive.name)
        if self._leader:
            self._leader.resign()
        if self.master:
            self.master.term.close()
        self._leader = self.master = None

    def tick(self, now: float) -> None:
        self._excuse(now)
        super().tick(now)

    def _excuse(self, now: float) -> None:
        """A master always has something due soon, so a long gap means that it was paused."""
        gap, self._ticked_at = 0.0 if self._ticked_at is None else now - self._ticked_at, now
        if self.master and gap > 2 * HEARTBEAT_SECONDS:
            self.master.term.roster.excuse(gap)

    def handle(self, message: Message, caller: Caller) -> Message | None:
        self._excuse(self.now)
        if isinstance(message, Replicate):
            return Refused("it is a master itself") if self._leader else self._replica.apply(message)
        if self.master is None:
            return Refused("this proxy is not the master", for_now=True)
        return self.master.handle(message, caller)
