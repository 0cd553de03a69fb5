"""PHOLD in each simulator. Run as a script, this measures one of them once and prints JSON."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).resolve().parent.parent / "plugins"))

REMOTE = 0.25


def aurora_phold(nodes, population, lookahead, *, plain=False, workers=None):
    import phold

    import aurora

    class PlainNode(phold.Node):
        """The decorator is not inherited, so this is the same source as plain Python."""

    def run(until):
        model = aurora.Model(lookahead)
        node = PlainNode if plain else phold.Node
        model.add(node, nodes, nodes=nodes, population=population, lookahead=lookahead, remote=REMOTE)
        # Here, because the system's temporary folder may be memory.
        with tempfile.TemporaryDirectory(dir=".") as out:
            result = aurora.run(model, until, workers=workers, out=out)
        return {"events": result.events, "digest": result.digest, **result.stats}

    return run


def cimba_phold(nodes, population, lookahead):
    import cimba_phold

    return lambda until: {"events": cimba_phold.run(nodes, population, lookahead, until)}


def simpy_phold(nodes, population, lookahead):
    """With callbacks, which are faster than SimPy's processes."""
    import simpy

    def run(until):
        environment, rng, events = simpy.Environment(), random.Random(0), 0
        timeout, uniform, exponential = environment.timeout, rng.random, rng.expovariate

        def handle(event):
            nonlocal events
            events += 1
            to = int(uniform() * nodes) if uniform() < REMOTE else event.value
            timeout(lookahead + exponential(1.0), to).callbacks.append(handle)

        for node in range(nodes):
            for _ in range(population):
                timeout(lookahead + exponential(1.0), node).callbacks.append(handle)
        environment.run(until)
        return {"events": events}

    return run


def timed(run, until):
    began_at = time.perf_counter()
    return run(until), time.perf_counter() - began_at


def measure(simulator, scenario, until, options):
    """Set-up is the time of a run that ends before its first event, and is subtracted."""
    prepare = {"aurora": aurora_phold, "cimba": cimba_phold, "simpy": simpy_phold}[simulator]
    prepare(4, 1, 1.0, **options)(10.0)  # compiles
    run = prepare(*scenario, **options)
    _, setup = timed(run, 1e-9)
    facts, seconds = timed(run, until)
    return {**facts, "setup": setup, "seconds": seconds, "rate": facts["events"] / (seconds - setup)}


if __name__ == "__main__":
    print(json.dumps(measure(*json.loads(sys.argv[1]))))
