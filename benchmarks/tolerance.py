"""What fault tolerance costs a healthy run of compiled PHOLD. Prints a Markdown table."""

import contextlib
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aurora

sys.path.append(str(Path(__file__).resolve().parent.parent / "plugins"))

REPEATS = 3
# LPs, events per LP, and a simulated length of about 15 s.
SCENARIOS = {"coarse": (1024, 16, 60_000), "large": (262_144, 4, 600)}
PROGRAMS = ("a2broker", "a2proxy", "a2proxy", "a2statesrv", "a2statesrv", "a2msgsrv", "a2client")


@contextlib.contextmanager
def replicated_grid(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    (folder / "grid.ini").write_text(f"[Broker]\nPort = {port}")
    with contextlib.ExitStack() as stack:
        for program in PROGRAMS:
            words = [Path(sys.executable).with_name(program), "-c", folder / "grid.ini"]
            stack.callback(stack.enter_context(subprocess.Popen(words, stderr=subprocess.DEVNULL)).terminate)
        yield folder / "grid.ini"


def measure(model, until, options):
    """Set-up is the time of a run that ends before its first event, and is subtracted."""
    seconds = []
    for end in (1e-9, 1e-9, until):
        with tempfile.TemporaryDirectory(dir=os.environ["AURORA_HOME"]) as out:
            began_at = time.perf_counter()
            result = aurora.run(model, end, **options | ({"out": out} if "out" in options else {}))
            seconds.append(time.perf_counter() - began_at)
    return result.events / (seconds[2] - seconds[1]) / 1e6, result.stats["cuts"]


def main():
    import phold

    runs = {}
    # Here, because the system's temporary folder may be memory.
    with tempfile.TemporaryDirectory(dir=".") as home:
        os.environ["AURORA_HOME"] = home = os.path.abspath(home)
        os.environ["AURORA_DEDICATED"] = "1"
        for _ in range(REPEATS):
            for name, (nodes, population, until) in SCENARIOS.items():
                model = phold.build(nodes, population)
                ways = {
                    "One process, no checkpoints": {"workers": 0},
                    "One worker, checkpoints in `out`": {"workers": 1, "out": True},
                }
                for label, options in ways.items():
                    runs.setdefault(label, {}).setdefault(name, []).append(measure(model, until, options))
                with replicated_grid(Path(home)) as grid:
                    label, options = (
                        "Standing grid, two proxies, two state stores",
                        {"workers": 1, "grid": grid},
                    )
                    runs.setdefault(label, {}).setdefault(name, []).append(measure(model, until, options))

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
