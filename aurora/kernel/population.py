"""The LPs of one sort that a lease holds."""

import contextlib
import hashlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

import numpy as np

from aurora.kernel import memory, native
from aurora.kernel.faults import BrokenRule, Failed, Fault
from aurora.kernel.layout import MUTED
from aurora.kernel.program import Program, Sort
from aurora.kernel.shapes import Shape
from aurora.model.model import Group
from aurora.model.spec import Handler


class Population(ABC):
    # Whether some of an LP's state is not in its row, so that a rollback needs `keep` and `revert`.
    has_objects = False

    def __init__(self, program: Program, sort: Sort, ids: np.ndarray, row_size: int) -> None:
        self.program = program
        self.sort = sort
        self.ids = ids
        self.rows = memory.aligned_rows(len(ids), row_size)
        self.address = memory.address(self.rows)
        # How much of a row a rollback puts back.
        self.kept_bytes = row_size

    def spans(self) -> Iterator[tuple[Group, slice, np.ndarray]]:
        """For each group with LPs here: their rows, and their positions in the group."""
        edges = np.array([(group.ids.start, group.ids.stop) for group in self.sort.groups], self.ids.dtype)
        for group, (low, high) in zip(self.sort.groups, self.ids.searchsorted(edges).tolist(), strict=True):
            if high > low:
                yield group, slice(low, high), self.ids[low:high] - group.ids.start

    def seed(self, kernel: int, ids: np.ndarray) -> None:
        """Put the random streams of some LPs at their beginning."""
        seed = hashlib.sha256(self.program.settings.seed.encode()).digest()
        native.core().seed_streams(
            kernel, memory.address(ids), len(ids), *np.frombuffer(seed, "<i8")[:2].tolist()
        )

    @contextlib.contextmanager
    def _muted(self, kernel: Any, index: int, kept_bytes: int) -> Iterator[None]:
        """Let an LP act as at the begin time, with no effect on the run."""
        row = self.rows[index, :kept_bytes]
        before = kernel.phase, kernel.lp, kernel.event.target, kernel.event.time, row.copy()
        kernel.phase, kernel.lp = MUTED, memory.address(row)
        kernel.event.target, kernel.event.time = int(self.ids[index]), self.program.settings.start
        try:
            yield
        finally:
            kernel.phase, kernel.lp, kernel.event.target, kernel.event.time, row[:] = before

    def first_unpicklable(self) -> Fault | None:
        try:
            for first in range(0, len(self.ids), 1024):
                self.save(np.arange(first, min(first + 1024, len(self.ids))))
        except Failed as failure:
            failure.fault.is_from_travel = False
            return failure.fault
        return None

    def rings(self) -> list[tuple[int, int]]:
        """The offset and item size of each FIFO in a row."""
        return []

    def keep(self, index: int) -> tuple[Any, int]:
        """A copy of one LP's objects, and about how many bytes that takes."""
        raise NotImplementedError

    def revert(self, index: int, kept: Any) -> None:
        raise NotImplementedError

    def inspect(self, index: int) -> dict[str, Any]:
        """One LP's state by name, for a session to show."""
        raise TypeError(f"{self.sort.spec.name} is a native plugin, whose state only it can read")

    def bind_window(self, entry: Any) -> None:
        """Point an entry at a plugin's app_run."""
        raise BrokenRule("it is not a plugin, so it cannot take a plugin's message")

    @abstractmethod
    def fill(self) -> None:
        """Give every LP its first values."""

    @abstractmethod
    def bind(self, entry: Any, handler: Handler, shape: Shape | None) -> None:
        """Point an entry at a handler, for payloads of a shape. None stands for no payload at all."""

    @abstractmethod
    def bind_pickled(self, entry: Any) -> None:
        """Point an entry at whatever handles pickled payloads."""

    @abstractmethod
    def save(self, indexes: np.ndarray) -> list[bytes]:
        """The state of some LPs, in a form that any process can load."""

    @abstractmethod
    def load(self, indexes: np.ndarray, saved: list[bytes]) -> None: ...

    @abstractmethod
    def close(self) -> None: ...
