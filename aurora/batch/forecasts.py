"""What a scheduler expects, going by its jobs' limits."""

import bisect
import heapq
import itertools
import sys
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aurora.batch.machine import Machine
from aurora.batch.records import WAITING

JOBS_AT_ONCE = 256


class Release(NamedTuple):
    time: float
    nodes_released: int


def releases(machine: Machine) -> list[Release]:
    running = machine.jobs[machine.running()]
    times, which = np.unique(running["start"] + running["limit"], return_inverse=True)
    nodes = np.bincount(which, running["nodes"]).astype(np.int64)
    return list(map(Release, times.tolist(), nodes.tolist()))


class Forecast:
    """It holds for one version of a machine, and goes on from where it was if more jobs have come."""

    def __init__(self, machine: Machine) -> None:
        self._machine, self.version, self._releases = machine, machine.version, releases(machine)
        # The node-seconds that are waiting in so many places of the queue.
        self._demand, self._summed = 0.0, 0
        self._start_over()

    def _start_over(self) -> None:
        self._ends: list[tuple[float, int]] = list(self._releases)
        self._time, self._free = float(self._machine.state["now"]), int(self._machine.state["free"])
        # Places in the queue that have been passed, and the first turn that is certainly not among them.
        self._passed = self._turn = 0

    def _starts(self) -> Iterator[tuple[int, float]]:
        queue, jobs = self._machine.queue(), self._machine.jobs
        while len(part := queue[self._passed : self._passed + JOBS_AT_ONCE]):
            columns = (jobs[name][part].tolist() for name in ("state", "submit", "nodes", "limit"))
            for place, state, submit, nodes, limit in zip(part.tolist(), *columns, strict=True):
                self._passed += 1
                if state <= WAITING:
                    time, free = max(self._time, submit), self._free
                    while free < nodes:
                        end, released = heapq.heappop(self._ends)
                        time, free = max(time, end), free + released
                    heapq.heappush(self._ends, (time + limit, nodes))
                    self._time, self._free = time, free - nodes
                    yield place, time

    def expected_starts(self, wanted: set[int]) -> dict[int, float]:
        """Of some pending jobs, if all start in the queue's order with no backfilling."""
        if self._machine.jobs["turn"][list(wanted)].min() < self._turn:
            self._start_over()
        # An interrupted walk leaves nothing to go on from.
        self._turn = sys.maxsize
        found = ((place, time) for place, time in self._starts() if place in wanted)
        starts = dict(itertools.islice(found, len(wanted)))
        self._turn = int(self._machine.state["submitted"])
        return starts

    def _waiting_demand(self) -> float:
        queue, jobs, now = self._machine.queue(), self._machine.jobs, self._machine.state["now"]
        end = bisect.bisect_right(queue, now, self._summed, key=jobs["submit"].__getitem__)
        places = queue[self._summed : end]
        places = places[jobs["state"][places] <= WAITING]
        more = float((jobs["nodes"][places] * jobs["limit"][places]).sum())
        self._demand, self._summed = self._demand + more, end
        return self._demand

    def horizon(self, shadow: float, utilization: float) -> float:
        """How long after the shadow time the machine would have had room for all that is waiting."""
        demand, time, free = self._waiting_demand(), shadow, int(self._machine.state["free"])
        for release in self._releases:
            if release.time > time:
                demand, time = demand - utilization * free * (release.time - time), release.time
            if demand <= 0:
                return time - shadow
            free += release.nodes_released
        return time - shadow + demand / (utilization * self._machine.nodes)
