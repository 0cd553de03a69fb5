"""Sweeps against joblib and Dask, and SimPy LPs against one SimPy environment. Prints Markdown tables.

Run with a contender's name, this measures it once and prints its seconds.
"""

import functools
import logging
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "plugins"))

REPEATS = 3
CORES = 2
HOSPITALS = {"hospitals": 8, "beds": 1000}
HOURS = 240.0


def task(seed, seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return {"x": float(seed)}


def with_aurora(count, seconds):
    import aurora

    yield
    assert aurora.sweep(task, {"seconds": seconds}, count).runs.num_rows == count
    yield


def with_joblib(count, seconds):
    import joblib

    yield
    assert len(joblib.Parallel(CORES)(joblib.delayed(task)(seed, seconds) for seed in range(count))) == count
    yield


def with_dask(count, seconds):
    """Its cluster is started and warmed before the clock is."""
    import distributed

    quiet = {
        "dashboard_address": None,
        "worker_dashboard_address": "127.0.0.1:0",
        "silence_logs": logging.ERROR,
    }
    local = {"host": "127.0.0.1", "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    with (
        distributed.LocalCluster(n_workers=CORES, threads_per_worker=1, **local, **quiet) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.gather(client.map(task, range(10), seconds=0))
        yield
        assert len(client.gather(client.map(task, range(count), seconds=seconds))) == count
        yield


def hospitals_on_aurora(workers):
    import hospitals

    import aurora

    aurora.run(hospitals.build(), 1e-9, workers=0)
    yield
    aurora.run(hospitals.build(**HOSPITALS), HOURS, workers=workers)
    yield


def hospitals_in_one_environment():
    """The sample's own processes, with SimPy and the standard library in place of what Aurora gives them."""
    import hospitals
    import simpy

    class Draws(random.Random):
        gamma, integers = random.Random.gammavariate, random.Random.randrange

        def exponential(self, mean):
            return self.expovariate(1 / mean)

    class Site:
        def send(self, to, delay, patient):
            env.timeout(delay).callbacks.append(lambda _: sites[to].inbox.put(patient))

        def tally(self, name, x):
            kept.append(x)

        def record(self, row):
            kept.append(row)

    for name, member in vars(hospitals.Hospital).items():
        if not name.startswith("_"):
            setattr(Site, name, member)
    yield
    env, kept, (group,) = simpy.Environment(), [], hospitals.build(**HOSPITALS).groups
    sites = [Site() for _ in group.ids]
    for number, site in enumerate(sites):
        vars(site).update(group.values, id=number, env=env, inbox=simpy.Store(env), rng=Draws(number))
        site.on_start()
    env.run(HOURS)
    yield


SWEEPS = {"40 of 1 s": (40, 1.0), "10,000 of 1 ms": (10_000, 1e-3), "10,000 of nothing": (10_000, 0.0)}
RUNNERS = {"aurora.sweep": with_aurora, "joblib": with_joblib, "Dask client.map": with_dask}
SITES = {
    "One SimPy environment": hospitals_in_one_environment,
    "SimPy LPs, workers=0": functools.partial(hospitals_on_aurora, 0),
    "SimPy LPs, workers=2": functools.partial(hospitals_on_aurora, 2),
    "SimPy LPs, default settings": functools.partial(hospitals_on_aurora, None),
}
CONTENDERS = SITES | {
    f"{name}, {size}": functools.partial(runner, *SWEEPS[size])
    for size in SWEEPS
    for name, runner in RUNNERS.items()
}


def measure(name):
    steps = CONTENDERS[name]()
    next(steps)
    began_at = time.perf_counter()
    next(steps)
    print(time.perf_counter() - began_at)
    steps.close()


def main():
    runs = {name: [] for name in CONTENDERS}
    for _ in range(REPEATS):
        for name, each in runs.items():
            each.append(float(subprocess.check_output([sys.executable, __file__, name])))
    seconds = {name: statistics.median(each) for name, each in runs.items()}
    print(f"| Seconds | {' | '.join(SWEEPS)} |\n|---|---:|---:|---:|")
    for name in RUNNERS:
        print(f"| {name} | {' | '.join(format(seconds[f'{name}, {size}'], '.2f') for size in SWEEPS)} |")
    print("\n| Hospitals | Seconds | Speed-up |\n|---|---:|---:|")
    for name in SITES:
        print(f"| {name} | {seconds[name]:.1f} | {seconds['One SimPy environment'] / seconds[name]:.2f} |")


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
