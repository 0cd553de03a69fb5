"""Which of some feeders have fallen silent."""

from aurora.protocol.messages import FEEDER_SECONDS, HEARTBEAT_SECONDS, JOIN_SECONDS


class Presence:
    """Its clock stands while nobody looks at it, so a master that was paused takes no feeder for dead."""

    def __init__(self, feeders: int, now: float) -> None:
        self._looked_at, self._clock = now, 0.0
        self._heard_at = [0.0] * feeders

    def _look(self, now: float) -> None:
        self._clock += min(now - self._looked_at, 2 * HEARTBEAT_SECONDS)
        self._looked_at = now

    def hear(self, feeder: int, now: float) -> None:
        self._look(now)
        self._heard_at[feeder] = self._clock

    def silence(self, feeder: int, now: float) -> float:
        self._look(now)
        return self._clock - self._heard_at[feeder]

    def is_dead(self, feeder: int, now: float, have_all_met: bool) -> bool:
        return self.silence(feeder, now) > (FEEDER_SECONDS if have_all_met else JOIN_SECONDS)
