"""Dividing clients' cores and memory among runs.

Runs pick a core each in turn until they have enough, so none gets two more than another that
could use one. The run that has had the least so far picks first, which makes them alternate when
there are too few cores to go round.
"""

import math
from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from aurora.protocol.runs import MOST_UNITS
from aurora.services.roster import Client, Slot

# Of a run's fastest core.
HOME_SPEED = 0.7


@dataclass(eq=False)
class Claim:
    run: str
    # The clients that can serve it.
    clients: list[Client]
    wanted: int
    # How many units it would like to hold in memory at once, and the size of each.
    units: int
    unit_bytes: int
    # Whether to take more cores than it wants, to get memory.
    may_spread: bool
    # Of the cores that it has been measured on.
    speeds: dict[Slot, float] = field(default_factory=dict)
    # The answer: its cores, and how many units each may hold in memory.
    rooms: dict[Slot, int] = field(default_factory=dict)


def room_on(client: Client, unit_bytes: int) -> int:
    memory = client.profile.memory_bytes
    return memory // unit_bytes if memory and unit_bytes else MOST_UNITS


def surplus(slots: list[Slot]) -> set[Slot]:
    """Those that come after others have taken all of their machine's cores, as its clients overlap."""
    by_machine = defaultdict(list)
    for slot in slots:
        if machine := slot.client.profile.machine:
            by_machine[machine].append(slot)
    # A client that offers more cores than there are is taken at its word.
    return {
        slot
        for (_, cores), own in by_machine.items()
        for slot in own[max(cores, *(len(each.client.slots) for each in own)) :]
    }


def real_cores(clients: list[Client]) -> int:
    slots = [slot for client in clients for slot in client.slots]
    return len(slots) - len(surplus(slots))


def home_of(claim: Claim, slots: list[Slot]) -> Client | None:
    """A client that the run is on and could huddle on, unless that is far slower than the others."""
    least = HOME_SPEED * max(claim.speeds.values(), default=0.0)
    own = (slot for slot in slots if slot.run == claim.run and claim.speeds.get(slot, least) >= least)
    return next((slot.client for slot in own if 1 < claim.wanted <= len(slot.client.slots)), None)


def share(claims: list[Claim]) -> None:
    """Answer the claims, which come in the order of their right to pick."""
    owners: dict[Slot, Claim] = {}
    for claim in claims:
        claim.rooms = {}
    spent: Counter[Client] = Counter()
    held = Counter(
        slot.run for client in {c for claim in claims for c in claim.clients} for slot in client.slots
    )

    def choices(claim: Claim) -> deque[Slot]:
        """Its own first, then idle ones, then those of whoever holds the most. Among equals, the fastest."""
        slots = [slot for client in claim.clients for slot in client.slots if slot.state.is_open]
        slots.sort(key=lambda s: (-claim.speeds.get(s, math.inf), -(s.client.profile.dhrystone or 0)))
        last, home = surplus(sorted(slots, key=lambda s: s.run is None)), home_of(claim, slots)
        slots.sort(key=lambda s: (s in last, s.client is not home))
        slots.sort(key=lambda s: (s.run != claim.run, s.run is not None, -held[s.run]))
        return deque(slots)

    def pick(claim: Claim, slots: deque[Slot], used: set[Client]) -> bool:
        is_for_memory = len(claim.rooms) >= claim.wanted
        if is_for_memory and (
            not claim.may_spread or sum(room_on(each, claim.unit_bytes) for each in used) >= claim.units
        ):
            return False
        while slots:
            slot = slots.popleft()
            client, memory = slot.client, slot.client.profile.memory_bytes
            is_full = 0 < memory < spent[client] + claim.unit_bytes
            if not (slot in owners or is_full or (is_for_memory and client in used)):
                owners[slot], claim.rooms[slot] = claim, MOST_UNITS
                spent[client] += claim.unit_bytes
                used.add(client)
                return True
        return False

    picking = [(claim, choices(claim), set[Client]()) for claim in claims]
    while picking:
        picking = [each for each in picking if pick(*each)]

    # Each core has room for one unit. What memory is left is split evenly.
    users = Counter(slot.client for slot, claim in owners.items() if claim.unit_bytes)
    for slot, claim in owners.items():
        if claim.unit_bytes and (memory := slot.client.profile.memory_bytes):
            claim.rooms[slot] = 1 + (memory - spent[slot.client]) // users[slot.client] // claim.unit_bytes
