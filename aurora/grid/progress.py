"""Showing how far a run has got."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta

from aurora.grid import notebook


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
_REDRAW_SECONDS, _LOG_SECONDS = 0.1, 10.0


@contextlib.contextmanager
def watching(progress: bool | Watcher, tasks: str = "") -> Iterator[Watcher]:
    """With the word for its tasks, for a run whose time and events count those."""
    if progress is not True:
        yield progress or (lambda _: None)
        return
    recent: deque[tuple[float, Progress]] = deque()
    drawn_at = -math.inf

    def redraw() -> None:
        (began_at, then), (clock, now) = recent[0], recent[-1]
        share = (now.time - now.start) / (now.until - now.start) if now.start < now.until < math.inf else None
        draw(share, _describe(then, now, clock - began_at, tasks))

    def show(now: Progress) -> None:
        nonlocal drawn_at
        clock = time.monotonic()
        is_news = not recent or recent[-1][1].waiting_for != now.waiting_for
        if recent and recent[-1][1].waiting_for:
            recent.clear()
        recent.append((clock, now))
        while len(recent) > 2 and clock - recent[1][0] > _RECENT_SECONDS:
            recent.popleft()
        if is_news or clock - drawn_at > _REDRAW_SECONDS:
            drawn_at = clock
            redraw()

    in_cell = notebook.progress_bar()
    with contextlib.nullcontext(in_cell) if in_cell else _terminal_bar() as draw:
        yield show
        if recent:
            redraw()


@contextlib.contextmanager
def _terminal_bar() -> Iterator[Callable[[float | None, str], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, TextColumn
    from rich.progress import Progress as Bar

    console, log_at = Console(stderr=True), time.monotonic() + 1.0
    columns = BarColumn(bar_width=20), TextColumn("{task.description}", markup=False)

    def draw(share: float | None, text: str) -> None:
        nonlocal log_at
        bar.update(task, description=text, total=None if share is None else 1.0, completed=share or 0.0)
        # A log file gets a line now and then, where a terminal has the moving bar.
        if not console.is_terminal and time.monotonic() > log_at:
            console.print(text, markup=False, highlight=False)
            log_at = time.monotonic() + _LOG_SECONDS

    with Bar(*columns, console=console, redirect_stdout=False) as bar:
        task = bar.add_task("starting", total=None)
        yield draw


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
