"""A machine and its jobs: the arrays that the policies work on, and their growth."""

import bisect
import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from aurora.batch import policies
from aurora.batch.records import (
    COMING,
    CONSERVATIVE,
    DONE,
    END,
    JOB,
    MACHINE,
    NIL,
    REJECTED,
    STEP,
    WAITING,
    WIDTH,
)
from aurora.kernel.budget import Budget

# The trees stay balanced if their jobs' weights look random.
_WEIGHTS = np.random.default_rng(0).integers(2**31, size=1 << 16, dtype=np.int32)


def _with_room(array: np.ndarray, size: int) -> np.ndarray:
    if size <= len(array):
        return array
    larger = np.zeros(max(size, 2 * len(array)), array.dtype)
    larger.view(np.uint8)[: array.nbytes] = array.view(np.uint8)
    return larger


class Machine:
    """It takes jobs and times as they are given; Scheduler checks them."""

    def __init__(self, nodes: int, backfill: int, priority: int) -> None:
        self._state = np.zeros(1, MACHINE)
        first = {"backfill": backfill, "priority": priority, "free": nodes, "root": NIL, "steps": 1}
        for name, value in (first | {"promised": math.inf, "first_submit": math.inf}).items():
            self.state[name] = value
        self._jobs, self._queue = np.zeros(0, JOB), np.zeros(0, np.int32)
        self._widths, self._ends = np.zeros(0, WIDTH), np.zeros(0, END)
        self._steps = np.array([(0.0, nodes)], STEP)
        self.nodes, self.count, self.submitted, self._backfill, self._priority = (
            nodes,
            0,
            0,
            backfill,
            priority,
        )
        # Jobs before this index have been forgotten, and the rest are stored from 0.
        self.first = 0
        # The queue is in order but for jobs that are submitted at or after this time.
        self._unsorted_from = math.inf

    @property
    def state(self) -> Any:
        return self._state[0]

    @property
    def jobs(self) -> np.ndarray:
        return self._jobs[: self.count - self.first]

    def load(self, submit: Any, nodes: Any, limit: Any, run: Any, start: Any = 0.0) -> np.ndarray:
        """Returns their places in `jobs`."""
        places = np.arange(len(self.jobs), len(self.jobs) + len(submit))
        self._jobs = _with_room(self._jobs, len(self.jobs) + len(submit))
        self.count += len(submit)
        new, indexes = self.jobs[len(self.jobs) - len(submit) :], places + self.first
        new["submit"], new["nodes"], new["limit"], new["run"], new["start"] = submit, nodes, limit, run, start
        new["weight"] = _WEIGHTS[indexes & 0xFFFF] ^ _WEIGHTS[indexes >> 16 & 0xFFFF]
        return places

    def enqueue(self, places: np.ndarray) -> None:
        jobs, queued = self._jobs, int(self.state["queued"])
        jobs["state"][places] = REJECTED
        places = places[jobs["nodes"][places] <= self.nodes]
        jobs["state"][places], jobs["turn"][places] = COMING, np.arange(len(places)) + self.submitted
        self.submitted += len(places)
        self.state["queued"] = end = queued + len(places)
        self._queue = _with_room(self._queue, end)
        self._queue[queued:end] = places
        self._unsorted_from = min(self._unsorted_from, jobs["submit"][places].min(initial=math.inf))
        self.state["first_submit"] = min(self.state["first_submit"], self._unsorted_from)

    def queue(self) -> np.ndarray:
        """The enqueued jobs from the first that may be waiting, in order."""
        self._prepare()
        return self._queue[self.state["head"] : self.state["queued"]]

    def _prepare(self) -> None:
        if self._unsorted_from == math.inf:
            return
        state, submit = self.state, self._jobs["submit"]
        queue = self._queue[: state["queued"]]
        first = bisect.bisect_left(queue, self._unsorted_from, lo=state["head"], key=submit.__getitem__)
        if len(tail := queue[first:]) > 1:
            tail[:] = tail[np.lexsort((tail, self._priority * self._jobs["limit"][tail], submit[tail]))]
        state["arrived"], self._unsorted_from = min(state["arrived"], first), math.inf
        unfinished = self.submitted - int(state["done"])
        self._widths = _with_room(self._widths, min(unfinished, self.nodes) + 1)
        # A replayed record may have used more nodes than there are.
        self._ends = _with_room(self._ends, unfinished + 1)
        if self._backfill == CONSERVATIVE:
            self._steps = _with_room(self._steps, 2 * unfinished + 4)

    def next_instant(self) -> float:
        self._prepare()
        return policies.next_instant(self._state, self._jobs, self._queue, self._ends)

    def advance(self, before: float, pause: Callable[[], None]) -> None:
        """In stretches, so that Ctrl-C or `pause` can end it."""
        budget, began_at = Budget(), time.monotonic()
        while not self.step(before, budget.handlers):
            budget.learn(time.monotonic() - began_at, True)
            pause()
            began_at = time.monotonic()

    def step(self, before: float = math.inf, instants: int = 1) -> bool:
        self._prepare()
        arrays = self._state, self._jobs, self._queue, self._widths, self._ends, self._steps
        return policies.advance(*arrays, before, instants)

    def ending(self, time: float) -> list[int]:
        """The running jobs that end by then, which are at the top of their heap."""
        found, places, running = [], [0], self.state["running"]
        for place in places:
            if place < running and self._ends[place]["time"] <= time:
                found.append(int(self._ends[place]["job"]))
                places += (2 * place + 1, 2 * place + 2)
        return sorted(found)

    def shadow(self, nodes: int) -> float:
        return policies.shadow(self.state, self._jobs, nodes)

    def head(self) -> Any:
        """The first job that has come and has not started, if there is one."""
        for place in self.queue():
            if (job := self._jobs[place])["state"] <= WAITING:
                return job if job["submit"] <= self.state["now"] else None
        return None

    def waiting(self) -> int:
        """Those that have come at the present instant count, even if it is still to be handled."""
        self._prepare()
        state, submit = self.state, self._jobs["submit"]
        end = bisect.bisect_right(
            self._queue, state["now"], state["arrived"], state["queued"], key=submit.__getitem__
        )
        return int(
            state["waiting"] + (self._jobs["state"][self._queue[state["arrived"] : end]] == COMING).sum()
        )

    def running(self) -> np.ndarray:
        return self._ends["job"][: self.state["running"]]

    def forget_finished(self) -> None:
        """Free the leading jobs that are over, if they are at least half of all."""
        self._prepare()
        jobs, state = self.jobs, self.state
        count = int(np.append(jobs["state"] < DONE, True).argmax())
        if 2 * count < len(jobs):
            return
        self._jobs, self.first = jobs[count:].copy(), self.first + count
        is_kept = self._queue[: state["queued"]] >= count
        self._queue = self._queue[: state["queued"]][is_kept] - np.int32(count)
        for name in ("queued", "arrived", "head"):
            state[name] = is_kept[: state[name]].sum()
        links = [self._jobs[name] for name in ("left", "right", "parent")]
        for each in (*links, self._widths["root"], self._ends["job"], self._state["root"]):
            each[each != NIL] -= count
