"""What fault tolerance costs a healthy run of compiled PHOLD. Prints a Markdown table."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from standing import SERVICES, standing_grid

import aurora

sys.path.append(str(Path(__file__).resolve().parent.parent / "plugins"))

REPEATS = 3
# LPs, events per LP, and a simulated length of about 15 s.
SCENARIOS = {"coarse": (1024, 16, 60_000), "large": (262_144, 4, 600)}
REPLICATED = (*SERVICES, "a2proxy", "a2statesrv")


def measure(model, until, options):
    """Set-up is the time of a run that ends before its first event, and is subtracted."""
    seconds = []
    for end in (1e-9, 1e-9, until):
        # Here, because the system's temporary folder may be memory.
        with tempfile.TemporaryDirectory(dir=".") as out:
            began_at = time.perf_counter()
            result = aurora.run(model, end, **options | ({"out": out} if "out" in options else {}))
            seconds.append(time.perf_counter() - began_at)
    return result.events / (seconds[2] - seconds[1]) / 1e6, result.stats["cuts"]


def main():
    import phold

    runs = {}
    for _ in range(REPEATS):
        for name, (nodes, population, until) in SCENARIOS.items():
            with standing_grid(1, REPLICATED) as grid:
                ways = {
                    "One process, no checkpoints": {"workers": 0},
                    "One worker, checkpoints in `out`": {"workers": 1, "out": True},
                    "Standing grid, two proxies, two state stores": {"workers": 1, "grid": grid.address},
                }
                for label, options in ways.items():
                    found = measure(phold.build(nodes, population), until, options)
                    runs.setdefault(label, {}).setdefault(name, []).append(found)

    print(f"| Million events/s (cost; checkpoints) | {' | '.join(SCENARIOS)} |\n|---|---:|---:|")
    bare = {}
    for label, by_name in runs.items():
        cells = []
        for name, each in by_name.items():
            rate, cuts = map(statistics.median, zip(*each, strict=True))
            cells.append(f"{rate:.1f} ({1 - rate / bare.setdefault(name, rate):.0%}; {cuts:.0f})")
        print(f"| {label} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
