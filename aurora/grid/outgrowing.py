"""When a run in this process would be faster on several cores."""

import math
import time

from aurora.grid.local import LocalRun
from aurora.grid.request import Request
from aurora.host import system
from aurora.protocol.messages import Pace
from aurora.services import placement

# It is judged by stretches of this long, and moves only with that long to go.
TRIAL_SECONDS, WORTH_A_GRID_SECONDS = 0.25, 1.5
# A move packs and unpacks the LPs, which takes about as long as setting them up. It also copies their memory.
MOVE_BYTES_PER_SECOND = 100e6
EXCHANGE_SECONDS = 250e-6
# Records from workers are encrypted, stored and fetched, at about this pace.
RECORD_BYTES_PER_SECOND = 150e6


def sample_of(
    request: Request, seconds: float, elapsed: float, events: int, record_bytes: float, moving: float = 0.0
) -> placement.Sample:
    """A stretch in this process. `moving` is what a move costs, as a share of the time that is left."""
    lap, program = Pace(time=elapsed, events=events, compute_seconds=seconds), request.program
    ways = placement.ways_to_spread(
        lap, program.lookahead, program.size, request.sync, request.saving_seconds
    )
    serial_seconds = record_bytes / RECORD_BYTES_PER_SECOND + moving * seconds
    seats = system.cores() if system.CAN_SHARE_FILES else 1
    return placement.Sample(seconds, ways, EXCHANGE_SECONDS, seats, serial_seconds=serial_seconds)


class Outgrowing:
    """Make it just before the run is set up."""

    def __init__(self, request: Request, cores: int) -> None:
        self._request, self._cores, self._made_at = request, cores, time.monotonic()
        self._began_at = math.inf
        # The wall time, the simulated time, the events and the records' bytes at the last look.
        self._mark: tuple[float, float, int, int] | None = None

    def leases(self, local: LocalRun) -> int:
        now = time.monotonic(), local.engine.reached, local.events, local.engine.recorded
        self._began_at = min(self._began_at, now[0])
        age, set_up_seconds = now[0] - self._began_at, self._began_at - self._made_at
        copy_seconds = local.engine.held_bytes / MOVE_BYTES_PER_SECOND
        if self._mark is None:
            # A large model's first events are slow, as its calendar is being laid out.
            self._mark = now if age >= min(set_up_seconds, copy_seconds) else None
            return 1
        seconds, elapsed, events, size = (new - old for new, old in zip(now, self._mark, strict=True))
        # Longer stretches are surer, and a run that has stayed so far can afford them.
        if not events or seconds < max(TRIAL_SECONDS, age / 3):
            return 1
        self._mark, until = now, self._request.program.settings.until
        left = (until - now[1]) / elapsed * seconds if elapsed else math.inf
        if (left := left if left < math.inf else age) < WORTH_A_GRID_SECONDS:
            return 1
        moving = (set_up_seconds + copy_seconds) / max(left, 1e-9)
        return sample_of(self._request, seconds, elapsed, int(events), size, moving).best(self._cores)
