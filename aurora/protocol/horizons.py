"""The reduction: from each lease's next event, the moment before which no input can still reach it."""

import heapq
import math

from aurora.protocol.runs import INSTANT_END, NEVER, Link, Moment

Links = list[list[tuple[int, float]]]

# The most that a lease may lead by, in rounds of the run's own progress.
LEAD_ROUNDS = 4


def after(moment: Moment, lookahead: float) -> Moment:
    """The earliest event that one at `moment` can send. A large time can absorb a small lookahead."""
    time = moment[0] + lookahead
    if time == NEVER[0]:
        return NEVER
    return (time, moment[1] + 1) if time == moment[0] else (time, 0)


def dense(nexts: list[Moment], lookahead: float) -> list[Moment]:
    """When any lease may send to any other."""
    if len(nexts) == 1:
        return [NEVER]
    first, second = sorted(nexts)[:2]
    horizons = [after(first, lookahead)] * len(nexts)
    # The earliest lease waits only for the others, and for what it may cause in them.
    horizons[nexts.index(first)] = after(min(second, horizons[0]), lookahead)
    return horizons


def sparse(nexts: list[Moment], links: Links) -> list[Moment]:
    """Dijkstra's search, which adds lookaheads hop by hop just as the events' own times are added."""
    horizons = [NEVER] * len(nexts)
    queue = sorted(zip(nexts, range(len(nexts)), strict=True))
    settled = set()
    while queue:
        moment, lease = heapq.heappop(queue)
        if lease not in settled:
            settled.add(lease)
            for receiver, lookahead in links[lease]:
                if (arrival := after(moment, lookahead)) < horizons[receiver]:
                    horizons[receiver] = arrival
                    heapq.heappush(queue, (arrival, receiver))
    return horizons


class Horizons:
    """Those of an epoch, round after round. Without links, any lease may send to any other."""

    def __init__(self, leases: int, lookahead: float, links: list[Link] | None) -> None:
        self._lookahead, self._earliest, self._rounds = lookahead, math.inf, -1
        self._links: Links | None = None
        if links is not None:
            self._links = [[] for _ in range(leases)]
            for sender, receiver, least in links:
                self._links[sender].append((receiver, least))

    def of(self, nexts: list[Moment], end: Moment, rounds: int) -> list[Moment]:
        """After that many rounds, of whatever kind."""
        if len(nexts) > 1:
            end = min(end, self._leash(min(nexts)[0], rounds))
        limits = dense(nexts, self._lookahead) if self._links is None else sparse(nexts, self._links)
        return [min(limit, end) for limit in limits]

    def _leash(self, earliest: float, rounds: int) -> Moment:
        """How far any lease may lead. Unchecked, it would flood its receivers and delay cuts."""
        stride = (earliest - min(self._earliest, earliest)) / (rounds - self._rounds)
        self._earliest, self._rounds = earliest, rounds
        lookahead = self._lookahead if self._lookahead < math.inf else 0.0
        return earliest + max(LEAD_ROUNDS * stride, 2 * lookahead), INSTANT_END
