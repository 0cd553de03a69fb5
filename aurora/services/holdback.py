"""Which units hold a run of rounds back, and why, in words."""

from aurora.protocol.messages import Pace
from aurora.services.placement import IMBALANCE
from aurora.services.roster import Slot

STALL_SECONDS = 1.0
# Who lags is judged by stretches of this long.
RECENT_SECONDS = 2.0


def name_units(units: range) -> str:
    return f"unit {units.start:,}" if len(units) == 1 else f"units {units.start:,} to {units.stop - 1:,}"


def describe(
    leases: list[tuple[Slot, int]], pace: Pace, lately: Pace, stalled_seconds: float, lookahead: float
) -> str | None:
    def name(lease: int) -> str:
        first = sum(count for _, count in leases[:lease])
        return f"{name_units(range(first, first + leases[lease][1]))} on {leases[lease][0].name}"

    busy = [seconds for _, seconds in lately.loads]
    if len(busy) != len(leases) or max(pace.absent or 0, pace.earliest) >= len(leases):
        return None
    if pace.absent is not None and stalled_seconds > STALL_SECONDS:
        state = "still in one window, or cut off" if pace.rounds else "still loading"
        return f"{name(pace.absent)}: {state} after {stalled_seconds:,.0f} s"
    if len(leases) == 1:
        return f"{name(0)}: one core does all the computing"
    if (busy_share := max(busy) / max(lately.seconds, 1e-9)) < 0.5:
        return (
            f"{name(pace.earliest)}: the earliest event is there, and a lookahead of {lookahead:g} "
            f"keeps the others near it, so exchanges take {1 - busy_share:.0%} of the time"
        )
    if (imbalance := max(busy) * len(busy) / sum(busy)) > IMBALANCE:
        slowest = name(busy.index(max(busy)))
        return f"{slowest}: computing takes {imbalance:.1f} times as long there as on average"
    return "no unit: the cores are evenly loaded"
