"""One core of a client: its assignment, and the worker process that carries it out.

Each worker serves one run, so that no model meets another's modules or globals.
"""

from collections import Counter
from typing import Protocol

from aurora.protocol.core import Peer
from aurora.protocol.messages import Assignment, SlotState, WorkerAlive

# How often a worker reports, between stretches of the model's code.
REPORT_SECONDS = 0.1
# A worker that ignores a new assignment for this long is stuck in the old one.
STUCK_SECONDS = 1.0


class Child(Protocol):
    """A berth's one child process."""

    def start(self) -> str:
        """Returns the token by which the worker will name itself."""

    def kill(self) -> None: ...

    def death(self) -> str | None:
        """How it ended, in words that follow "it"; None while it runs."""


class Berth:
    def __init__(self, number: int, child: Child, seconds: Counter[str]) -> None:
        self.assignment = Assignment((0, 0), number, None)
        self.token: str | None = None
        self.peer: Peer | None = None
        self.windows = 0
        self._child, self._seconds = child, seconds
        self._run: str | None = None
        self._crash: str | None = None
        self._has_declined = False
        self._report: WorkerAlive | None = None
        self._heard_at = self._assigned_at = 0.0

    @property
    def windows_left(self) -> int:
        """Of those that its lease was granted."""
        return max((self.assignment.windows or 0) - self.windows, 0)

    @property
    def orders(self) -> Assignment | None:
        """What its worker is to be told. A lease is never begun twice, since its epoch has moved on."""
        return None if self._has_declined or self._crash else self.assignment

    def state(self, now: float, is_open: bool) -> SlotState:
        report, busy = self._report, 0.0
        if report and report.serial == self.assignment.serial and report.busy_seconds is not None:
            busy = report.busy_seconds + max(now - self._heard_at - REPORT_SECONDS, 0.0)
        return SlotState(self.assignment.serial, is_open, self._has_declined, self._crash, busy)

    def assign(self, assignment: Assignment, now: float) -> None:
        self.assignment, self._assigned_at, self._crash, self.windows = assignment, now, None, 0
        self._has_declined = assignment.windows == 0
        run = assignment.lease.id.run if assignment.lease and not self._has_declined else None
        if self._run not in (None, run):
            self.kill()
        if run:
            self.warm()
        self._run = run

    def warm(self) -> None:
        self.token = self.token or self._child.start()

    def kill(self) -> None:
        self._child.kill()
        self.token = self.peer = self._run = self._report = None

    def hear(self, report: WorkerAlive, peer: Peer, now: float) -> None:
        if self._report and report.beat <= self._report.beat:
            return
        before = self._report.seconds if self._report else {}
        self._seconds.update(
            {name: seconds - before.get(name, 0.0) for name, seconds in report.seconds.items()}
        )
        self._report, self.peer, self._heard_at = report, peer, now
        if report.serial == self.assignment.serial:
            self.windows = max(self.windows, report.windows)

    def check(self, now: float, is_needed_back: bool) -> bool:
        """Whether it has just lost a worker that had a lease."""
        report, run = self._report, self._run
        is_behind = report and report.serial != self.assignment.serial and report.busy_seconds is not None
        if self.token and (death := self._child.death()):
            self.kill()
            self._crash = death if run else None
        elif (is_behind and now - self._assigned_at > STUCK_SECONDS) or (self.token and is_needed_back):
            self.kill()
            self._has_declined = True
        return self.token is None and run is not None
