"""How much of a conservative window to leave for the exchange, which then costs less waiting.

A lease posts early and runs the rest meanwhile. The next horizon is that much nearer, which adds rounds.
"""

from aurora.protocol.messages import Pace

# An exchange can be timed only while it is not hidden, so each period begins with some bare rounds.
BARE_ROUNDS, PERIOD_ROUNDS = 8, 256
# This much of an exchange is processor time, which cannot be hidden.
BUSY_SECONDS = 0.0015


def hidden_seconds(exchange: float, computing: float) -> float:
    """Of one round. With less to compute than the exchange takes, the added rounds would cost too much."""
    return min(exchange - BUSY_SECONDS, computing / 2) if BUSY_SECONDS < exchange < computing else 0.0


class Overlap:
    def __init__(self) -> None:
        self._rounds = 0
        # At the start of the period: the wall time, the slowest leases' computing, and GVT.
        self._mark = 0.0, 0.0, 0.0
        self._stride = self._share = 0.0

    def span(self, pace: Pace, gvt: float, lookahead: float) -> float:
        """In simulated time, for the round that is beginning."""
        self._rounds += 1
        # The round after the last overlap is short.
        phase, now = self._rounds % PERIOD_ROUNDS - 2, (pace.seconds, pace.slowest_seconds, gvt)
        if phase == 0:
            self._mark = now
        elif phase == BARE_ROUNDS:
            pairs = zip(now, self._mark, strict=True)
            seconds, computing, self._stride = ((new - old) / BARE_ROUNDS for new, old in pairs)
            self._share = hidden_seconds(seconds - computing, computing) / max(computing, 1e-9)
        return self._share * min(self._stride, lookahead) if phase >= BARE_ROUNDS else 0.0
