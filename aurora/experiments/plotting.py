"""Means and their intervals, against one parameter."""

import math
import textwrap
from collections import defaultdict
from typing import Any

from aurora.experiments.design import Point, label, named
from aurora.experiments.intervals import Interval

MOST_PANELS, MOST_LINES = 24, 40


def plot(points: list[Point], intervals: dict[str, list[Interval]], x: str | None) -> Any:
    import matplotlib.pyplot as plt
    from matplotlib.ticker import MaxNLocator

    points = named(points)
    names = list(dict.fromkeys(name for point in points for name in point))
    levels = {name: list(dict.fromkeys(label(point.get(name)) for point in points)) for name in names}
    if x is not None and x not in names:
        raise ValueError(f"there is no parameter {x}; the sweep has {', '.join(names) or 'none'}")
    x = x or max(names, key=lambda name: len(levels[name]), default="")
    lines: dict[str, list[int]] = defaultdict(list)
    for index, point in enumerate(points):
        setting = (f"{name}={point.get(name)}" for name in names if name != x and len(levels[name]) > 1)
        lines[", ".join(setting)].append(index)
    if len(intervals) > MOST_PANELS:
        raise ValueError(f"a plot shows at most {MOST_PANELS} outputs; name some of the {len(intervals):,}")
    if len(lines) > MOST_LINES:
        raise ValueError(f"a plot has at most {MOST_LINES} lines, and this would have {len(lines):,}")
    values: list[Any] = [point.get(x, "") for point in points]
    is_numeric = all(type(value) in (int, float) for value in values)

    columns = math.ceil(math.sqrt(len(intervals)))
    rows = math.ceil(len(intervals) / columns)
    # A name with $ in it is not a formula.
    with plt.rc_context({"text.parse_math": False, "text.usetex": False}):
        figure = plt.figure(figsize=(1.5 + 4.5 * columns, 0.5 + 3.5 * rows), layout="constrained")
        for number, (output, found) in enumerate(intervals.items(), 1):
            axes = figure.add_subplot(rows, columns, number, xlabel=x, ylabel=output)
            bars: list[Any] = []
            for indexes in lines.values():
                order = sorted(indexes, key=values.__getitem__) if is_numeric else indexes
                bars.append(
                    axes.errorbar(
                        [values[i] if is_numeric else label(values[i]) for i in order],
                        [found[i].mean for i in order],
                        [found[i].high - found[i].mean for i in order],
                        fmt="o-" if is_numeric else "o",
                        capsize=3,
                    )
                )
            if all(type(value) is int for value in values):
                axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.grid(alpha=0.3)
        if len(lines) > 1:
            figure.legend(
                bars, [textwrap.fill(line, 40, max_lines=6) for line in lines], loc="outside right center"
            )
        figure.suptitle("Means, with 95% intervals")
    return figure
