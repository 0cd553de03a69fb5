"""The reduction: from each lease's next event, the moment before which no input can still reach it."""

import heapq

from aurora.protocol.runs import NEVER, Moment

Links = list[list[tuple[int, float]]]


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
