"""What everything that a master does in one term has in common."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from aurora.protocol.core import Ask, Core, Peer, Steps, Task
from aurora.protocol.messages import Message, StoreAlive
from aurora.protocol.runs import Lease, Shard
from aurora.services import storage
from aurora.services.ledger import Ledger
from aurora.services.roster import Roster, Slot

NOTIFY_SECONDS = 30.0


@dataclass
class Term:
    core: Core
    number: int
    # The master's, as others dial it.
    address: str
    roster: Roster
    ledger: Ledger
    # Waits until the standbys have every change to the ledger so far.
    settle: Callable[[], Steps[None]]
    # Those of unfinished runs and of uploads.
    shards: Callable[[], Iterable[Shard]]
    # What to add to the core's time, for the seconds since 1970.
    clock_offset: float = 0.0
    # The bytes that epochs may hold in each message store.
    message_bytes: Counter[str] = field(default_factory=Counter)
    _tasks: dict[Task, None] = field(default_factory=dict)

    @property
    def date(self) -> float:
        return self.core.now + self.clock_offset

    def spawn(self, steps: Steps[None]) -> Task:
        """Start a task that ends with the term."""

        def tracked() -> Steps[None]:
            try:
                yield from steps
            finally:
                del self._tasks[task]

        self._tasks[task := self.core.spawn(tracked())] = None
        return task

    def close(self) -> None:
        for task in list(self._tasks):
            self.core.cancel(task)

    def notify(self, store: Peer, message: Message) -> None:
        """A store that misses this only keeps some bytes for longer."""

        def notify() -> Steps[None]:
            yield Ask(store, message, patience_seconds=NOTIFY_SECONDS)

        self.spawn(notify())

    def stores(self, kind: str) -> dict[str, StoreAlive]:
        return self.roster.stores(kind, self.core.now)

    def reserved(self) -> Counter[str]:
        return storage.reserved(self.shards())

    def assign(self, slot: Slot, lease: Lease | None) -> None:
        self.roster.assign(slot, lease)
        # A push client's waits for the next distribution.
        if slot.client.address is None:
            self.core.tell(slot.client.peer, slot.assignment)

    def reshare(self) -> None:
        """Something has changed that bears on who should have which cores."""
        self.core.wake(self)
