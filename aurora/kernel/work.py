"""What a lease needs from the work that it holds, whatever kind of work that is."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from aurora.kernel.faults import Fault
from aurora.protocol.runs import Gamble, Moment

# The stages of a run, in the order in which their errors count.
STARTING, RUNNING, FINISHING = range(3)
# For each lease that has been sent anything: the earliest of it, and all of it.
Outputs = dict[int, tuple[Moment, bytes]]


class Failure(NamedTuple):
    """A fault, and its place in the order of all faults."""

    stage: int
    moment: Moment
    tiebreak: tuple[int, ...]
    fault: Fault


class Diverged(Exception):
    """An LP could not be rolled back, or acted differently when it was replayed. The work is spoilt."""


class Work(Protocol):
    """Methods that take a budget run at most that many handlers, and return whether they are done."""

    failure: Failure | None

    @property
    def events(self) -> int:
        """How many events have been handled here."""

    @property
    def messages(self) -> int:
        """How many have been sent from here."""

    @property
    def state_bytes(self) -> int:
        """The size of the plugins' states at the end of the run, and 0 until then."""

    @property
    def reached(self) -> float:
        """The time of the latest of them."""

    @property
    def stop(self) -> float:
        """The time at which the model asked to stop, or infinity."""

    @property
    def record_bytes(self) -> int: ...

    def start(self, budget: int) -> bool: ...

    def restore(self, unit: int, state: bytes) -> None:
        """Take up a unit from its snapshot, in place of starting it."""

    def receive(self, block: memoryview) -> None: ...

    def advance(self, horizon: Moment, budget: int) -> bool: ...

    def speculate(self, gvt: Moment, horizon: Moment, budget: int) -> bool:
        """Commit what is before GVT, and run on in a way that can be undone. Only what is committed shows."""

    def retreat(self, gvt: Moment) -> None:
        """Commit what is before GVT, and undo the rest. Whatever is ahead needs this before other methods."""

    @property
    def gamble(self) -> Gamble: ...

    def take_outputs(self) -> Outputs: ...

    def next_moment(self) -> Moment:
        """No event held here is earlier."""

    def take_records(self) -> tuple[float, bytes] | None:
        """What has been recorded since the last call, and a time that none of it precedes."""

    def snapshot(self) -> Iterator[tuple[int, bytes]]:
        """The state of each unit."""

    def finish(self, end_time: float, budget: int) -> bool: ...

    def final(self) -> bytes: ...

    def close(self) -> None: ...


class ErrandFailed(Exception):
    """A task's program failed, or did not write its files."""


class Errand(Protocol):
    """Task-parallel units, which need no rounds and are never checkpointed."""

    @property
    def done(self) -> int:
        """How many of its units it has done, from the first on."""

    def poll(self) -> bytes | None:
        """Their output, once it has done all that it will."""

    def close(self) -> None: ...
