"""The scheduler itself: what happens at one instant, under each policy.

Waiting jobs are kept by width, so finding one to backfill takes no longer as the queue grows. Running jobs
are in a tree by the time at which they reach their limits, and in a heap by their real ends.
"""

from typing import Any

import numpy as np

from aurora.batch import promises, trees
from aurora.batch.records import (
    COMING,
    CONSERVATIVE,
    CONSERVATIVE_STRICT,
    DONE,
    EASY,
    EASY_STRICT,
    NIL,
    NONE,
    REPLAY,
    RUNNING,
    WAITING,
    compiled,
    compiled_without_gil,
    shift,
)

# Bounded slowdown takes a shorter job to have run for this long.
SHORT_SECONDS = 10.0


@compiled
def _width_of(machine: Any, widths: Any, nodes: int) -> int:
    low, high = 0, machine.widths
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if widths[middle].nodes < nodes else (low, middle)
    return low


@compiled
def _add_candidate(machine: Any, jobs: Any, widths: Any, index: int) -> None:
    job = jobs[index]
    job.key, at = (
        machine.priority * job.limit if machine.priority else job.submit,
        _width_of(machine, widths, job.nodes),
    )
    width = widths[at]
    if at == machine.widths or width.nodes != job.nodes:
        shift(widths, at, machine.widths, 1)
        width.nodes, width.root = job.nodes, NIL
        machine.widths += 1
    width.root = trees.insert(jobs, width.root, index)
    width.least = jobs[width.root].least


@compiled
def _remove_candidate(machine: Any, jobs: Any, widths: Any, index: int) -> None:
    at = _width_of(machine, widths, jobs[index].nodes)
    width = widths[at]
    width.root = trees.remove(jobs, width.root, index)
    if width.root != NIL:
        width.least = jobs[width.root].least
        return
    shift(widths, at + 1, machine.widths, -1)
    machine.widths -= 1


@compiled
def _start(machine: Any, jobs: Any, ends: Any, index: int) -> None:
    job, at = jobs[index], machine.running
    job.state, job.start, job.key, end = RUNNING, machine.now, machine.now + job.limit, machine.now + job.run
    machine.root = trees.insert(jobs, machine.root, index)
    machine.free -= job.nodes
    machine.waiting -= 1
    machine.running += 1
    machine.area += job.nodes * job.run
    machine.latest_end = max(machine.latest_end, end)
    while at and end < ends[(at - 1) // 2].time:
        ends[at], at = ends[(at - 1) // 2], (at - 1) // 2
    ends[at].time, ends[at].job = end, index


@compiled
def _end_first(machine: Any, jobs: Any, ends: Any) -> int:
    index, at, child = ends[0].job, 0, 1
    job = jobs[index]
    job.state, machine.makespan = DONE, machine.now
    machine.root = trees.remove(jobs, machine.root, index)
    machine.free += job.nodes
    machine.running -= 1
    machine.done += 1
    machine.waits += job.start - job.submit
    machine.runs += job.run
    machine.slowdowns += max(1.0, (machine.now - job.submit) / max(job.run, SHORT_SECONDS))
    last = machine.running
    while child < last:
        child += child + 1 < last and ends[child + 1].time < ends[child].time
        if ends[last].time <= ends[child].time:
            break
        ends[at], at, child = ends[child], child, 2 * child + 1
    ends[at] = ends[last]
    return index  # type: ignore[no-any-return]


@compiled
def shadow(machine: Any, jobs: Any, nodes: int) -> float:
    """When that many nodes will be free, if the running jobs take their limits."""
    lacking = nodes - machine.free
    return trees.key_reaching(jobs, machine.root, lacking) if lacking > 0 else machine.now


@compiled
def _first_candidate(machine: Any, jobs: Any, widths: Any, deadline: float, spare: int) -> int:
    """Of those that fit now, and either end by the deadline or need only spare nodes."""
    best = NIL
    for at in range(machine.widths):
        width = widths[at]
        if width.nodes > machine.free:
            break
        end = np.inf if width.nodes <= spare else deadline
        if machine.now + width.least <= end:
            found = trees.first_ending_by(jobs, width.root, machine.now, end)
            best = found if best == NIL or trees.is_before(jobs, found, best) else best
    return best


@compiled
def _next_to_backfill(machine: Any, jobs: Any, widths: Any, head: int) -> int:
    if widths[0].nodes > machine.free:
        return NIL
    if machine.backfill == CONSERVATIVE_STRICT:
        # Were the first that fits passed over, nothing behind it could start.
        first, at = (
            _first_candidate(machine, jobs, widths, np.inf, 0),
            _width_of(machine, widths, machine.free + 1),
        )
        while not trees.is_before(jobs, trees.first(jobs, widths[at].root), first):
            at += 1
        return first if machine.now + jobs[first].limit < shadow(machine, jobs, widths[at].nodes) else NIL
    deadline, spare = shadow(machine, jobs, jobs[head].nodes), 0
    if machine.backfill == EASY:
        spare = machine.free + trees.nodes_up_to(jobs, machine.root, deadline) - jobs[head].nodes
    elif machine.backfill == EASY_STRICT and not machine.priority:
        deadline = np.nextafter(deadline, -np.inf)
    return _first_candidate(machine, jobs, widths, deadline, spare)


@compiled
def _start_heads_and_backfill(machine: Any, jobs: Any, queue: Any, widths: Any, ends: Any) -> None:
    """Jobs that have just come become candidates only if they must wait."""
    while machine.head < machine.arrived:
        index = queue[machine.head]
        job = jobs[index]
        if job.state <= WAITING:
            if job.nodes > machine.free:
                break
            if job.state == WAITING and machine.backfill != NONE:
                _remove_candidate(machine, jobs, widths, index)
            machine.unseen -= job.state == COMING
            _start(machine, jobs, ends, index)
        machine.head += 1
    place = max(machine.fresh, machine.head)
    while machine.unseen:
        if jobs[queue[place]].state == COMING:
            jobs[queue[place]].state = WAITING
            machine.unseen -= 1
            if machine.backfill != NONE:
                _add_candidate(machine, jobs, widths, queue[place])
        place += 1
    while machine.backfill != NONE and machine.waiting:
        found = _next_to_backfill(machine, jobs, widths, queue[machine.head])
        if found == NIL:
            break
        _remove_candidate(machine, jobs, widths, found)
        _start(machine, jobs, ends, found)


@compiled
def _keep_promises(machine: Any, jobs: Any, queue: Any, ends: Any, steps: Any, has_room: bool) -> None:
    """Each job is promised a start as it comes. If one has ended early, each in turn moves up if it can."""
    is_due = has_room or machine.promised <= machine.now
    machine.promised = np.inf if is_due else machine.promised
    for place in range(machine.head if is_due else machine.fresh, machine.arrived):
        job = jobs[queue[place]]
        if job.state > WAITING:
            continue
        if has_room or job.state == COMING:
            old = np.inf if job.state == COMING else job.start
            job.start = promises.earliest_start(machine, steps, job, old)
            if job.start < old < np.inf:
                promises.change(machine, steps, old, old + job.limit, job.nodes)
            if job.start < old:
                promises.change(machine, steps, job.start, job.start + job.limit, -job.nodes)
        job.state = WAITING
        if job.start <= machine.now:
            _start(machine, jobs, ends, queue[place])
        else:
            machine.promised = min(machine.promised, job.start)


@compiled
def _replay(machine: Any, jobs: Any, queue: Any, ends: Any) -> None:
    for place in range(machine.fresh, machine.arrived):
        job = jobs[queue[place]]
        if job.state == COMING:
            job.state, job.key = WAITING, job.start
            machine.recorded = trees.insert(jobs, machine.recorded, queue[place])
    machine.promised = np.inf
    while machine.recorded != NIL:
        index = trees.first(jobs, machine.recorded)
        if jobs[index].start > machine.now:
            machine.promised = jobs[index].start
            break
        machine.recorded = trees.remove(jobs, machine.recorded, index)
        _start(machine, jobs, ends, index)


@compiled
def next_instant(machines: Any, jobs: Any, queue: Any, ends: Any) -> float:
    machine = machines[0]
    if machine.unseen:
        return float(machine.now)
    time = min(machine.promised, ends[0].time if machine.running else np.inf)
    return min(time, jobs[queue[machine.arrived]].submit if machine.arrived < machine.queued else np.inf)


@compiled_without_gil
def advance(
    machines: Any, jobs: Any, queue: Any, widths: Any, ends: Any, steps: Any, before: float, instants: int
) -> float:
    """Handle at most so many instants that are earlier than `before`, and return the next."""
    machine, now = machines[0], next_instant(machines, jobs, queue, ends)
    for _ in range(instants):
        if now >= before:
            break
        machine.now, has_room = now, False
        if machine.backfill == CONSERVATIVE:
            promises.forget_past(machine, steps)
        while machine.running and ends[0].time <= now:
            job = jobs[_end_first(machine, jobs, ends)]
            if machine.backfill == CONSERVATIVE and now < job.key:
                promises.change(machine, steps, now, job.key, job.nodes)
                has_room = True
        while machine.arrived < machine.queued and jobs[queue[machine.arrived]].submit <= now:
            machine.unseen += 1
            machine.arrived += 1
        machine.waiting += machine.unseen
        if machine.backfill == CONSERVATIVE:
            _keep_promises(machine, jobs, queue, ends, steps, has_room)
        elif machine.backfill == REPLAY:
            _replay(machine, jobs, queue, ends)
        else:
            _start_heads_and_backfill(machine, jobs, queue, widths, ends)
        while machine.head < machine.arrived and jobs[queue[machine.head]].state > WAITING:
            machine.head += 1
        machine.unseen, machine.late, machine.fresh = 0, 0, machine.arrived
        now = next_instant(machines, jobs, queue, ends)
    return now
