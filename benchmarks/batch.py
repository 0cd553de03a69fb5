"""The batch scheduler through each interface, and the calls of a session. Prints Markdown tables."""

import contextlib
import functools
import math
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import aurora
from aurora.batch import Cluster, Job, Scheduler, Trace
from aurora.stream.client import Stream
from aurora.stream.feeding import Feed

NODES, REPEATS = 1024, 3
SCRIPTS = Path(sys.executable).parent


def workload(count, load):
    """Widths are powers of two up to 256, limits are up to 4 h, and jobs take 10% to 100% of those."""
    rng = np.random.default_rng(1)
    nodes, limit = 2 ** rng.integers(9, size=count), 60.0 * rng.integers(1, 241, count)
    run = np.ceil(limit * rng.uniform(0.1, 1.0, count))
    submit = np.floor(rng.exponential((nodes * run).mean() / NODES / load, count).cumsum())
    return Trace(submit, nodes, limit, run, None, [], [])


def rows(trace):
    return np.column_stack([trace.submit, trace.nodes, trace.limit, trace.run])


def seconds(action, repeats=REPEATS):
    def once():
        began_at = time.perf_counter()
        action()
        return time.perf_counter() - began_at

    return statistics.median(once() for _ in range(repeats))


def rate(way, trace, repeats=REPEATS):
    thousands = len(trace) / seconds(lambda: way(trace), repeats) / 1e3
    return f"{thousands:,.{int(thousands < 10)}f}"


def whole(trace, backfill="easy"):
    scheduler = Scheduler(NODES, backfill)
    scheduler.initialize_trace(trace)
    scheduler.run()


def one_by_one(trace):
    scheduler = Scheduler(NODES)
    for job in rows(trace).tolist():
        scheduler.append_job(*job)
        scheduler.advance_to(job[0])


def at_one_instant(trace):
    scheduler = Scheduler(NODES)
    for _, *job in rows(trace).tolist():
        scheduler.append_job(0.0, *job)
        scheduler.statistics()


def as_an_lp(trace):
    model = aurora.Model(1.0)
    model.add(Cluster, nodes=NODES)
    session = aurora.Session(model)
    session.inject_many(
        0, trace.submit, map(Job, trace.nodes.tolist(), trace.limit.tolist(), trace.run.tolist())
    )
    session.finish()


def over_grpc(address, trace, is_bulk):
    with contextlib.closing(Stream(address)) as stream:
        stream.call("init", total_nodes=NODES, session_name="benchmark")
        if is_bulk:
            Feed(stream, trace).append_up_to(math.inf)
        for submit, nodes, limit, run in () if is_bulk else rows(trace).tolist():
            stream.send(
                "append_job", submit_time=submit, num_nodes=int(nodes), limit_time=limit, actual_run_time=run
            )
        assert stream.call("finish_simulation").statistics.jobs_completed == len(trace)


def policies():
    whole(workload(10, 1.0))
    cases = [(1_000_000, 0.95), (10_000, 1.5), (100_000, 1.5), (1_000_000, 1.5)]
    traces = [workload(*case) for case in cases]
    print("| Thousand jobs/s |", *(f"{count:,} at load {load} |" for count, load in cases))
    print("|---|" + "---:|" * len(cases))
    for backfill in ("easy", "easy-strict", "conservative-strict", "none", "conservative"):
        # Its cost grows with the queue.
        most, repeats = (2, 1) if backfill == "conservative" else (None, REPEATS)
        rates = [rate(functools.partial(whole, backfill=backfill), each, repeats) for each in traces[:most]]
        print(f"| {backfill} |", *(f"{each} |" for each in [*rates, "", ""][: len(cases)]), flush=True)


def interfaces():
    large, medium, small = (workload(count, 0.95) for count in (1_000_000, 50_000, 5_000))
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        header = "submit_time,num_nodes,time_limit,run_time"
        np.savetxt(folder / "jobs.csv", rows(large), "%d", ",", header=header, comments="")
        server = stack.enter_context(
            subprocess.Popen([SCRIPTS / "a2stream", "127.0.0.1:0"], stderr=subprocess.PIPE)
        )
        stack.callback(server.terminate)
        address = re.search(r"on (\S+)", server.stderr.readline().decode())[1]
        command = [SCRIPTS / "aurora", "batch", folder / "jobs.csv", "--nodes", str(NODES)]
        ways = {
            "`aurora batch` on CSV, start-up included": (large, lambda _: subprocess.check_output(command)),
            "gRPC, bulk appends": (large, lambda trace: over_grpc(address, trace, True)),
            "gRPC, single appends, pipelined": (small, lambda trace: over_grpc(address, trace, False)),
            "`append_job` and `advance_to` for each job": (medium, one_by_one),
            "`append_job` and `statistics`, all at one instant": (medium, at_one_instant),
            "As an LP": (medium, as_an_lp),
        }
        print("\n| easy at load 0.95 | Thousand jobs/s |\n|---|---:|")
        for name, (trace, way) in ways.items():
            print(f"| {name} | {rate(way, trace)} |", flush=True)


@aurora.compiled
class Till(aurora.LP):
    total: float = 0.0

    def on_sale(self, amount: float):
        self.total += amount

    def on_look(self):
        self.tally("total", self.total)


def session_calls(session):
    lps, amounts = np.arange(200_000) % 1000, np.ones(200_000)

    def step():
        session.advance_to(session.now + 1)

    return {
        "`inject`": (200, 1, lambda: session.inject(0, session.now + 1, 1.0)),
        "`advance_to`": (200, 1, step),
        "`advance_to`, then `inspect`": (50, 1, lambda: (step(), session.inspect(0))),
        "`inject_many`, for each event": (1, len(lps), lambda: session.inject_many(lps, session.now + 1)),
        "the same with a payload": (1, len(lps), lambda: session.inject_many(lps, session.now + 1, amounts)),
    }


def sessions():
    model, costs = aurora.Model(1.0), {}
    model.add(Till, 1000)
    for workers in (0, 2):
        with aurora.Session(model, workers=workers) as session:
            for name, (repeats, events, call) in session_calls(session).items():
                cost = seconds(lambda: [call() for _ in range(repeats)]) / repeats / events  # noqa: B023
                costs.setdefault(name, []).append(f"{cost * 1e6:,.{2 * (cost < 1e-5)}f} |")
    print("\n| Microseconds | In this process | On two workers |\n|---|---:|---:|")
    for name, pair in costs.items():
        print(f"| {name} |", *pair)


if __name__ == "__main__":
    for part in (policies, interfaces, sessions):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
