"""The broker names the master proxy, relays its changes to standbys, and lists the keys to admit.

Each new master's term is higher than any before, and on disk before it is told. Only a proxy that
has all that the last master committed may follow it: that master restarted, or one of its heirs.
"""

from collections.abc import Mapping

import msgspec

from aurora.protocol.core import Ask, Caller, Core, Disk, Steps, log
from aurora.protocol.directory import aliased
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    MISSED_BEATS,
    Council,
    FindMaster,
    Forget,
    Invite,
    Keyring,
    ListKeys,
    Master,
    Message,
    Ok,
    ProxyAlive,
    Refused,
    Relay,
    Revoke,
    Role,
    Serial,
)
from aurora.services.registry import Registry

RELAY_SECONDS = 2.0


class Office(msgspec.Struct):
    term: int
    name: str
    life: str
    address: str
    testament: Serial = (0, 0)
    # The seat of each proxy that may be the next master, this one included. None stands for it alone.
    line: dict[str, str] | None = None


class Broker(Core):
    def __init__(
        self,
        disk: Disk,
        founders: Mapping[Role, str],
        beat_seconds: float = HEARTBEAT_SECONDS,
        aliases: Mapping[str, str] = {},
    ) -> None:
        super().__init__()
        self._disk, self._beat_seconds, self._aliases = disk, beat_seconds, aliases
        self._silence_seconds = MISSED_BEATS * beat_seconds
        self._registry = Registry(disk, founders)
        self.admissions = self._registry.admissions()
        saved = disk.get("office")
        self._office = msgspec.msgpack.decode(saved, type=Office) if saved else None
        self._line = _line(self._office)
        self._heard: dict[str, tuple[ProxyAlive, float]] = {}
        # Nobody is silent before the broker has been listening for a while.
        self._listening_since = self._last_heard_at = -float("inf")

    def handle(self, message: Message, caller: Caller) -> Message | None:
        if self.now - self._last_heard_at > self._silence_seconds / 2:
            self._listening_since = self.now
        self._last_heard_at = self.now
        match message:
            case FindMaster(edition):
                # Until a master has heard that it is one, it may not know whom to admit.
                master = self._master(edition) if self._office and self._office.testament[0] else None
                return master or Refused("no proxy has joined the broker", for_now=True)
            case ProxyAlive():
                return self._hear(message)
            case Relay(standby) if standby in self._heard:
                address = aliased(self._heard[standby][0].address, self._aliases)
                self.spawn(self._relay(address, message, caller))
                return None
            case Forget(name):
                if name not in self._line or self._is_live(name):
                    return Refused(f"no proxy called {name} is missing")
                self._strike(name)
                return Ok()
            case Invite() | Revoke():
                answer = self._registry.change(message)
                self.admissions = self._registry.admissions()
                return answer
            case ListKeys():
                return Keyring(self._registry.roles())
        return self.unexpected(message, caller)

    def _master(self, edition: str | None) -> Master | None:
        office, is_behind = self._office, edition not in (None, self.admissions.edition)
        if office is None:
            return None
        address = aliased(office.address, self._aliases)
        return Master(office.term, office.name, office.life, address, self.admissions if is_behind else None)

    def _relay(self, address: str, relay: Relay, caller: Caller) -> Steps[None]:
        if answer := (yield Ask(address, relay.changes, patience_seconds=RELAY_SECONDS)):
            self.answer(caller, answer)

    def _live(self) -> list[ProxyAlive]:
        return [proxy for proxy, at in self._heard.values() if self.now - at <= self._silence_seconds]

    def _is_live(self, name: str) -> bool:
        return any(proxy.name == name for proxy in self._live())

    def _hear(self, proxy: ProxyAlive) -> Message | None:
        if self._is_live(proxy.name) and proxy.starts < self._heard[proxy.name][0].starts:
            return None
        self._heard[proxy.name] = proxy, self.now
        for name, seat in list(self._line.items()):
            if seat == proxy.seat and name != proxy.name:
                self._strike(name)
        office = self._office
        if office and office.life == proxy.life:
            if proxy.testament[0] == office.term and proxy.testament > office.testament:
                office.testament = proxy.testament
                seats = self._line | {name: each.seat for name, (each, _) in self._heard.items()}
                self._line = {name: seats.get(name, "") for name in (proxy.name, *proxy.heirs)}
                self._save()
        elif self._may_take_over(proxy):
            self._elect(proxy)
        office, standbys = self._office, [each for each in self._live() if each.is_replica]
        return Council(
            self._master(proxy.edition),
            self._beat_seconds,
            office.testament if office else (0, 0),
            {each.name: aliased(each.address, self._aliases) for each in standbys if each is not proxy},
        )

    def _may_take_over(self, proxy: ProxyAlive) -> bool:
        office, has_listened = self._office, self.now - self._listening_since > self._silence_seconds
        if office is None or not self._line:
            # With no record to go by, the furthest ledger wins. A new grid need not wait for that.
            is_furthest = proxy.position == max(each.position for each in self._live())
            return is_furthest and (has_listened or not proxy.position[0] or proxy.testament[0] > 0)
        if office.name == proxy.name:
            return True
        if self._is_live(office.name):
            master = self._heard[office.name][0]
            return proxy.has_runs and not master.has_runs and proxy.origin != master.origin
        return has_listened and proxy.name in self._line

    def _elect(self, proxy: ProxyAlive) -> None:
        terms = [self._office.term if self._office else 0, *(each.position[0] for each in self._live())]
        self._office = Office(max(terms) + 1, proxy.name, proxy.life, proxy.address)
        # Until it has named heirs of its own it does nothing, so the others may still follow it.
        self._line[proxy.name] = proxy.seat
        log.info("Broker: proxy %s is the master, in term %d", proxy.name, self._office.term)
        self._save()

    def _strike(self, name: str) -> None:
        del self._line[name]
        self._heard.pop(name, None)
        self._save()

    def _save(self) -> None:
        assert self._office is not None
        self._office.line = self._line
        self._disk.put("office", msgspec.msgpack.encode(self._office))


def _line(office: Office | None) -> dict[str, str]:
    if office is None:
        return {}
    return {office.name: ""} if office.line is None else office.line
