"""PHOLD beside cimba and SimPy, then Aurora's memory and start-up time. Prints Markdown tables."""

import argparse
import contextlib
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import psutil

CONTENDERS = Path(__file__).with_name("contenders.py")
# LPs, events per LP and lookahead.
SCENARIOS = {"coarse": (1024, 16, 1.0), "large": (262_144, 4, 1.0), "tight": (1024, 1, 0.01)}
# Simulated lengths: some seconds of wall time each. Aurora's runs have `out`, and so take checkpoints.
COMPILED = {"coarse": 20_000, "large": 300, "tight": 160_000}
PLAIN = {"coarse": 3000, "large": 40, "tight": 24_000}
CIMBA = {"coarse": 4000, "large": 40, "tight": 40_000}
SIMPY = {"coarse": 400, "large": 6, "tight": 4000}
TARGETS = {
    "compiled": {"coarse": 5, "large": 10, "tight": 3.5},
    "plain": {"coarse": 3, "large": 3, "tight": 1.5},
}
PEERS = {"compiled": "cimba", "plain": "SimPy"}

TINY = """
import sys, aurora

@aurora.compiled
class Clock(aurora.LP):
    def on_start(self):
        self.send(self.id, 1.0)

    def on_tick(self, payload):
        self.send(self.id, 1.0)

model = aurora.Model(1.0)
model.add(Clock, 4)
assert aurora.run(model, 100, workers=int(sys.argv[1])).events == 396
"""


def rows(all_workers):
    yield "cimba", "cimba", CIMBA, {}
    yield "SimPy", "simpy", SIMPY, {}
    for mode, lengths in (("compiled", COMPILED), ("plain", PLAIN)):
        for workers in (None, 1, 2) if all_workers else (None,):
            label = mode if workers is None else f"{mode}, workers={workers}"
            yield label, "aurora", lengths, {"plain": mode == "plain", "workers": workers}


def command(simulator, scenario, until, options):
    # Two workers exchange once for every ten events of tight, so a short run is enough to show it.
    if scenario == "tight" and options.get("workers") == 2:
        until = 300
    return [sys.executable, CONTENDERS, json.dumps([simulator, SCENARIOS[scenario], until, options])]


def peak_memory(arguments):
    """The highest PSS of a process and all its children together, in MiB, and what it printed."""
    peak = 0
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as process:
        root = psutil.Process(process.pid)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [root, *root.children(recursive=True)]
                peak = max(peak, sum(member.memory_full_info().pss for member in family))
            time.sleep(0.2)
        said = process.stdout.read()
    assert process.returncode == 0
    return peak / 2**20, said


def start_up(workers):
    def once():
        began_at = time.perf_counter()
        subprocess.run([sys.executable, "-c", TINY, str(workers)], check=True)
        return time.perf_counter() - began_at

    once()
    return statistics.median(once() for _ in range(3))


def table(title, scenarios, lines):
    print(f"\n| {title} | {' | '.join(scenarios)} |\n|---|{'---:|' * len(scenarios)}")
    for label, cells in lines.items():
        print(f"| {label} | {' | '.join(cells)} |")


def chart(path, scenarios, rates):
    from matplotlib.figure import Figure

    figure = Figure((9, 2.2), layout="constrained")
    for axes, scenario in zip(
        figure.subplots(1, len(scenarios), sharey=True, squeeze=False)[0], scenarios, strict=True
    ):
        names = [f"Aurora, {label}" if label in PEERS else label for label in rates]
        colours = ["#4358d0" if label in PEERS else "#9aa3ad" for label in rates]
        axes.bar_label(
            axes.barh(names, [each[scenario] for each in rates.values()], color=colours), fmt=" %.1f"
        )
        axes.set(title=scenario, xticks=[], frame_on=False, xmargin=0.2)
        axes.tick_params(length=0)
    figure.supxlabel("Million events a second", fontsize="medium")
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scenario", choices=SCENARIOS, action="append")
    parser.add_argument("--defaults-only", action="store_true", help="leave out workers=1 and 2")
    parser.add_argument("--chart", type=Path, help="a picture to write")
    given = parser.parse_args()
    scenarios = given.scenario or list(SCENARIOS)

    runs = {}
    # Taking turns spreads any drift in the machine's speed over all contenders.
    for _ in range(given.repeats):
        for scenario in scenarios:
            for label, simulator, lengths, options in rows(not given.defaults_only):
                output = subprocess.check_output(command(simulator, scenario, lengths[scenario], options))
                run = json.loads(output.splitlines()[-1])
                runs.setdefault(label, {}).setdefault(scenario, []).append(run)
                print(f"{scenario}, {label}: {run['rate'] / 1e6:.2f} M events/s", file=sys.stderr)

    def median(label, scenario, fact):
        return statistics.median(run[fact] for run in runs[label][scenario])

    def cells(label, fact, scale=1.0, digits=2):
        return [f"{median(label, scenario, fact) / scale:.{digits}f}" for scenario in scenarios]

    table("Million events/s", scenarios, {label: cells(label, "rate", 1e6) for label in runs})
    if given.chart:
        labels = ("SimPy", "plain", "cimba", "compiled")
        rates = {label: {each: median(label, each, "rate") / 1e6 for each in scenarios} for label in labels}
        chart(given.chart, scenarios, rates)
    ratios = {
        f"{mode} / {peer}": [
            f"{median(mode, each, 'rate') / median(peer, each, 'rate'):.1f}x ({TARGETS[mode][each]}x)"
            for each in scenarios
        ]
        for mode, peer in PEERS.items()
    }
    table("Default settings (target)", scenarios, ratios)
    table("Set-up, s", scenarios, {label: cells(label, "setup") for label in (*PEERS.values(), *PEERS)})
    facts = {
        f"{mode}: {fact}": cells(mode, fact, digits=0) for mode in PEERS for fact in ("clients_used", "cuts")
    }
    table("Default settings", scenarios, facts)

    if "large" in scenarios and psutil.LINUX:
        peak, _ = peak_memory(command("aurora", "large", COMPILED["large"], {}))
        print(f"\nPeak memory on large: {peak:.0f} MiB")
    print(f"A tiny script, warm: {start_up(0):.2f} s in-process, {start_up(2):.2f} s on two workers")


if __name__ == "__main__":
    main()
