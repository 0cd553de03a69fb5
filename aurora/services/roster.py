"""The clients and stores that the master has heard from."""

from dataclasses import dataclass

from aurora.protocol.core import Peer, log
from aurora.protocol.messages import SILENCE_SECONDS, Assignment, ClientAlive, Lease, StoreAlive


@dataclass(eq=False)
class Client:
    name: str
    python: str
    peer: Peer
    heard_at: float
    assignment: Assignment
    # The run that has taken this client, even while it is between leases.
    run: str | None = None


class Roster:
    def __init__(self, term: int) -> None:
        self.clients: dict[str, Client] = {}
        self._stores: dict[str, tuple[StoreAlive, float]] = {}
        self._serial = (term, 0)

    def hear_store(self, store: StoreAlive, now: float) -> None:
        self._stores[store.name] = store, now

    def stores(self, kind: str, now: float) -> dict[str, str]:
        """The address of each live store of a kind, by name."""
        live = (store for store, heard_at in self._stores.values() if now - heard_at < SILENCE_SECONDS)
        return {store.name: store.address for store in live if store.kind == kind}

    def hear_client(self, alive: ClientAlive, peer: Peer, now: float) -> Client:
        if alive.name not in self.clients:
            log.info("Client %s: joined", alive.name)
            self.clients[alive.name] = Client(alive.name, alive.python, peer, now, self.assignment(None))
        client = self.clients[alive.name]
        client.peer, client.heard_at = peer, now
        return client

    def assignment(self, lease: Lease | None) -> Assignment:
        self._serial = (self._serial[0], self._serial[1] + 1)
        return Assignment(self._serial, lease)

    def excuse(self, now: float) -> None:
        for client in self.clients.values():
            client.heard_at = now
        self._stores = {name: (store, now) for name, (store, _) in self._stores.items()}

    def silent(self, now: float) -> list[Client]:
        return [client for client in self.clients.values() if now - client.heard_at > SILENCE_SECONDS]

    def usable(self, run: str, python: str | None) -> list[Client]:
        """The clients that a run could have: its own first, then the idle ones."""
        fit = [c for c in self.clients.values() if c.run in (run, None) and python in (c.python, None)]
        return sorted(fit, key=lambda client: client.run is None)
