"""A schedule as files and pictures."""

from pathlib import Path
from typing import Any

import numpy as np

from aurora.batch.scheduler import Schedule
from aurora.batch.traces import Trace
from aurora.grid import sheets

OWN_COLUMNS = ("job_index", "start", "end")
# More rows than a picture has pixels show nothing more.
MOST_BARS = 2000


def write_jobs(path: Path, schedule: Schedule, trace: Trace) -> None:
    indexes = schedule.index.tolist()
    columns = list(zip(OWN_COLUMNS, (indexes, schedule.start.tolist(), schedule.end.tolist()), strict=True))
    for name, values in trace.columns:
        columns.append((f"{name} (trace)" if name in OWN_COLUMNS else name, [values[at] for at in indexes]))
    sheets.write_csv(path, columns)


def usage(schedule: Schedule) -> tuple[np.ndarray, np.ndarray]:
    """The time of each start or end, and the nodes in use after it. At one time, ends go first."""
    times = np.concatenate([schedule.end, schedule.start])
    order = np.argsort(times, kind="stable")
    return times[order], np.concatenate([-schedule.nodes, schedule.nodes])[order].cumsum()


def plot(schedule: Schedule, nodes: int) -> Any:
    """A Matplotlib Figure of the machine's utilisation, above a Gantt chart of the jobs."""
    from matplotlib.figure import Figure

    first, last = schedule.submit.min(initial=np.inf), schedule.end.max(initial=0.0)
    first = min(first, last)
    units = (("days", 86400), ("hours", 3600), ("minutes", 60))
    name, unit = next((each for each in units if last - first > 5 * each[1]), ("seconds", 1))
    figure = Figure((10, 7), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[1, 2])

    times, used = usage(schedule)
    if len(times) > MOST_BARS:
        area, edges = (
            np.append(0, np.cumsum(used[:-1] * np.diff(times))),
            np.linspace(first, last, MOST_BARS // 4),
        )
        times, used = edges, np.append(np.diff(np.interp(edges, times, area)) / np.diff(edges), 0)
    top.fill_between((times - first) / unit, 100 * used / nodes, step="post", linewidth=0)
    top.set(ylabel="Nodes in use, %", ylim=(0, 100))

    every = len(schedule.index) // MOST_BARS + 1
    index, start, end, submit = (each[::every] for each in schedule[:4])
    width = np.clip(250 / max(len(index), 1), 1.2, 8)
    # Where bars are many, most are shorter than a pixel.
    cap = "butt" if width > 2 else "projecting"
    for since, until, color, label in ((submit, start, "silver", "waiting"), (start, end, "C0", "running")):
        bottom.hlines(
            index,
            (since - first) / unit,
            (until - first) / unit,
            color,
            label=label,
            linewidth=width,
            capstyle=cap,
        )
    bottom.set(
        xlabel=f"Time from the first submit, {name}", ylabel="Job" if every == 1 else f"One job in {every}"
    )
    bottom.invert_yaxis()
    for line in bottom.legend(loc="upper right").get_lines():
        line.set_linewidth(4)
    return figure
