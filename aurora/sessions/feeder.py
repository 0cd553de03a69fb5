"""One feeder's calls on a session that a grid runs, as steps of the submitter's core."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from aurora.grid.result import Adding
from aurora.grid.submitter import PAST_ALL_CHUNKS, QUIET_SECONDS, Submitter, raise_if_failed
from aurora.protocol import blobs
from aurora.protocol.core import Ask, GridError, Sleep, Steps, expect
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    JOIN_SECONDS,
    Fed,
    Feed,
    FeederAlive,
    Message,
    Status,
    Watch,
)
from aurora.protocol.runs import Blob, Goal, Moment, shard_of

FAREWELL_SECONDS = 2.0


class Feeder:
    """A call that is interrupted may have reached the grid, so the next one completes it first."""

    def __init__(self, submitter: Submitter, name: str, run: str, number: int, life: str) -> None:
        self._core, self._name, self._seat = submitter, name, (run, number, life)
        self._owed: deque[Feed] = deque()
        self._calls = self._chunks = 0
        self.goal: Goal = (-math.inf, 0, 0)
        self.news = Fed(True, None, [], False, 0, math.inf)

    def beat(self) -> Steps[None]:
        while True:
            if proxy := self._core.proxy():
                self._core.tell(proxy, FeederAlive(*self._seat))
            yield Sleep(HEARTBEAT_SECONDS)

    def leave(self) -> Steps[None]:
        yield Ask(
            self._core.proxy, FeederAlive(*self._seat, is_leaving=True), patience_seconds=FAREWELL_SECONDS
        )

    def _owe(self, **fields: Any) -> None:
        self._calls += 1
        self._owed.append(Feed(*self._seat, self._calls, self.goal, **fields))

    def _settle(self) -> Steps[None]:
        core, moved_at = self._core, self._core.now
        while self._owed:
            self.news = news = expect((yield from core.ask(self._owed[0], math.inf)), Fed)
            if news.is_over:
                raise_if_failed((yield from core.status(self._name)))
            if news.is_done or news.is_over:
                self._owed.popleft()
            if not news.waiting_for:
                moved_at = core.now
            elif core.now - moved_at > QUIET_SECONDS:
                core.on_note(f"Waiting: {self._name} needs {news.waiting_for}")

    def inject(self, blocks: list[bytes]) -> Steps[None]:
        for block in blocks:
            self._owe(events=block)
        yield from self._settle()

    def advance(self, goal: Moment) -> Steps[None]:
        self.goal = max(self.goal, (*goal, self.goal[2] + 1 if goal == self.goal[:2] else 0))
        self._owe()
        yield from self._settle()

    def finish(self, until: float) -> Steps[None]:
        self._owe(until=until)
        yield from self._settle()

    def _observe(self, fetch: Callable[[], Steps[list[bytes]]]) -> Steps[list[bytes]]:
        """Have a cut made, and fetch from it. A later cut may free it meanwhile, or its store may die."""
        failed = None
        while True:
            if self._owed or self.news.cut is None or failed:
                self._owe(wants_cut=True)
                yield from self._settle()
            try:
                return (yield from fetch())
            except GridError as error:
                if isinstance(error, blobs.Lost) and failed == (self.news.cut, self.news.shards):
                    raise
                failed = self.news.cut, self.news.shards

    def _download(self, blob: Blob) -> Steps[bytes]:
        return blobs.download(self._core, shard_of(blob, self.news.shards).stores, blob, 2 * QUIET_SECONDS)

    def states(self, units: Iterable[int]) -> Steps[list[bytes]]:
        def fetch() -> Steps[list[bytes]]:
            assert self.news.cut is not None
            return self._core.together(
                [self._download(self.news.cut.units[unit]) for unit in units], blobs.AT_ONCE
            )

        return self._observe(fetch)

    def records(self, spool: Adding) -> Steps[list[bytes]]:
        def fetch() -> Steps[list[bytes]]:
            while self._chunks < self.news.chunks:
                for chunk in (yield from self._core.status(self._name, self._chunks)).chunks:
                    spool.add(chunk.since, (yield from self._download(chunk.blob)))
                    self._chunks += 1
            return []

        return self._observe(fetch)


def find(submitter: Submitter, name: str) -> Steps[Status]:
    """Wait for feeder 0 to begin a session."""
    began_at = submitter.now
    while True:
        answer: Message = yield from submitter.ask(Watch(name, PAST_ALL_CHUNKS))
        if isinstance(answer, Status):
            return answer
        if submitter.now - began_at > JOIN_SECONDS:
            raise GridError(f"feeder 0 has not begun the session {name} within {JOIN_SECONDS:g} s")
        if submitter.now - began_at > QUIET_SECONDS:
            submitter.on_note(f"Waiting: {name} needs feeder 0 to join")
        yield Sleep(0.05)
