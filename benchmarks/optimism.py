"""Optimistic against conservative windows, on models with little or no lookahead. Prints a Markdown table."""

import statistics
import sys
import time
from pathlib import Path

import numpy as np

import aurora

sys.path.append(str(Path(__file__).resolve().parent.parent / "plugins"))

REPEATS = 3
# Cut in two, a torus of this side has one in a hundred of its links between the halves.
SIDE = 100
# About a microsecond.
SPINS = 620


@aurora.compiled
class Cell(aurora.LP):
    lookahead: float = 0.0
    x: float = 0.5

    def on_start(self) -> None:
        self.send(self.id, self.rng.exponential(1.0))

    def on_event(self) -> None:
        x = self.x
        for _ in range(SPINS):
            x = 3.9 * x * (1.0 - x)
        self.x = x
        self.send(self.neighbors[self.rng.integers(4)], self.lookahead + self.rng.exponential(1.0))


def grid(lookahead):
    model, ids = aurora.Model(lookahead), np.arange(SIDE**2).reshape(SIDE, SIDE)
    model.add(Cell, SIDE**2, lookahead=lookahead)
    for axis in (0, 1):
        for step in (-1, 1):
            model.connect(ids, np.roll(ids, step, axis))
    return model


def cases():
    """Each with its model, its simulated length and its options."""
    import phold

    zero, tiny, worst = grid(0.0), grid(1e-3), phold.build(1024, 1, 0.01, 1.0)
    yield "No lookahead: one worker", zero, 600, {"workers": 1}
    yield "No lookahead: two, optimistic", zero, 600, {"workers": 2, "units": 2, "sync": "optimistic"}
    yield "No lookahead: default settings", zero, 600, {}
    yield "Lookahead 0.001: two, conservative", tiny, 20, {"workers": 2, "units": 2, "sync": "conservative"}
    yield "Lookahead 0.001: two, optimistic", tiny, 600, {"workers": 2, "units": 2, "sync": "optimistic"}
    yield "Tight PHOLD, all remote: workers=0", worst, 200_000, {"workers": 0}
    yield "Tight PHOLD, all remote: default settings", worst, 200_000, {}


def measure(model, until, options):
    """Set-up is the time of a run that ends before its first event, and is subtracted."""
    seconds = []
    for end in (1e-9, 1e-9, until):
        began_at = time.perf_counter()
        result = aurora.run(model, end, **options)
        seconds.append(time.perf_counter() - began_at)
    stats = result.stats
    kept = 1 - stats["rollbacks"] / max(stats["speculated"], 1)
    return result.events / (seconds[2] - seconds[1]) / 1e6, kept, result.events / max(stats["rounds"], 1)


def main():
    runs = {}
    for _ in range(REPEATS):
        for label, *case in cases():
            runs.setdefault(label, []).append(measure(*case))
    print("| | Million events/s | Work not undone | Events per round |\n|---|---:|---:|---:|")
    for label, each in runs.items():
        rate, kept, depth = map(statistics.median, zip(*each, strict=True))
        print(f"| {label} | {rate:.2f} | {kept:.0%} | {depth:,.0f} |")


if __name__ == "__main__":
    main()
