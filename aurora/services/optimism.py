"""Whether an epoch's leases should run ahead of GVT, and how far."""

import math

from aurora.protocol.messages import Exchange, Pace
from aurora.protocol.runs import Sync

# The window follows the costs of about this many rounds.
MEMORY_ROUNDS = 8
# Undoing grows steeply with the window, so the best one undoes less than it waits. Its effect also shows
# late, so the window changes by at most this share in a round.
UNDOING_PER_WAITING, GAIN = 0.3, 0.06
# Under "auto", each way is timed for this long, and the slower is left alone for longer and longer.
TRIAL_SECONDS, FIRST_REST_SECONDS = 0.15, 3.0
# Conservative rounds that compute for less of their time than this leave optimism something to gain.
BUSY_SHARE = 0.6
# Not if a lease posts this much in one: it is then waiting for copying, to which optimism only adds.
BULK_BYTES = 256 << 10


class Optimism:
    """A wider window needs fewer rounds, and has more undone. It settles where the two balance."""

    def __init__(self, sync: Sync, lookahead: float) -> None:
        self.is_on = sync == "optimistic" or (sync == "auto" and lookahead == 0)
        self.window = lookahead if lookahead < math.inf else 0.0
        self._is_free = sync == "auto"
        # As of the last round: the wall time, GVT's time, and the handlers run ahead and undone.
        self._last: tuple[float, float, int, int] | None = None
        self._wasted_seconds = self._waiting_seconds = 0.0
        # Where the present trial began, and the speed of the other way, and until when to trust that.
        self._mark: tuple[float, int, float] | None = None
        self._rival, self._retry_at, self._rest_seconds = 0.0, -math.inf, FIRST_REST_SECONDS

    def learn(self, pace: Pace, posts: list[Exchange], gvt: float, now: float) -> None:
        last, self._last = self._last, (now, gvt, pace.gamble.executed, pace.gamble.undone)
        if last and self.is_on and math.isfinite(gvt) and math.isfinite(last[1]):
            executed, undone = pace.gamble.executed - last[2], pace.gamble.undone - last[3]
            slowest = max([post.compute_seconds for post in posts])
            wasted = slowest * min(undone / max(executed, 1), 1.0)
            self._wasted_seconds += (wasted - self._wasted_seconds) / MEMORY_ROUNDS
            self._waiting_seconds += (now - last[0] - slowest - self._waiting_seconds) / MEMORY_ROUNDS
            self._adapt(posts, gvt - last[1], pace.venture, slowest)
        if self._is_free:
            self._compare(pace, posts, now)

    def _adapt(self, posts: list[Exchange], stride: float, venture: float | None, slowest: float) -> None:
        wasted, allowed = self._wasted_seconds, UNDOING_PER_WAITING * max(self._waiting_seconds, 1e-9)
        balance = (allowed - wasted) / (allowed + wasted)
        if self.window == 0:
            self.window = max(stride, 0.0)
        elif any(post.gamble.is_full for post in posts):
            self.window *= 1 - 4 * GAIN
        elif balance < 0:
            self.window *= 1 + GAIN * balance
        elif venture is not None and any(
            venture - self.window / 2 < post.next[0] < math.inf for post in posts
        ):
            # Some lease has got near the window's end, with more that it could have done.
            is_far_off = balance > 0.9 and slowest < self._waiting_seconds
            self.window *= 1.5 if is_far_off else 1 + GAIN * balance

    def _compare(self, pace: Pace, posts: list[Exchange], now: float) -> None:
        began_at, events, slowest = self._mark = self._mark or (now, pace.events, pace.slowest_seconds)
        if now - began_at < TRIAL_SECONDS:
            return
        self._mark, speed = None, (pace.events - events) / (now - began_at)
        is_busy = pace.slowest_seconds - slowest > BUSY_SHARE * (now - began_at)
        if now < self._retry_at:
            is_switching = speed < self._rival
        else:
            is_bulky = any(
                sum(len(block) for _, block in post.outputs.values()) > BULK_BYTES for post in posts
            )
            is_switching = self.is_on or not (is_busy or is_bulky)
            if is_switching:
                self._retry_at, self._rest_seconds = now + self._rest_seconds, 2 * self._rest_seconds
        if is_switching:
            self.is_on, self._rival = not self.is_on, speed
