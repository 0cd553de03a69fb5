"""The scheduler as an LP."""

import math
from typing import NamedTuple

from aurora.batch.scheduler import Scheduler
from aurora.model.lp import LP

# After every arrival at an instant, which the scheduler must see together.
LAST = 2**31 - 1


class Job(NamedTuple):
    nodes: int
    limit: float
    run_time: float
    # The modeller's own; it comes back in the job's record.
    tag: int = 0


class Ran(NamedTuple):
    job: int
    tag: int
    nodes: int
    submit: float
    start: float


class Instant(NamedTuple):
    pass


class Cluster(LP):
    """A machine that schedules each Job that it is sent, and records it in the table Ran as it ends."""

    nodes: int = 1
    backfill: str = "easy"
    priority: str = "fcfs"

    def on_start(self) -> None:
        self.scheduler = Scheduler(self.nodes, self.backfill, self.priority)
        self._tags: dict[int, int] = {}
        self._alarm, self._alarm_time = 0, math.inf

    def on_job(self, job: Job) -> None:
        index = self.scheduler.append_job(self.now, job.nodes, job.limit, job.run_time)
        if job.nodes > self.nodes:
            self.tally("rejected nodes", job.nodes)
        else:
            self._tags[index] = job.tag
            self._wake_at(self.now)
        if index % 256 == 255:
            self.scheduler.machine.forget_finished()

    def on_instant(self, _: Instant) -> None:
        machine, self._alarm_time = self.scheduler.machine, math.inf
        # One that is too short to move the clock is due only once it has started.
        while (due := machine.next_instant()) <= self.now:
            for place in machine.ending(due):
                nodes, submit, start = machine.jobs[place][["nodes", "submit", "start"]].item()
                self.finished(
                    Ran(machine.first + place, self._tags.pop(machine.first + place), nodes, submit, start)
                )
            machine.step()
        self.level("waiting jobs", machine.state["waiting"])
        self.level("busy nodes", self.nodes - machine.state["free"])
        self._wake_at(due)

    def finished(self, ran: Ran) -> None:
        """Called as each job ends. A subclass may extend it."""
        self.record(ran)
        self.tally("wait", ran.start - ran.submit)

    def _wake_at(self, time: float) -> None:
        if time < self._alarm_time:
            self.cancel(self._alarm)
            self._alarm, self._alarm_time = self.send_at(self.id, time, Instant(), LAST), time
