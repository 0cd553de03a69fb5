"""How many clients a run should use, and which units each gets. More machines must never make it slower."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass

from aurora.protocol.messages import Pace
from aurora.protocol.runs import Package
from aurora.services.roster import Slot

# A move costs a cut and a restore, so it must promise this much.
WORTHWHILE = 1.2
# Leases are never evenly loaded, and they also pack and unpack what they exchange.
IMBALANCE = 1.15
MEASURE_SECONDS = 0.5
# Under optimism, a round gets about this many events through each LP, and this much work is done twice.
ROUND_DEPTH, REWORK = 0.5, 1.15
MOST_SHIFTS = 128


@dataclass(frozen=True)
class Sample:
    """A stretch of a run."""

    seconds: float
    compute_seconds: float
    # How many rounds it takes when its units are spread, and what one exchange costs.
    windows: float
    exchange_seconds: float
    # The same stretch if it ran optimistically, where it may.
    optimistic: "Sample | None" = None

    def with_optimism(self, events: int, lps: int, saving_seconds: float) -> "Sample":
        compute, rounds = (
            REWORK * (self.compute_seconds + events * saving_seconds),
            events / max(ROUND_DEPTH * lps, 1),
        )
        return dataclasses.replace(
            self, optimistic=Sample(self.seconds, compute, rounds, self.exchange_seconds)
        )

    def predict(self, leases: int) -> float:
        if leases == 1:
            return self.compute_seconds
        # One store serves every lease in turn.
        exchange = self.exchange_seconds * (1 + leases / 8)
        seconds = IMBALANCE * self.compute_seconds / leases + self.windows * exchange
        return min(seconds, self.optimistic.predict(leases)) if self.optimistic else seconds

    def best(self, most: int) -> int:
        leases = min(range(1, most + 1), key=self.predict)
        return leases if self.predict(leases) * WORTHWHILE < self.predict(1) else 1


def windows(elapsed: float, lookahead: float, events: int) -> float:
    """At most: idle time is jumped, so a window is never empty."""
    return min(elapsed / lookahead, events) if lookahead else events


def complaint(package: Package, pace: Pace, leases: int) -> str | None:
    """Why a conservative run is slow, if that is because its windows are nearly empty."""
    if leases == 1 or pace.seconds < MEASURE_SECONDS or pace.slowest_seconds > pace.seconds / 2:
        return None
    return (
        f"its lookahead of {package.lookahead:g} lets it run only {pace.events / pace.rounds:,.1f} events "
        'between exchanges, so it is mostly waiting; sync="auto", or one worker, would be faster'
    )


def spread(total: int, limits: list[int]) -> list[int]:
    """Shares that are as even as their limits allow. They fall short of the total only if the limits do."""
    shares = [0] * len(limits)
    for done, index in enumerate(sorted(range(len(limits)), key=limits.__getitem__)):
        shares[index] = min(limits[index], -(-total // (len(limits) - done)))
        total -= shares[index]
    return shares


def shifts(package: Package, rooms: dict[Slot, int]) -> list[tuple[Slot, int]]:
    """Each lease's core and number of units; none if they do not fit.

    Units with neighbouring numbers tend to be linked, so each lease gets a run of them. A core with
    more units than it has room for gets several leases, and keeps all but one on its disk.
    """
    counts, unit_bytes = spread(package.units, list(rooms.values())), package.needs.unit_bytes
    if sum(counts) < package.units and rooms:
        cores, limits = Counter(slot.client for slot in rooms), []
        for slot, room in rooms.items():
            disk = slot.client.profile.disk_bytes
            spare = (disk - package.code.size - package.model.size) // cores[slot.client] // unit_bytes
            limits.append(min(max(spare, room), MOST_SHIFTS * room) if disk else MOST_SHIFTS * room)
        counts = spread(package.units, limits)
    if sum(counts) < package.units:
        return []
    return [
        (slot, min(room, count - first))
        for (slot, room), count in zip(rooms.items(), counts, strict=True)
        for first in range(0, count, room)
    ]


def links_between(package: Package, holder_of: list[int]) -> list[tuple[int, int, float]] | None:
    if package.links is None:
        return None
    least: dict[tuple[int, int], float] = {}
    for source, target, lookahead in package.links:
        if (pair := (holder_of[source], holder_of[target]))[0] != pair[1]:
            least[pair] = min(lookahead, least.get(pair, math.inf))
    return [(*pair, lookahead) for pair, lookahead in least.items()]


class Placement:
    """Predicts the best number of leases, and believes a measured speed over a predicted one."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self.wanted = min(package.leases, package.units)
        self.sync = package.sync
        self._mark: Pace | None = None
        # For each number of leases that was tried: events per second, and until when to trust that.
        self._speeds: dict[int, tuple[float, float]] = {}
        self._memory_seconds = 30.0

    def restart(self) -> None:
        self._mark = None

    def review(self, pace: Pace, leases: int, clients: int, now: float, move_seconds: float) -> bool:
        """Whether it has changed `wanted`."""
        package, mark = self._package, self._mark
        most = max(min(clients, package.units), 1)
        if package.is_pinned:
            return False
        if mark is None:
            # The first rounds compile and warm up.
            self._mark = pace if pace.seconds > MEASURE_SECONDS / 4 else None
            return False
        seconds, events, rounds = (
            pace.seconds - mark.seconds,
            pace.events - mark.events,
            pace.rounds - mark.rounds,
        )
        if seconds < max(MEASURE_SECONDS, move_seconds) or not events:
            return False
        self._mark, elapsed, speed = pace, pace.time - mark.time, events / seconds
        sample = Sample(
            seconds,
            pace.compute_seconds - mark.compute_seconds,
            rounds if leases > 1 else windows(elapsed, package.lookahead, events),
            max(seconds - (pace.slowest_seconds - mark.slowest_seconds), 0.0) / rounds / (1 + leases / 8),
        )
        if leases == 1 and self.sync != "conservative":
            sample = sample.with_optimism(events, package.lps, package.saving_seconds)
        self._speeds[leases] = speed, now + self._memory_seconds
        options = {
            count: events / max(sample.predict(count), 1e-9) / WORTHWHILE for count in (1, sample.best(most))
        }
        options |= {
            n: known / 1.05 for n, (known, until) in self._speeds.items() if until > now and n <= most
        }
        best = max(options, key=options.__getitem__)
        left = (package.until - pace.time) / elapsed * seconds if elapsed else math.inf
        if best == leases or options[best] <= speed or left * (1 - speed / options[best]) < move_seconds:
            return False
        self.wanted, self._memory_seconds = best, 1.5 * self._memory_seconds
        return True
