"""Hosts cores on a fake network, disk and clock, so that one seed decides all that happens."""

import heapq
import itertools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

from aurora.protocol import wire
from aurora.protocol.core import Core, Peer
from aurora.protocol.messages import Role


@dataclass(frozen=True)
class Weather:
    """How the network treats each message. Delays are drawn one by one, so messages overtake."""

    delay_seconds: float = 0.001
    loss: float = 0.0
    repetition: float = 0.0


class MemoryDisk:
    def __init__(self) -> None:
        self.items: dict[str, bytes] = {}

    def get(self, key: str) -> bytes | None:
        return self.items.get(key)

    def put(self, key: str, value: bytes | memoryview) -> None:
        self.items[key] = bytes(value)

    def delete(self, key: str) -> None:
        self.items.pop(key, None)

    def keys(self, prefix: str) -> list[str]:
        return sorted(key for key in self.items if key.startswith(prefix))


@dataclass(eq=False)
class _Node:
    address: str
    # Answers to a process that has died do not reach the one that took its place.
    connection: bytes
    core: Core
    role: Role
    wake_at: float = math.inf


class Simulator:
    def __init__(self, seed: int, weather: Weather) -> None:
        self.now = 0.0
        self.random = random.Random(seed)
        self.weather = weather
        # Sees each message as it is sent: the sender's address, the peer and the envelope.
        self.eavesdrop: Callable[[str, Peer, wire.Envelope], None] = lambda *_: None
        self._nodes: dict[Peer, _Node] = {}
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()

    def add(self, address: str, core: Core, role: Role) -> None:
        node = _Node(address, f"{address}#{next(self._numbers)}".encode(), core, role)
        self.crash(address)
        self._nodes[address] = self._nodes[node.connection] = node
        self.flush(address)

    def crash(self, address: str) -> None:
        if node := self._nodes.pop(address, None):
            del self._nodes[node.connection]

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._numbers), action))

    def run(self, until: Callable[[], bool], patience_seconds: float = 3600.0) -> None:
        give_up_at = self.now + patience_seconds
        while not until():
            if not self._agenda or self.now > give_up_at:
                raise TimeoutError(f"the simulated grid is stuck at {self.now:.1f} s")
            self.now, _, action = heapq.heappop(self._agenda)
            action()

    def flush(self, address: str) -> None:
        """Send what a core has to say, and set its alarm."""
        node = self._nodes[address]
        outbox, node.core.outbox = node.core.outbox, []
        for peer, envelope in outbox:
            self.eavesdrop(address, peer, envelope)
            self._post(node, peer, wire.encode(envelope))
        # Computing takes time too.
        wake_at = max(node.core.wake_at, self.now + self._delay())
        if wake_at < node.wake_at:
            node.wake_at = wake_at
            heapq.heappush(self._agenda, (wake_at, next(self._numbers), lambda: self._wake(node, wake_at)))

    def _delay(self) -> float:
        return self.random.expovariate(1 / self.weather.delay_seconds)

    def _wake(self, node: _Node, due_at: float) -> None:
        if node.connection in self._nodes and node.wake_at == due_at:
            node.wake_at = math.inf
            node.core.tick(self.now)
            self.flush(node.address)

    def _post(self, sender: _Node, peer: Peer, data: bytes) -> None:
        def deliver() -> None:
            if node := self._nodes.get(peer):
                is_call = isinstance(peer, str)
                envelope = wire.decode(data, sender.role if is_call else None)
                node.core.receive(sender.connection if is_call else sender.address, envelope, self.now)
                self.flush(node.address)

        copies = (self.random.random() >= self.weather.loss) + (
            self.random.random() < self.weather.repetition
        )
        for _ in range(copies):
            self.after(self._delay(), deliver)
