"""Hosts cores on a fake network, disk and clock, so that one seed decides all that happens."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from aurora.host.disk import BufferedDisk
from aurora.protocol import wire
from aurora.protocol.core import Core, Peer
from aurora.protocol.messages import Role


@dataclass(frozen=True)
class Weather:
    """How the network treats each message. Delays are drawn one by one, so messages overtake."""

    delay_seconds: float = 0.001
    loss: float = 0.0
    repetition: float = 0.0
    # The most by which a repeat may come after its original.
    lateness_seconds: float = 0.0


class MemoryDisk(BufferedDisk):
    def __init__(self) -> None:
        super().__init__()
        self.items: dict[str, bytes] = {}
        self.capacity_bytes = math.inf

    def _read(self, key: str) -> bytes | None:
        return self.items.get(key)

    def _list(self, prefix: str) -> dict[str, int]:
        return {key: len(value) for key, value in self.items.items() if key.startswith(prefix)}

    def _write(self) -> None:
        for key, value in self.pending.items():
            if value is None:
                self.items.pop(key, None)
            else:
                self.items[key] = bytes(value)

    def free_bytes(self) -> float:
        return self.capacity_bytes


@dataclass(eq=False)
class _Node:
    address: str
    # Answers to a process that has died do not reach the one that took its place.
    connection: bytes
    core: Core
    role: Role
    disk: MemoryDisk | None
    wake_at: float = math.inf
    # What has come for it while it is paused.
    backlog: list[Callable[[], None]] | None = None
    on_write: list[Callable[[], None]] = field(default_factory=list)


class Simulator:
    def __init__(self, seed: int, weather: Weather) -> None:
        self.now = 0.0
        self.random = random.Random(seed)
        self.weather = weather
        # How long `run` waits before it calls the grid stuck.
        self.patience_seconds = 3600.0
        # Sees each message as it is sent: the sender's address, the peer and the envelope.
        self.eavesdrop: Callable[[str, Peer, wire.Envelope], None] = lambda *_: None
        # Messages from the first address of a pair to the second are lost.
        self.severed: set[tuple[str, str]] = set()
        self._nodes: dict[Peer, _Node] = {}
        self._agenda: list[tuple[float, int, Callable[[], None]]] = []
        self._numbers = itertools.count()

    def add(self, address: str, core: Core, role: Role, disk: MemoryDisk | None = None) -> None:
        node = _Node(address, f"{address}#{next(self._numbers)}".encode(), core, role, disk)
        self.crash(address)
        self._nodes[address] = self._nodes[node.connection] = node
        self.flush(address)

    def addresses(self) -> list[str]:
        return [address for address in self._nodes if isinstance(address, str)]

    def crash(self, address: str) -> None:
        if node := self._nodes.pop(address, None):
            del self._nodes[node.connection]
            if node.disk:
                node.disk.pending.clear()

    def before_next_write(self, address: str, action: Callable[[], None]) -> None:
        """Act when that core has written something that is not yet synced."""
        if node := self._nodes.get(address):
            node.on_write.append(action)

    def pause(self, addresses: Iterable[str], seconds: float) -> None:
        for node in (self._nodes[address] for address in addresses if address in self._nodes):
            if node.backlog is None:
                node.backlog = []
                self.after(seconds, lambda node=node: self._resume(node))  # type: ignore[misc]

    def _resume(self, node: _Node) -> None:
        backlog, node.backlog = node.backlog or [], None
        for action in backlog:
            self._act(node, action)

    def after(self, seconds: float, action: Callable[[], None]) -> None:
        heapq.heappush(self._agenda, (self.now + seconds, next(self._numbers), action))

    def run(self, until: Callable[[], bool]) -> None:
        give_up_at = self.now + self.patience_seconds
        while not until():
            if not self._agenda or self.now > give_up_at:
                raise TimeoutError(f"the simulated grid is stuck at {self.now:.1f} s")
            self.now, _, action = heapq.heappop(self._agenda)
            action()

    def flush(self, address: str) -> None:
        """Sync a core's disk, send what it has to say, and set its alarm."""
        node = self._nodes[address]
        if node.disk and node.disk.pending:
            while node.on_write:
                node.on_write.pop()()
            if node.connection not in self._nodes:
                return
            node.disk.commit()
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

    def _act(self, node: _Node, action: Callable[[], None]) -> None:
        if node.backlog is not None:
            node.backlog.append(action)
        elif node.connection in self._nodes:
            action()
            self.flush(node.address)

    def _wake(self, node: _Node, due_at: float) -> None:
        def tick() -> None:
            node.wake_at = math.inf
            node.core.tick(self.now)

        if node.wake_at == due_at:
            self._act(node, tick)

    def _post(self, sender: _Node, peer: Peer, data: bytes) -> None:
        def deliver() -> None:
            node, is_call = self._nodes.get(peer), isinstance(peer, str)
            if node and (sender.address, node.address) not in self.severed:
                envelope = wire.decode(data, sender.role if is_call else None)
                source = sender.connection if is_call else sender.address
                self._act(node, lambda: node.core.receive(source, envelope, self.now))

        if self.random.random() >= self.weather.loss:
            self.after(self._delay(), deliver)
        if self.random.random() < self.weather.repetition:
            self.after(self._delay() + self.random.uniform(0, self.weather.lateness_seconds), deliver)
