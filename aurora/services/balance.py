"""How many units each core should hold, so that all take equally long over a window.

A lease's events tell how heavy its units are, and its events a second how fast its core is.
"""

import bisect
import itertools
import statistics

from aurora.protocol.messages import Pace
from aurora.services.roster import Slot
from aurora.services.stopwatch import MEASURE_SECONDS, Stopwatch

# A move must save this share of the wall time.
WORTHWHILE = 0.08
# With this much to save, a glance is enough to confirm it.
GLARING, GLANCE_SHARE = 0.33, 0.2
# A lease that computes for less than this share of the slowest's time shows mostly its overhead.
TELLING_SHARE = 0.1
# Each move doubles the time for which it measures, so that it does not chase a load that keeps shifting.
LONGEST_MEASURE_SECONDS = 60.0
# A core that has been left out is tried again after this many measurements.
PARDON = 30


class Balance:
    def __init__(self, units: int, uses_all: bool) -> None:
        self._weights, self._fewest = [1.0] * units, int(uses_all)
        self.speeds: dict[Slot, float] = {}
        self._ages: dict[Slot, int] = {}
        self._stopwatch = Stopwatch()
        # The core that held the others back at the last look.
        self.suspect: Slot | None = None
        self._measure_seconds, self._has_moved, self._is_glaring = MEASURE_SECONDS, False, False

    def restart(self) -> None:
        self._stopwatch.restart()
        self.suspect, self._is_glaring = None, False

    def leases(self, rooms: dict[Slot, int]) -> list[tuple[Slot, int]]:
        """Each core's number of units. Empty while even shares will do, or if they would not fit."""
        is_possible = len(rooms) <= len(self._weights) <= sum(rooms.values())
        return self._divide(rooms)[0] if self._has_moved and is_possible else []

    def _divide(self, rooms: dict[Slot, int]) -> tuple[list[tuple[Slot, int]], float]:
        """Runs of units, and the longest that any would take."""
        usual = statistics.median(self.speeds.values())
        sums, units = [0.0, *itertools.accumulate(self._weights)], len(self._weights)

        def fill(seconds: float) -> tuple[list[tuple[Slot, int]], float, int]:
            leases, longest, first = [], 0.0, 0
            for number, (slot, room) in enumerate(rooms.items(), 1):
                speed, owed = self.speeds.get(slot, usual), self._fewest * (len(rooms) - number)
                end = bisect.bisect_right(sums, sums[first] + seconds * speed) - 1
                end = min(max(end, first + self._fewest), first + room, units - owed)
                leases += [(slot, end - first)] * (end > first)
                longest, first = max(longest, (sums[end] - sums[first]) / speed), end
            return leases, longest, first

        low, high = 0.0, 2 * sums[-1] / min(self.speeds.values())
        while high - low > high / 200:
            middle = (low + high) / 2
            low, high = (low, middle) if fill(middle)[2] == units else (middle, high)
        return fill(high)[:2]

    def _learn(self, leases: list[tuple[Slot, int]], loads: list[tuple[int, float]]) -> None:
        telling = TELLING_SHARE * max(seconds for _, seconds in loads)
        usual = statistics.median(events / seconds for events, seconds in loads if seconds >= telling)
        self._ages = {slot: age + 1 for slot, age in self._ages.items() if age < PARDON}
        self.speeds, first = {slot: self.speeds[slot] for slot in self._ages}, 0
        for (slot, count), (events, seconds) in zip(leases, loads, strict=True):
            self.speeds[slot], self._ages[slot] = max(events / seconds, usual * (seconds < telling)), 0
            own = self._weights[first : first + count]
            # Half of what earlier boundaries showed about the units within a lease is kept.
            scale, floor = events / 2 / sum(own), events / 2 / count
            self._weights[first : first + count] = [floor + scale * weight for weight in own]
            first += count

    def review(
        self, pace: Pace, leases: list[tuple[Slot, int]], rooms: dict[Slot, int], until: float, move: float
    ) -> bool:
        """Whether other shares would repay a move, which takes that many seconds."""
        least_seconds = max(self._measure_seconds, move) * (GLANCE_SHARE if self._is_glaring else 1)
        lap = self._stopwatch.lap(pace, least_seconds) if len(rooms) > 1 else None
        if lap is None or len(lap.loads) != len(leases):
            return False
        loads, seconds, elapsed = lap.loads, lap.seconds, lap.time
        times = [spent for _, spent in loads]
        slowest, suspect, self.suspect = leases[times.index(max(times))][0], self.suspect, None
        if self._is_glaring:
            # Too brief to learn from.
            self._is_glaring = False
            if slowest is not suspect or max(times) - statistics.fmean(times) < GLARING / 2 * seconds:
                return False
        else:
            self._learn(leases, loads)
            better, longest = self._divide(rooms)
            saving = (max(times) - longest) / seconds
            if (
                better == leases
                or saving < WORTHWHILE
                or saving * seconds * (until - pace.time) < move * elapsed
            ):
                return False
            # One hiccup must not move a run.
            if slowest is not suspect:
                self.suspect, self._is_glaring = slowest, saving > GLARING
                return False
        self._measure_seconds = min(2 * self._measure_seconds, LONGEST_MEASURE_SECONDS)
        self._has_moved = True
        return True
