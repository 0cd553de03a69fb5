"""Showing how far a run has got."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta


@dataclass(frozen=True)
class Progress:
    time: float
    start: float
    until: float
    events: int
    # What the run lacks, while it is waiting.
    waiting_for: str | None = None


Watcher = Callable[[Progress], None]

# Rates are taken over about this long.
_RECENT_SECONDS = 5.0


@contextlib.contextmanager
def watching(progress: bool | Watcher, tasks: str = "") -> Iterator[Watcher]:
    """With the word for its tasks, for a run whose time and events count those."""
    if progress is not True:
        yield progress or (lambda _: None)
        return
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    console = Console(stderr=True)
    columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)
    recent: deque[tuple[float, Progress]] = deque()
    logged_at = -math.inf

    def show(now: Progress) -> None:
        nonlocal logged_at
        clock = time.monotonic()
        if recent and recent[-1][1].waiting_for:
            recent.clear()
        recent.append((clock, now))
        while len(recent) > 2 and clock - recent[1][0] > _RECENT_SECONDS:
            recent.popleft()
        text = _describe(recent[0][1], now, clock - recent[0][0], tasks)
        total = now.until - now.start if now.until < math.inf else None
        bar.update(task, description=text, total=total, completed=now.time - now.start)
        # A log file gets a line now and then, where a terminal has the moving bar.
        if not console.is_terminal and not console.is_jupyter and clock - logged_at > 10 and len(recent) > 20:
            console.print(text, markup=False, highlight=False)
            logged_at = clock

    with Bar(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield show


def show_time(time: float) -> str:
    return f"{time:,.0f}" if 1e5 <= abs(time) < 1e15 else f"{time:,.6g}"


def _describe(then: Progress, now: Progress, seconds: float, tasks: str) -> str:
    if now.waiting_for:
        return f"waiting for {now.waiting_for}"
    parts = [f"time {show_time(now.time)}" + (f" of {show_time(now.until)}" if now.until < math.inf else "")]
    if tasks:
        parts = [f"{now.time:,.0f} of {now.until:,.0f} {tasks}"]
    elif seconds > 0 and now.events > then.events:
        parts.append(f"{(now.events - then.events) / seconds:,.0f} events/s")
    if now.time > then.time and (left := (now.until - now.time) / (now.time - then.time) * seconds) < 1e9:
        parts.append(f"{timedelta(seconds=round(left))} left")
    return "  ".join(parts)
