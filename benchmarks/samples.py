"""The samples Queue, PCS and Chemistry beside their twins in cimba. Prints Markdown tables."""

import argparse
import json
import math
import statistics
import subprocess
import sys
from pathlib import Path

from compare import table
from contenders import timed

SIMPKGS = Path(__file__).resolve().parent.parent / "simpkgs"
# Simulated lengths, for about 4 s of wall time each. Chemistry oscillates, so its two must be equal.
LENGTHS = {
    "Aurora": {"Queue": 20_000, "PCS": 5000, "Chemistry": 20},
    "cimba": {"Queue": 15_000, "PCS": 3500, "Chemistry": 20},
}
# How far, relatively, the twins' means may differ.
TOLERANCES = {
    "Queue": {"sojourn": 0.005, "jobs": 0.002, "busy": 0.003},
    "PCS": {"blocked": 0.03, "dropped": 0.03, "busy": 0.003},
    "Chemistry": {"molecules": 0.02},
}


def aurora_sample(arguments, until, warmup):
    import aurora

    # The ini file's WorkUnits and TimeManagement are left out, so that Aurora chooses.
    settings = {name: arguments[name] for name in ("model", "seed", "sample_every")}

    def run():
        summary = aurora.run(until=until, warmup=warmup, **settings).summary
        return {name: each.mean for name, each in summary.items()}

    return run


def measure(simulator, sample):
    """Set-up is the time of a run that ends as it starts, and is subtracted."""
    from aurora.cli import packages

    arguments = packages.load(SIMPKGS / f"{sample}.ini").arguments

    def once(until, warmup=0.0):
        if simulator == "Aurora":
            run = aurora_sample(arguments, until, warmup)
        else:
            import cimba_samples

            run = getattr(cimba_samples, sample.lower())(until, warmup)
        return timed(lambda _: run(), until)

    once(0.1)  # compiles
    _, setup = once(1e-9)
    until = LENGTHS[simulator][sample]
    means, seconds = once(until, arguments["warmup"] or 0.0)
    return {**means, "setup": setup, "seconds": seconds, "rate": until / (seconds - setup)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--sample", choices=TOLERANCES, action="append")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    given = parser.parse_args()
    if given.measure:
        print(json.dumps(measure(*given.measure)))
        return
    samples = given.sample or list(TOLERANCES)

    runs = {}
    # Taking turns spreads any drift in the machine's speed over both contenders.
    for _ in range(given.repeats):
        for sample in samples:
            for simulator in LENGTHS:
                output = subprocess.check_output([sys.executable, __file__, "--measure", simulator, sample])
                run = json.loads(output.splitlines()[-1])
                runs.setdefault((simulator, sample), []).append(run)
                print(f"{sample}, {simulator}: {run['seconds']:.1f} s", file=sys.stderr)

    def medians(sample, fact):
        return [statistics.median(run[fact] for run in runs[each, sample]) for each in LENGTHS]

    rates = {sample: medians(sample, "rate") for sample in samples}
    lines = {sample: [f"{a:,.1f}", f"{b:,.1f}", f"{a / b:.2f}x"] for sample, (a, b) in rates.items()}
    table("Simulated time per second", [*LENGTHS, "Aurora / cimba"], lines)
    means = {(sample, name): medians(sample, name) for sample in samples for name in TOLERANCES[sample]}
    table("Mean", LENGTHS, {": ".join(key): [f"{x:.5g}" for x in pair] for key, pair in means.items()})
    for (sample, name), pair in means.items():
        assert math.isclose(*pair, rel_tol=TOLERANCES[sample][name]), f"{sample}'s twins differ in {name}"


if __name__ == "__main__":
    main()
