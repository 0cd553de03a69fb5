"""How many clients a run should use, and which units each gets. More machines must never make it slower."""

import itertools
import math
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from aurora.protocol.messages import Pace
from aurora.protocol.runs import Package, Sync
from aurora.services.overlap import hidden_seconds
from aurora.services.roster import Slot
from aurora.services.stopwatch import MEASURE_SECONDS, Stopwatch

# A move costs a cut and a restore, so it must promise this much; and less between two counts that were tried.
WORTHWHILE, WORTH_A_TRY, WORTH_A_RETURN = 1.2, 1.1, 1.05
# Leases are never evenly loaded.
IMBALANCE = 1.15
# For each event, if about one in eight goes to another lease: through a store, and in a huddle.
POSTING_SECONDS, PINNING_SECONDS = 40e-9, 15e-9
# Under optimism, a round gets about this many events through each LP, and this much work is done twice.
ROUND_DEPTH, REWORK = 0.5, 1.15
MOST_SHIFTS = 128
# Until they are measured: an exchange in a huddle, and one through a message store.
LAP_SECONDS, STORE_SECONDS = 40e-6, 1e-3


class Way(NamedTuple):
    """In which a stretch may be spread: its computing then, and its number of rounds."""

    seconds: float
    rounds: float
    is_huddle: bool = False


def crowding(leases: int) -> float:
    """What an exchange is stretched by, since every lease's post is read in turn."""
    return 1 + leases / 8


@dataclass(frozen=True)
class Sample:
    """A stretch of a run."""

    compute_seconds: float
    ways: list[Way]
    exchange_seconds: float
    # The most leases that one client could hold in a huddle.
    seats: int
    lap_seconds: float = LAP_SECONDS
    # What spreading it adds, however many share the work.
    serial_seconds: float = 0.0

    def predict(self, leases: int) -> float:
        if leases == 1:
            return self.compute_seconds
        exchange = self.exchange_seconds * crowding(leases)

        def spread(seconds: float, rounds: float, is_huddle: bool) -> float:
            own = IMBALANCE * seconds / leases
            if is_huddle:
                return (
                    own + rounds * self.lap_seconds * crowding(leases) if leases <= self.seats else math.inf
                )
            return own + rounds * (exchange - hidden_seconds(exchange, own / max(rounds, 1)))

        return min(itertools.starmap(spread, self.ways)) + self.serial_seconds

    def best(self, most: int) -> int:
        leases = min(range(1, most + 1), key=self.predict)
        return leases if self.predict(leases) * WORTHWHILE < self.predict(1) else 1


def ways_to_spread(lap: Pace, lookahead: float, lps: int, sync: Sync, saving_seconds: float) -> list[Way]:
    """For a stretch that one lease ran."""
    events, seconds = lap.events, lap.compute_seconds + lap.events * POSTING_SECONDS
    # At most: idle time is jumped, so a window is never empty.
    rounds = min(lap.time / lookahead, events) if lookahead else events
    ways = [Way(seconds, rounds), Way(lap.compute_seconds + events * PINNING_SECONDS, rounds, is_huddle=True)]
    if sync != "conservative":
        ways.append(Way(REWORK * (seconds + events * saving_seconds), events / max(ROUND_DEPTH * lps, 1)))
    return ways


def complaint(package: Package, pace: Pace, leases: int) -> str | None:
    """Why a conservative run is slow, if that is because its windows are nearly empty."""
    # A run that is left to Aurora moves by itself.
    is_stuck = package.is_pinned and leases > 1
    if not is_stuck or pace.seconds < MEASURE_SECONDS or pace.slowest_seconds > pace.seconds / 2:
        return None
    each = pace.events / (pace.rounds + pace.laps)
    return (
        f"its lookahead of {package.lookahead:g} lets it run only {each:,.1f} events "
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


@dataclass(frozen=True)
class Trial:
    """How a number of leases did, and until when to trust that."""

    events: int
    seconds: float
    sample: Sample
    until: float

    def speed(self, leases: int) -> float:
        return self.events / max(self.sample.predict(leases), 1e-9)


class Placement:
    """Predicts the best number of leases, and believes a measured speed over a predicted one."""

    def __init__(self, package: Package) -> None:
        self._package = package
        self.wanted = min(package.leases, package.units)
        self.sync = package.sync
        self.stopwatch = Stopwatch()
        self._trials: dict[int, Trial] = {}
        self._memory_seconds, self._last_count, self._exchange_seconds = 30.0, 0, STORE_SECONDS

    def review(
        self, pace: Pace, leases: int, clients: int, seats: int, now: float, move_seconds: float
    ) -> bool:
        """Whether it has changed `wanted`. Of the clients' cores, `seats` could huddle."""
        if (package := self._package).is_pinned:
            return False
        if (lap := self.stopwatch.lap(pace, max(MEASURE_SECONDS, move_seconds))) is None or not lap.events:
            return False
        is_first, self._last_count = self._last_count != leases, leases
        self._trials = {count: trial for count, trial in self._trials.items() if trial.until > now}
        self._trials[leases] = Trial(
            lap.events, lap.seconds, self._sample(lap, leases, seats), now + self._memory_seconds
        )
        options, speed = self._options(max(min(clients, package.units), 1)), lap.events / lap.seconds
        best = max(options, key=options.__getitem__)
        left = (package.until - pace.time) / lap.time * lap.seconds if lap.time else math.inf
        if best == leases or options[best] <= speed or left * (1 - speed / options[best]) < move_seconds:
            return False
        # Other workers may still be starting or ending, so one stretch is too little to give up on a count.
        if is_first and best in self._trials:
            return False
        self.wanted, self._memory_seconds = best, 1.5 * self._memory_seconds
        return True

    def _sample(self, lap: Pace, leases: int, seats: int) -> Sample:
        package, rounds = self._package, lap.rounds + lap.laps
        could_huddle = leases > seats and package.lookahead > 0 and self.sync != "optimistic"
        ways = [Way(lap.compute_seconds, rounds, each) for each in (False, lap.laps > 0 or could_huddle)]
        if leases == 1:
            ways = ways_to_spread(lap, package.lookahead, package.lps, self.sync, package.saving_seconds)
        waiting = max(lap.seconds - lap.slowest_seconds, 0.0) / rounds / crowding(leases)
        if lap.laps:
            return Sample(lap.compute_seconds, ways, self._exchange_seconds, seats, waiting)
        self._exchange_seconds = waiting
        return Sample(lap.compute_seconds, ways, waiting, seats)

    def _options(self, most: int) -> dict[int, float]:
        """Numbers of leases, each with its likely speed, less a margin for the doubt."""
        trials, tried = self._trials, sorted(self._trials)

        def best_of(trial: Trial, low: int, high: int, margin: float) -> dict[int, float]:
            best = max(range(low, min(high, most) + 1), key=trial.speed, default=None)
            return {best: trial.speed(best) / margin} if best else {}

        options = best_of(trials[tried[0]], 1, tried[0] - 1, WORTHWHILE)
        options |= best_of(trials[tried[-1]], tried[-1] + 1, most, WORTHWHILE)
        for low, high in itertools.pairwise(tried):
            # What held back the higher count, such as cores that clients share, did not show at the lower.
            options |= best_of(trials[high], low + 1, high - 1, WORTHWHILE)
            options |= best_of(trials[low], low + 1, min(round(math.sqrt(low * high)), high - 1), WORTH_A_TRY)
        measured = {n: each.events / each.seconds / WORTH_A_RETURN for n, each in trials.items() if n <= most}
        return options | measured
