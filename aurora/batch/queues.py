"""The queue: the places of the enqueued jobs, by submit time, then priority, then index.

A job that comes out of that order stays at the end, as do all after it, until they are merged in.
"""

from typing import Any

import numpy as np

from aurora.batch.records import COMING, REJECTED, compiled, shift


@compiled
def _is_ahead(machine: Any, jobs: Any, a: int, b: int) -> bool:
    sign = machine.priority
    return bool((jobs[a].submit, sign * jobs[a].limit, a) < (jobs[b].submit, sign * jobs[b].limit, b))


@compiled
def _weight(turn: int) -> int:
    """The trees stay balanced if their jobs' weights look random."""
    mixed = np.uint64(turn) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(32)) * np.uint64(0xBF58476D1CE4E5B9)
    return int(mixed >> np.uint64(33))


@compiled
def _enqueue(machine: Any, jobs: Any, queue: Any, place: int) -> None:
    job, end = jobs[place], machine.queued
    if job.nodes > machine.nodes:
        job.state = REJECTED
        return
    job.state, job.turn, job.weight = COMING, machine.submitted, _weight(machine.submitted)
    machine.submitted += 1
    machine.late += job.submit <= machine.now
    machine.first_submit = min(machine.first_submit, job.submit)
    machine.latest_submit = max(machine.latest_submit, job.submit)
    if machine.ordered == end and (end == machine.head or _is_ahead(machine, jobs, queue[end - 1], place)):
        machine.ordered += 1
    queue[end], machine.queued = place, end + 1


@compiled
def enqueue(machines: Any, jobs: Any, queue: Any, places: Any) -> bool:
    """Returns whether the queue is in order."""
    for place in places:
        _enqueue(machines[0], jobs, queue, place)
    return bool(machines[0].ordered == machines[0].queued)


@compiled
def append(machines: Any, jobs: Any, queue: Any, rows: Any, first: int) -> bool:
    """As `enqueue`, for new jobs, which are stored from the place `first` on."""
    for at in range(len(rows)):
        job = jobs[first + at]
        job.submit, job.nodes, job.limit, job.run = rows[at, 0], rows[at, 1], rows[at, 2], rows[at, -1]
        _enqueue(machines[0], jobs, queue, first + at)
    return bool(machines[0].ordered == machines[0].queued)


@compiled
def merge(machines: Any, jobs: Any, queue: Any, rest: Any) -> None:
    """`rest` is a sorted copy of the part that is not in order. From the back, so no job moves twice."""
    machine = machines[0]
    end, arrived = machine.ordered, machine.arrived
    for at in range(len(rest) - 1, -1, -1):
        low, high = machine.head, end
        while low < high:
            middle = (low + high) // 2
            is_ahead = _is_ahead(machine, jobs, queue[middle], rest[at])
            low, high = (middle + 1, high) if is_ahead else (low, middle)
        shift(queue, low, end, at + 1)
        queue[low + at], end = rest[at], low
        if low < arrived:
            machine.arrived += 1
            machine.unseen += 1
            machine.fresh = min(machine.fresh, low)
    machine.ordered = machine.queued
