"""The clients and stores that the master has heard from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from aurora.protocol.core import Peer, log
from aurora.protocol.directory import aliased
from aurora.protocol.messages import (
    SILENCE_SECONDS,
    Absentee,
    Assignment,
    ClientAlive,
    Serial,
    SlotState,
    StoreAlive,
)
from aurora.protocol.runs import Lease, Profile, Totals

# Who has fallen silent is listed for this long.
MISSED_SECONDS, MOST_MISSED = 600.0, 1000


@dataclass(eq=False)
class Slot:
    """One core of a client."""

    client: "Client"
    assignment: Assignment
    state: SlotState = field(default_factory=SlotState)
    # The run that has taken it, even while it is between leases, and the memory that its units may use.
    run: str | None = None
    held_bytes: int = 0
    # When its assignment was first pushed.
    pushed_at: float = math.inf

    @property
    def name(self) -> str:
        return f"{self.client.name}/{self.assignment.slot}"

    @property
    def is_current(self) -> bool:
        return self.state.serial == self.assignment.serial


@dataclass(eq=False)
class Client:
    name: str
    profile: Profile
    address: str | None
    peer: Peer
    heard_at: float
    beat: int = 0
    slots: list[Slot] = field(default_factory=list)
    is_leaving: bool = False
    away: str | None = None
    # Whether the run that it is bound to has been on the grid.
    has_met_run: bool = False
    # By run, those that it has not acknowledged.
    credits: dict[str, Totals] = field(default_factory=dict)
    credited: Serial = (0, 0)


class Roster:
    def __init__(self, term: int, now: float, aliases: Mapping[str, str]) -> None:
        self.clients: dict[str, Client] = {}
        self._stores: dict[str, tuple[StoreAlive, float]] = {}
        # When each client that vanished was last heard.
        self._vanished: dict[str, float] = {}
        self._serial, self._listening_since, self._aliases = (term, 0), now, aliases

    def serial(self) -> Serial:
        self._serial = (self._serial[0], self._serial[1] + 1)
        return self._serial

    def hear_store(self, store: StoreAlive, now: float) -> None:
        store.address = aliased(store.address, self._aliases)
        if store.name not in self._stores or self._stores[store.name][0].address != store.address:
            # Whoever had that address has gone.
            self._stores = {
                name: old for name, old in self._stores.items() if old[0].address != store.address
            }
        self._stores[store.name] = store, now

    def stores(self, kind: str, now: float) -> dict[str, StoreAlive]:
        """The live stores of a kind, by name."""
        live = (store for store, heard_at in self._stores.values() if now - heard_at < SILENCE_SECONDS)
        return {store.name: store for store in live if store.kind == kind}

    def is_complete(self, now: float) -> bool:
        """Whether whatever has not been heard from may be taken for dead."""
        return now - self._listening_since > SILENCE_SECONDS

    def join(self, alive: ClientAlive, peer: Peer, now: float) -> Client:
        log.info("Client %s: joined, with %d core(s)", alive.name, len(alive.slots))
        address = alive.address and aliased(alive.address, self._aliases)
        client = self.clients[alive.name] = Client(alive.name, alive.profile, address, peer, now)
        client.slots = [Slot(client, Assignment(self.serial(), n, None)) for n in range(len(alive.slots))]
        return client

    def assign(self, slot: Slot, lease: Lease | None) -> None:
        slot.assignment, slot.pushed_at = Assignment(self.serial(), slot.assignment.slot, lease), math.inf

    def excuse(self, pause_seconds: float) -> None:
        """The silence was this process's own."""
        for client in self.clients.values():
            client.heard_at += pause_seconds
        self._stores = {name: (store, at + pause_seconds) for name, (store, at) in self._stores.items()}
        self._listening_since += pause_seconds

    def remove(self, client: Client, has_vanished: bool) -> None:
        del self.clients[client.name]
        if has_vanished:
            self._vanished[client.name] = client.heard_at
        if len(self._vanished) > MOST_MISSED:
            del self._vanished[next(iter(self._vanished))]

    def missing(self, now: float) -> list[Absentee]:
        seats = {store.seat for kind in ("state", "message") for store in self.stores(kind, now).values()}
        absent = [
            Absentee(s.kind, s.name, now - at) for s, at in self._stores.values() if s.seat not in seats
        ]
        absent += [
            Absentee("client", n, now - at) for n, at in self._vanished.items() if n not in self.clients
        ]
        return [each for each in absent if each.silent_seconds < MISSED_SECONDS]

    def silent(self, now: float) -> list[Client]:
        return [client for client in self.clients.values() if now - client.heard_at > SILENCE_SECONDS]
