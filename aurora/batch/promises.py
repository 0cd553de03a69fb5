"""Conservative backfilling's plan: how many nodes will be free, as steps in time. The last has no end."""

from typing import Any

from aurora.batch.records import compiled, shift


@compiled
def _split(machine: Any, steps: Any, time: float) -> int:
    """The index of the step that starts at that time, which is made if need be."""
    low, high = 0, machine.steps
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if steps[middle].time < time else (low, middle)
    if low == machine.steps or steps[low].time != time:
        shift(steps, low, machine.steps, 1)
        steps[low].time, steps[low].free = time, steps[low - 1].free
        machine.steps += 1
    return low


@compiled
def _drop(machine: Any, steps: Any, first: int, count: int) -> None:
    if count:
        shift(steps, first + count, machine.steps, -count)
        machine.steps -= count


@compiled
def change(machine: Any, steps: Any, start: float, end: float, nodes: int) -> None:
    first = _split(machine, steps, start)
    last = _split(machine, steps, end)
    for index in range(first, last):
        steps[index].free += nodes
    for index in (last, first):
        if 0 < index < machine.steps and steps[index].free == steps[index - 1].free:
            _drop(machine, steps, index, 1)


@compiled
def forget_past(machine: Any, steps: Any) -> None:
    count = 0
    while count + 1 < machine.steps and steps[count + 1].time <= machine.now:
        count += 1
    _drop(machine, steps, 0, count)
    steps[0].time = machine.now


@compiled
def earliest_start(machine: Any, steps: Any, job: Any, latest: float) -> float:
    """The job holds its nodes from `latest` on, so a gap need only reach that far."""
    start = steps[0].time
    for index in range(machine.steps):
        if steps[index].time >= min(start + job.limit, latest):
            break
        if steps[index].free < job.nodes:
            start = steps[index + 1].time
    return float(min(start, latest))
