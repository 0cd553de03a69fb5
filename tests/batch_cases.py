"""Workloads for the batch scheduler, and a slow scheduler that follows the manual word for word."""

import csv
import json
import math
import random
from typing import NamedTuple

import pytest
from processes import ROOT

SHARED = ROOT.parent / "shared" / "batch"
NO_CASES = pytest.param(None, marks=pytest.mark.skip(reason="the cases are not beside this checkout"))
CASES = sorted(path.parent.name for path in SHARED.glob("cases/*/params.json")) or [NO_CASES]
NODES = 12
POLICIES = [
    (backfill, priority)
    for backfill in ("easy", "conservative", "easy-strict", "conservative-strict", "none")
    for priority in ("fcfs", "sjf", "ljf")
    if backfill != "conservative-strict" or priority == "fcfs"
]


class Job(NamedTuple):
    submit: float
    nodes: int
    limit: float
    run: float


def read_case(name):
    """Its trace, its parameters and its rows of index, start and end."""
    folder = SHARED / "cases" / name
    return (
        folder / "trace.csv",
        json.loads((folder / "params.json").read_text()),
        read_rows(folder / "expected.csv"),
    )


def read_rows(path):
    return [tuple(map(float, row[:3])) for row in list(csv.reader(path.read_text("utf-8").splitlines()))[1:]]


def rows_of(scheduler):
    return list(zip(*(column.tolist() for column in scheduler.schedule()[:3]), strict=True))


def workload(seed, count=60):
    """Full of ties, early ends and jobs that are too wide."""
    rng, time, jobs = random.Random(seed), 0, []
    for _ in range(count):
        time, limit = time + rng.choice([0, 0, 1, 2, 9]), rng.randint(1, 12)
        nodes = rng.choice([1, 1, 2, 3, 5, 8, NODES, NODES + 1])
        jobs.append(Job(time, nodes, limit, rng.choice([limit, rng.randint(1, limit)])))
    return jobs


def shadow(jobs, starts, running, now, nodes):
    """The first time at which so many nodes are free, going by limits, and how many more are free then."""
    for time in sorted({now, *(starts[i] + jobs[i].limit for i in running)}):
        free = NODES - sum(jobs[i].nodes for i in running if starts[i] + jobs[i].limit > time)
        if free >= nodes:
            return time, free - nodes
    raise AssertionError


def first_slot(job, now, bookings):
    """The earliest start that leaves every (start, end, nodes) alone."""

    def fits(start):
        times = [start, *(begin for begin, _, _ in bookings if start < begin < start + job.limit)]
        return all(job.nodes + sum(n for b, e, n in bookings if b <= t < e) <= NODES for t in times)

    return next(filter(fits, sorted({now, *(end for _, end, _ in bookings if end > now)})))


def reference(jobs, backfill, priority):
    """Rows of index, start and end. Every time in a workload is whole, so it can look at each second."""
    sign, starts, promises = {"fcfs": 0, "sjf": 1, "ljf": -1}[priority], {}, {}
    queue = sorted(
        (i for i, job in enumerate(jobs) if job.nodes <= NODES),
        key=lambda i: (jobs[i].submit, sign * jobs[i].limit, i),
    )

    def running():
        return [i for i in starts if starts[i] + jobs[i].run > now]

    def waiting():
        return [i for i in queue if i not in starts and jobs[i].submit <= now]

    def fits(i):
        return jobs[i].nodes + sum(jobs[each].nodes for each in running()) <= NODES

    def passes(i):
        end, ahead = now + jobs[i].limit, waiting()[: waiting().index(i)]
        need = (
            min(jobs[each].nodes for each in ahead)
            if backfill == "conservative-strict"
            else jobs[ahead[0]].nodes
        )
        time, spare = shadow(jobs, starts, running(), now, need)
        if backfill == "easy":
            return end <= time or jobs[i].nodes <= spare
        return backfill != "none" and (end <= time if sign else end < time)

    now = -1
    while len(starts) < len(queue):
        now += 1
        ended = [i for i in starts if starts[i] + jobs[i].run == now]
        if backfill == "conservative":
            for i in waiting():
                if i not in promises or any(jobs[each].run < jobs[each].limit for each in ended):
                    others = {
                        each: promises[each]
                        for each in [*running(), *waiting()]
                        if each != i and each in promises
                    }
                    promises[i] = first_slot(
                        jobs[i], now, [(t, t + jobs[n].limit, jobs[n].nodes) for n, t in others.items()]
                    )
            starts |= {i: now for i in waiting() if promises[i] == now}
        elif ended or any(jobs[i].submit == now for i in queue):
            while waiting() and fits(waiting()[0]):
                starts[waiting()[0]] = now
            for i in sorted(waiting()[1:], key=lambda i: (sign * jobs[i].limit, i)):
                if fits(i) and passes(i):
                    starts[i] = now
    return [(i, starts[i], starts[i] + jobs[i].run) for i in sorted(starts)]


def feed(scheduler, jobs, rng):
    """One instant's jobs at a time, with the clock moved at random in between."""
    for job, last in zip(jobs, [Job(-math.inf, 0, 0, 0), *jobs], strict=False):
        if job[0] > last[0]:
            scheduler.run_until_exclusive(rng.choice([job[0], scheduler.now]))
            if scheduler.now < job[0] and rng.random() < 0.5:
                scheduler.advance_to((scheduler.now + job[0]) / 2)
        scheduler.append_job(*job)
    scheduler.finish()
