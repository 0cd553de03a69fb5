"""The stretches of an epoch by which its speed is judged."""

from aurora.protocol.messages import Pace

# The first rounds compile and warm up.
WARM_UP_SECONDS, MEASURE_SECONDS = 0.125, 0.5


class Stopwatch:
    def __init__(self) -> None:
        self._mark: Pace | None = None

    def restart(self) -> None:
        self._mark = None

    def lap(self, pace: Pace, least_seconds: float = MEASURE_SECONDS) -> Pace | None:
        """What has been added to a pace since the last lap, once that is long enough."""
        if (mark := self._mark) is None:
            self._mark = pace if pace.seconds > WARM_UP_SECONDS else None
            return None
        if pace.seconds - mark.seconds < least_seconds or len(pace.loads) != len(mark.loads):
            return None
        self._mark = pace
        return Pace(
            pace.rounds - mark.rounds,
            pace.time - mark.time,
            pace.events - mark.events,
            pace.seconds - mark.seconds,
            pace.compute_seconds - mark.compute_seconds,
            pace.slowest_seconds - mark.slowest_seconds,
            loads=[
                (max(now[0] - then[0], 1), max(now[1] - then[1], 1e-9))
                for now, then in zip(pace.loads, mark.loads, strict=True)
            ],
            laps=pace.laps - mark.laps,
        )
