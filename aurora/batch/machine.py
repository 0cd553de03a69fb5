"""A machine and its jobs: the arrays that the policies work on, and their growth."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from aurora.batch import policies, queues, rules
from aurora.batch.records import CONSERVATIVE, DONE, END, JOB, MACHINE, NIL, STEP, WIDTH
from aurora.kernel.budget import Budget

# Room is made for this many jobs more than are wanted, so that few appends need to look.
SPARE_JOBS = 32
# An advance over no more instants than this is not timed.
FEW_INSTANTS = 16


def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger


class Machine:
    """It takes jobs and times as they are given; Scheduler has them checked first."""

    def __init__(self, nodes: int, backfill: int, priority: int) -> None:
        self._state = np.zeros(1, MACHINE)
        state = self.state
        state["backfill"], state["priority"], state["steps"] = backfill, priority, 1
        state["nodes"] = state["free"] = nodes
        state["root"] = state["recorded"] = NIL
        state["promised"] = state["first_submit"] = math.inf
        self._jobs, self._queue = np.zeros(0, JOB), np.zeros(0, np.int32)
        self._widths, self._ends = np.zeros(0, WIDTH), np.zeros(0, END)
        self._steps = np.array([(0.0, nodes)], STEP)
        self.nodes, self.count = nodes, 0
        # Jobs before this index have been forgotten, and the rest are stored from 0.
        self.first = 0
        # It goes up at every change but for jobs that join the end of the queue.
        self.version = 0
        self._is_ordered, self._spare, self._may_forget, self._forget_from = True, 0, False, 0

    @property
    def state(self) -> Any:
        return self._state[0]

    @property
    def jobs(self) -> np.ndarray:
        return self._jobs[: self.count - self.first]

    def _make_room(self, new: int, enqueued: int) -> None:
        self._spare -= max(new, enqueued)
        if self._spare >= 0:
            return
        state = self.state
        self._jobs = _with_room(self._jobs, len(self.jobs) + new + SPARE_JOBS)
        self._queue = _with_room(self._queue, state["queued"] + enqueued + SPARE_JOBS)
        unfinished = state["submitted"] - state["done"] + enqueued + SPARE_JOBS
        self._widths = _with_room(self._widths, min(unfinished, self.nodes) + 1)
        # A replayed record may have used more nodes than there are.
        self._ends = _with_room(self._ends, unfinished + 1)
        if state["backfill"] == CONSERVATIVE:
            self._steps = _with_room(self._steps, 2 * unfinished + 4)
        self._spare = SPARE_JOBS

    def load(self, submit: Any, nodes: Any, limit: Any, run: Any, start: Any) -> None:
        self._make_room(len(submit), 0)
        new = self._jobs[len(self.jobs) :][: len(submit)]
        new["submit"], new["nodes"], new["limit"], new["run"], new["start"] = submit, nodes, limit, run, start
        self.count += len(submit)

    def enqueue(self, places: np.ndarray) -> None:
        """Loaded jobs, by their places in `jobs`."""
        self._make_room(0, len(places))
        self._is_ordered = False
        self._is_ordered = queues.enqueue(self._state, self._jobs, self._queue, places)

    def first_broken_rule(self, rows: np.ndarray) -> tuple[int, int]:
        return rules.first_broken(self._state, rows)

    def append(self, rows: np.ndarray) -> None:
        self._make_room(len(rows), len(rows))
        # Beforehand, since Ctrl-C during a compiled call takes effect as it returns.
        place, self.count, self._is_ordered = self.count - self.first, self.count + len(rows), False
        self._is_ordered = queues.append(self._state, self._jobs, self._queue, rows, place)

    def queue(self) -> np.ndarray:
        """The enqueued jobs from the first that has not started, in order."""
        self._put_in_order()
        state = self.state
        return self._queue[state["head"] : state["queued"]]

    def _put_in_order(self) -> None:
        if self._is_ordered:
            return
        state, jobs = self.state, self._jobs
        rest = self._queue[state["ordered"] : state["queued"]]
        order = np.lexsort((rest, state["priority"] * jobs["limit"][rest], jobs["submit"][rest]))
        queues.merge(self._state, jobs, self._queue, rest[order])
        self._is_ordered, self.version = True, self.version + 1

    def next_instant(self) -> float:
        self._put_in_order()
        return policies.next_instant(self._state, self._jobs, self._queue, self._ends)

    def advance(self, before: float, pause: Callable[[], None] | None) -> None:
        """In stretches, so that Ctrl-C or `pause` can end it."""
        if self.step(before, FEW_INSTANTS) >= before:
            return
        budget, began_at = Budget(), time.monotonic()
        while self.step(before, budget.handlers) < before:
            budget.learn(time.monotonic() - began_at, True)
            if pause:
                pause()
            began_at = time.monotonic()

    def step(self, before: float = math.inf, instants: int = 1) -> float:
        """Returns the next instant."""
        self._put_in_order()
        self.version += 1
        due = policies.advance(
            self._state, self._jobs, self._queue, self._widths, self._ends, self._steps, before, instants
        )
        if self._may_forget:
            self._may_forget = False
            self._forget()
        return due

    def ending(self, time: float) -> list[int]:
        """The places of the running jobs that end by then, which are at the top of their heap."""
        found, heap, running = [], [0], int(self.state["running"])
        for at in heap:
            if at < running and (end := self._ends.item(at))[0] <= time:
                found.append(end[1])
                heap += (2 * at + 1, 2 * at + 2)
        return sorted(found)

    def shadow_time(self) -> float | None:
        """Of the first job that has come and has not started, if there is one."""
        queue = self.queue()
        if not len(queue) or (head := self._jobs[queue[0]])["submit"] > self.state["now"]:
            return None
        return policies.shadow(self.state, self._jobs, int(head["nodes"]))

    def running(self) -> np.ndarray:
        return self._ends["job"][: self.state["running"]]

    def forget_finished(self) -> None:
        """After the next step, since the caller may still hold places."""
        self._may_forget = True

    def _forget(self) -> None:
        """Free the leading jobs that are over, if they are at least half of all."""
        jobs, state = self.jobs, self.state
        if len(jobs) < self._forget_from:
            return
        count = int(np.append(jobs["state"] < DONE, True).argmax())
        if 2 * count < len(jobs):
            # Looking takes longer as they grow, so it must become rarer.
            self._forget_from = len(jobs) * 5 // 4
            return
        self._jobs, self.first = jobs[count:].copy(), self.first + count
        self._spare, self._forget_from, self.version = 0, 0, self.version + 1
        is_kept = self._queue[: state["queued"]] >= count
        self._queue = self._queue[: state["queued"]][is_kept] - np.int32(count)
        for name in ("queued", "ordered", "arrived", "fresh", "head"):
            state[name] = is_kept[: state[name]].sum()
        links = [self._jobs[name] for name in ("left", "right", "parent")]
        roots = self._widths["root"], self._state["root"], self._state["recorded"]
        for each in (*links, *roots, self._ends["job"]):
            each[each != NIL] -= count
