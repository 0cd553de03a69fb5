"""The Python half of optimism: objects' states, and the output that waits for its event to be committed."""

import contextlib
import ctypes
import functools
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from aurora.kernel import memory, native
from aurora.kernel.faults import Failed
from aurora.kernel.layout import (
    COMMITTED,
    DEED_SIZE,
    DIRECT,
    LOGGING,
    REPLAYING,
    UNDECIDED,
    Deed,
    Header,
    Keeping,
    Past,
)
from aurora.kernel.population import Population
from aurora.kernel.structs import c_type, size_of
from aurora.kernel.work import Diverged
from aurora.model.values import Constants
from aurora.protocol.runs import INSTANT_END, Moment

# Past this, only events at GVT run until some of the log is freed.
MOST_LOG_BYTES = 128 << 20
# A row of up to this size is saved for every event, so that it never needs a replay.
LIGHT_BYTES = 256


class Speculation:
    def __init__(self, kernel: Any, populations: Sequence[Population], constants: Constants) -> None:
        self._kernel, self._log, self._populations = kernel, kernel.log, populations
        self._at, self._core = ctypes.addressof(kernel), native.core()
        # By the number of the deed: the state before it, and what it has printed or recorded as objects.
        self._states: dict[int, tuple[Any, int]] = {}
        self._outputs: dict[int, list[Callable[[], object]]] = {}
        # By sender and count: the deed that sent a pickled payload, and the pickle.
        self._pickles: dict[tuple[int, int], tuple[int, bytes]] = {}
        self._constants = constants
        # As of recent commits: the number of the next deed, and `log.outside`.
        self._marks = deque([(0, 0)])
        self._pasts = np.zeros(kernel.size * size_of(Past), np.uint8)
        self._keepings = memory.array_of(Keeping, len(populations))
        self._rings = [np.array(each.rings(), np.int64) for each in populations]
        for keeping, population, rings in zip(self._keepings, populations, self._rings, strict=True):
            keeping.size, keeping.has_objects = population.kept_bytes, population.has_objects
            keeping.rings, keeping.ring_count = memory.address(rings), len(rings)
            keeping.is_light = keeping.size <= LIGHT_BYTES and not (keeping.has_objects or len(rings))
        log, self._callbacks = self._log, (self._keep, self._revert)
        log.pasts, log.keepings = memory.address(self._pasts), ctypes.addressof(self._keepings)
        log.keep, log.revert = map(id, self._callbacks)
        # Deeds count from 1, so that an LP's 0 is before them all.
        log.first = log.fresh = log.count = log.needed = log.deeds_base = 1
        log.room = MOST_LOG_BYTES

    def _running(self) -> tuple[Population, int]:
        population = self._populations[c_type(Header).from_address(self._kernel.lp).sort >> 1]
        return population, (self._kernel.lp - population.address) // population.rows.shape[1]

    def _keep(self) -> None:
        population, index = self._running()
        try:
            self._states[self._log.count] = state = population.keep(index)
        except Failed as failure:
            raise Diverged(str(failure.fault.error())) from failure
        self._log.room -= state[1]

    def _revert(self) -> None:
        population, index = self._running()
        population.revert(index, self._states[self._log.reverting][0])

    def as_first_sent(self, data: bytes) -> bytes:
        """A restored state shares other strings than the original did, which changes a payload's pickle."""
        kernel = self._kernel
        send = kernel.event.target, c_type(Header).from_address(kernel.lp).sends
        if kernel.mode == LOGGING:
            self._pickles[send] = self._log.count - 1, data
        elif kernel.mode == REPLAYING:
            first = self._pickles.get(send, (0, data))[1]
            return first if first == data or self._constants.are_alike(first, data) else data
        return data

    def _hold(self, write: Callable[[str], int], text: str) -> int:
        self.defer(functools.partial(write, text), len(text))
        return len(text)

    def defer(self, output: Callable[[], object], size: int) -> None:
        """Call it if and when the running event is committed."""
        if self._kernel.mode == DIRECT:
            output()
        elif self._kernel.mode == LOGGING:
            self._log.outside += size + 300
            # An event is traced just before it is logged.
            self._outputs.setdefault(self._log.count - self._log.is_in_handler, []).append(output)

    def drop_trace(self) -> None:
        self._outputs.pop(self._log.count, None)
        self._kernel.traced = -1

    @contextlib.contextmanager
    def logging(self) -> Iterator[None]:
        kernel, streams = self._kernel, {each for each in (sys.stdout, sys.stderr) if each}
        kernel.mode = LOGGING
        # The streams themselves are changed, since others hold them, as logging's handlers do.
        for stream in streams:
            vars(stream)["write"] = functools.partial(self._hold, stream.write)
        try:
            yield
        finally:
            for stream in streams:
                del vars(stream)["write"]
            kernel.mode, kernel.event.time = DIRECT, self._log.reached

    def commit(self, gvt: Moment, sample_until: Callable[[float], float] | None) -> None:
        log, kernel = self._log, self._kernel
        log.gvt_time, log.gvt_generation = gvt
        log.reached = kernel.event.time
        earliest = self._core.commit(self._at, -math.inf, 0) if sample_until else math.inf
        while sample_until and earliest < gvt[0]:
            earliest = self._core.commit(self._at, *min(gvt, (sample_until(earliest), INSTANT_END)))
        if sample_until and earliest == gvt[0] and gvt[1]:
            sample_until(earliest)
        self._core.commit(self._at, *gvt)
        kernel.event.time = log.reached
        for number in list(self._outputs):
            state = c_type(Deed).from_address(log.deeds.data + (number - log.deeds_base) * DEED_SIZE).state
            for output in () if state == UNDECIDED else self._outputs.pop(number):
                if state == COMMITTED:
                    output()
        self._core.trim(self._at)
        self._states = {number: state for number, state in self._states.items() if number >= log.first}
        self._pickles = {send: sent for send, sent in self._pickles.items() if sent[0] >= log.first}
        if log.outside > self._marks[-1][1]:
            self._marks.append((log.count, log.outside))
        while len(self._marks) > 1 and self._marks[1][0] <= log.first:
            self._marks.popleft()
        log.room = MOST_LOG_BYTES + self._marks[0][1] - sum(size for _, size in self._states.values())

    def close(self) -> None:
        log = self._log
        log.needed = log.count
        self._core.trim(self._at)
        for buffer in (log.deeds, log.notes, log.pages, log.retractions, log.unwound, log.replays):
            self._core.release(ctypes.addressof(buffer))
