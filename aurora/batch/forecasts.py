"""What a scheduler expects, going by its jobs' limits."""

import heapq
from typing import NamedTuple

import numpy as np

from aurora.batch.machine import Machine
from aurora.batch.records import WAITING


class Release(NamedTuple):
    time: float
    nodes_released: int


def releases(machine: Machine) -> list[Release]:
    running = machine.jobs[machine.running()]
    times, which = np.unique(running["start"] + running["limit"], return_inverse=True)
    nodes = np.bincount(which, running["nodes"]).astype(np.int64)
    return list(map(Release, times.tolist(), nodes.tolist()))


def pending(machine: Machine) -> np.ndarray:
    queue = machine.queue()
    return queue[machine.jobs["state"][queue] <= WAITING]  # type: ignore[no-any-return]


def expected_starts(machine: Machine, wanted: set[int]) -> dict[int, float]:
    """Of pending jobs, if they start in the queue's order with no backfilling."""
    starts: dict[int, float] = {}
    ends: list[tuple[float, int]] = list(releases(machine))
    time, free = float(machine.state["now"]), int(machine.state["free"])
    for index in pending(machine).tolist() if wanted else ():
        submit, nodes, limit = machine.jobs[index][["submit", "nodes", "limit"]].item()
        time = max(time, submit)
        while free < nodes:
            end, released = heapq.heappop(ends)
            time, free = max(time, end), free + released
        heapq.heappush(ends, (time + limit, nodes))
        free -= nodes
        if index in wanted:
            starts[index] = time
            if len(starts) == len(wanted):
                break
    return starts


def horizon(machine: Machine, waiting: np.ndarray, shadow: float, utilization: float) -> float:
    """How long after the shadow time the machine would have had room for all that is waiting."""
    demand = float((waiting["nodes"] * waiting["limit"]).sum())
    time, free = shadow, int(machine.state["free"])
    for release in releases(machine) if demand else ():
        if release.time > time:
            demand, time = demand - utilization * free * (release.time - time), release.time
        if demand <= 0:
            return time - shadow
        free += release.nodes_released
    return time - shadow + demand / (utilization * machine.nodes)
