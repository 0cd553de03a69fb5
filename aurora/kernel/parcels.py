"""Events and statistics in a form that another process can read."""

import ctypes
import math
from typing import Any

import msgspec
import numpy as np

from aurora.kernel import memory, native, symbols
from aurora.kernel.layout import Outbox


class Events(msgspec.Struct, array_like=True):
    # The shapes behind the kinds that the events carry.
    kinds: list[str]
    data: memoryview


class Cells(msgspec.Struct, array_like=True):
    names: list[str]
    data: bytes

    @staticmethod
    def of(cells: np.ndarray) -> "Cells":
        numbers, inverse = np.unique(cells["name"], return_inverse=True)
        cells = cells.copy()
        cells["name"] = inverse
        return Cells([symbols.STATISTICS.texts[number] for number in numbers], cells.tobytes())

    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, memory.CELL)

    def restore(self, kernel: int) -> None:
        cells = self.array().copy()
        cells["name"] = np.array([symbols.STATISTICS.number(name) for name in self.names], int)[cells["name"]]
        native.core().take_cells(kernel, memory.address(cells), len(cells))


class Unit(msgspec.Struct):
    """A work unit at a cut. This is a stored format."""

    # By sort, what the population saved.
    states: dict[int, list[bytes]]
    events: Events
    cells: Cells


class Final(msgspec.Struct):
    """A lease's share of the result."""

    ids: bytes
    digests: bytes
    cells: Cells


def new_outboxes(count: int) -> Any:
    outboxes = memory.array_of(Outbox, count)
    for outbox in outboxes:
        outbox.time = math.inf
    return outboxes


def view_events(outbox: Any) -> Events:
    """An outbox's contents, valid until it changes."""
    return Events(symbols.KINDS.texts, memory.view(outbox.events))


class Importer:
    """Schedules events that came from another process."""

    def __init__(self, kernel: int) -> None:
        self._kernel = kernel
        self._take = native.core().take_events
        self._kinds: dict[tuple[str, ...], Any] = {}

    def take(self, events: Events) -> None:
        texts = tuple(events.kinds)
        if texts not in self._kinds:
            self._kinds[texts] = (ctypes.c_int64 * len(texts))(*map(symbols.kind, texts))
        data, kinds = events.data, ctypes.addressof(self._kinds[texts])
        if not self._take(self._kernel, memory.address_of_bytes(data), len(data), kinds, len(texts)):
            raise ValueError("a block of events is damaged, or is not for this lease")
