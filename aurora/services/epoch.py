"""One set of leases of a run, and what the message stores and the clients are told of it."""

import functools
import math
from dataclasses import dataclass, field

from aurora.protocol.messages import CutSaved, Open, Pace
from aurora.protocol.runs import Cut, Package, Rota, Seating, Shard, Sync, Totals
from aurora.services import placement, storage
from aurora.services.ledger import Entry
from aurora.services.roster import Slot
from aurora.services.stopwatch import Stopwatch


@dataclass(eq=False)
class Epoch:
    rooms: dict[Slot, int]
    # For each lease, its core and its number of units.
    leases: list[tuple[Slot, int]]
    shards: list[Shard]
    homes: list[str]
    # Its message stores' addresses, and what it may hold in each by name.
    message_stores: list[str]
    message_bytes: dict[str, int]
    barrier: float
    sync: Sync
    # Where it began.
    events: int
    reached: float
    pace: Pace = field(default_factory=Pace)
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    lately: Pace | None = None
    began_at: float = math.inf
    moved_at: float = math.inf
    cuts_wanted: int = 0
    cuts_complete: int = 0
    cuts_committed: int = 0
    cut_due_at: float = math.inf
    is_ending: bool = False
    saved: dict[int, dict[int, CutSaved]] = field(default_factory=dict)
    credited: dict[int, Totals] = field(default_factory=dict)

    @property
    def is_paged(self) -> bool:
        """Whether some core has more units than room, so that they take turns."""
        return len(self.leases) > len(self.rooms)

    @functools.cached_property
    def holders(self) -> list[int]:
        """Each unit's lease."""
        return [number for number, (_, units) in enumerate(self.leases) for _ in range(units)]

    @property
    def seats(self) -> int:
        """How many leases could huddle on one of its clients."""
        return max(len(slot.client.slots) if slot.client.profile.can_huddle else 1 for slot in self.rooms)

    @property
    def may_huddle(self) -> bool:
        (client, *others) = {slot.client for slot, _ in self.leases}
        return client.profile.can_huddle and not others and len(dict(self.leases)) == len(self.leases) > 1

    def plans(self, entry: Entry) -> list[Open]:
        """One for each message store."""
        package, links = entry.package, placement.links_between(entry.package, self.holders)
        rules = package.lookahead, links, package.until, self.barrier, self.sync
        return [
            Open(name, entry.run, entry.epoch, len(self.leases), *rules, may_huddle=self.may_huddle)
            for name in self.message_bytes
        ]

    def rotas(self, package: Package, cut: Cut | None) -> list[tuple[Slot, int, Rota]]:
        """Each core that has units, with the number of its first lease and its work."""
        piece_bytes = storage.piece_bytes(len(self.leases), self.message_bytes)
        found: dict[Slot, tuple[Slot, int, Rota]] = {}
        for number, (slot, _) in enumerate(self.leases):
            rota = Rota(self.holders, 0, cut.reached if cut else None, {}, self.message_stores, piece_bytes)
            found.setdefault(slot, (slot, number, rota))[2].shifts += 1
        if self.may_huddle:
            cores = [slot.assignment.slot for slot, _ in self.leases]
            seating = Seating(cores, package.lookahead, placement.links_between(package, self.holders))
            for _, _, rota in found.values():
                rota.seating = seating
        for unit, blob in enumerate(cut.units if cut else ()):
            found[self.leases[self.holders[unit]][0]][2].states[unit] = blob
        return list(found.values())
