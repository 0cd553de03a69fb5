"""When a run in this process would be faster on several cores."""

import math
import time

from aurora.grid.local import LocalRun
from aurora.grid.request import Request
from aurora.services import placement

# It is judged by stretches of this long, and moves only with that long to go.
TRIAL_SECONDS, WORTH_A_GRID_SECONDS = 0.25, 1.5
# A large model is slow to move, by about this many times what it took to set up.
SET_UPS_PER_MOVE = 10
EXCHANGE_SECONDS = 250e-6
# For each event, if about one in eight goes to another lease.
POSTING_SECONDS = 40e-9
# Records from workers are encrypted, stored and fetched, at about this pace.
RECORD_BYTES_PER_SECOND = 150e6


class Outgrowing:
    """Make it just before the run is set up."""

    def __init__(self, request: Request, cores: int) -> None:
        self._request, self._cores, self._made_at = request, cores, time.monotonic()
        self._began_at = math.inf
        # The wall time, the simulated time, the events and the records' bytes at the last look.
        self._mark: tuple[float, float, int, int] | None = None

    def leases(self, local: LocalRun) -> int:
        now = time.monotonic(), local.engine.reached, local.events, local.record_bytes
        self._began_at = min(self._began_at, now[0])
        age, move_seconds = now[0] - self._began_at, SET_UPS_PER_MOVE * (self._began_at - self._made_at)
        if self._mark is None:
            # A large model's first events are slow, as its calendar is being laid out.
            self._mark = now if age >= move_seconds / 10 else None
            return 1
        seconds, elapsed, events, size = (new - old for new, old in zip(now, self._mark, strict=True))
        # Longer stretches are surer, and a run that has stayed so far can afford them.
        if not events or seconds < max(TRIAL_SECONDS, age / 3):
            return 1
        self._mark, until = now, self._request.program.settings.until
        left = (until - now[1]) / elapsed * seconds if elapsed else math.inf
        if (left := left if left < math.inf else age) < WORTH_A_GRID_SECONDS:
            return 1
        return self.best(seconds, elapsed, int(events), size, move_seconds / max(left, 1e-9))

    def best(self, seconds: float, elapsed: float, events: int, record_bytes: float, moving: float) -> int:
        """`moving` is what a move costs, as a share of the time that is left."""
        request, windows = self._request, placement.windows(elapsed, self._request.program.lookahead, events)
        sample = placement.Sample(seconds, seconds, windows, EXCHANGE_SECONDS)
        if request.sync != "conservative":
            sample = sample.with_optimism(events, request.program.size, request.saving_seconds)
        leases = sample.best(self._cores)
        extra = events * POSTING_SECONDS / leases + record_bytes / RECORD_BYTES_PER_SECOND + moving * seconds
        return leases if (sample.predict(leases) + extra) * placement.WORTHWHILE < seconds else 1
