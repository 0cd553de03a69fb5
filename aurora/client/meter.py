"""What a worker has done with its time, for its supervisor."""

from collections import defaultdict
from collections.abc import Callable

from aurora.protocol.core import Core

LOADING, COMPUTING, EXCHANGING, SAVING = ACTIVITIES = ("loading", "computing", "exchanging", "saving")


class Meter:
    def __init__(self, core: Core, report: Callable[[], None]) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self.activity: str | None = None
        # Under the present lease: the windows that it has run, and may run.
        self.windows = 0
        self.most_windows: int | None = None
        self.task_began_at: float | None = None
        self._core, self._report, self._since = core, report, 0.0

    @property
    def is_spent(self) -> bool:
        return self.most_windows is not None and self.windows >= self.most_windows

    @property
    def busy_seconds(self) -> float | None:
        if self.activity in (None, LOADING):
            return None
        return 0.0 if self.task_began_at is None else self._core.now - self.task_began_at

    def switch(self, activity: str | None) -> None:
        if self.activity:
            self.seconds[self.activity] += self._core.now - self._since
        is_news = self.activity != activity and (self.activity == LOADING or activity is None)
        self.activity, self._since = activity, self._core.now
        if is_news:
            self._report()

    def count_window(self) -> None:
        self.windows += 1
        if self.most_windows is not None:
            self._report()
