"""One lease, from its cut to its end: rounds with the message stores, and uploads to the state stores."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import TypeVar

from aurora.client.exchanging import Exchanger, failure_of
from aurora.client.huddling import HUDDLE_SECONDS, Board, Huddle
from aurora.client.meter import COMPUTING, EXCHANGING, SAVING, Meter
from aurora.kernel.budget import Budget
from aurora.kernel.work import Outputs, Work
from aurora.protocol import blobs
from aurora.protocol.core import Ask, Core, Sleep, Steps, Task, insist
from aurora.protocol.messages import CutSaved, Step, Window
from aurora.protocol.runs import (
    HOLD,
    INSTANT_END,
    Blob,
    Bookmark,
    Chunk,
    Lease,
    LeaseId,
    Moment,
    Rota,
    Totals,
    shard_of,
)

T = TypeVar("T")

# Records are uploaded in chunks of about this size, and published by the next cut.
CHUNK_BYTES = 8 << 20
# A shift is slow to bring into memory, so it computes for longer once it is there.
SHIFT_SECONDS = 2.0


def fetch(core: Core, lease: Lease, blob: Blob) -> Steps[bytes]:
    return blobs.download(core, shard_of(blob, lease.shards).stores, blob, blobs.PATIENCE_SECONDS)


def store(core: Core, lease: Lease, blob: Blob, data: bytes) -> Steps[Blob]:
    return blobs.upload(core, shard_of(blob, lease.shards).stores[0], blob, data)


class Turnstile:
    """Lets one of a worker's shifts act at a time, since only one is in memory."""

    def __init__(self, core: Core) -> None:
        self._core = core
        self._last: Task | None = None

    def through(self, steps: Steps[T]) -> Steps[T]:
        def wait(before: Task | None) -> Steps[T]:
            if before:
                yield before
            return (yield from steps)

        self._last = self._core.spawn(wait(self._last), is_child=True)
        return (yield self._last)  # type: ignore[no-any-return]


class Tenure:
    def __init__(
        self, core: Core, lease: Lease, number: int, work: Work, meter: Meter, turnstile: Turnstile | None
    ) -> None:
        assert isinstance(lease.work, Rota)
        self._core, self._lease, self._rota, self._work = core, lease, lease.work, work
        self._id = LeaseId(lease.id.run, lease.id.epoch, number)
        self._meter, self._turnstile = meter, turnstile
        self._budget = Budget()
        self._compute_seconds = 0.0
        # What is left of the present window, to be run during the exchange.
        self._rest: Callable[[int], bool] | None = None
        # The cut that is being worked towards, and the records that it will publish.
        self._cut = 1
        self._chunks: list[Chunk] = []
        # Uploads go on beside the rounds, one after another.
        self._upload: Task | None = None

    def run(self, board: Board | None) -> Steps[None]:
        exchanger, meter, steps = Exchanger(self._core, self._id, self._rota), self._meter, self._begin()
        huddle, end = board and self._rota.seating and Huddle(self._core, self._id, self._rota, board), None
        while (yield from self._turnstile.through(steps) if self._turnstile else steps):
            meter.switch(EXCHANGING)
            outputs, laps = self._work.take_outputs(), 0
            if huddle and end:
                outputs, laps = yield from self._huddle(huddle, exchanger.round, outputs, end)
            seconds, self._compute_seconds = self._compute_seconds, 0.0
            overlap = self._core.spawn(self._overlap(self._rest), is_child=True) if self._rest else None
            window = yield from exchanger.exchange(self._work, outputs, seconds, laps, meter.is_spent)
            self._core.cancel(overlap)
            self._rest, end, steps = None, window.huddle_end, self._act(window)

    def _huddle(
        self, huddle: Huddle, round_: int, outputs: Outputs, end: Moment
    ) -> Steps[tuple[Outputs, int]]:
        """The outputs that are left for the store, and the number of rounds."""
        work, due_at, lap = self._work, self._core.now + HUDDLE_SECONDS - self._compute_seconds, 0
        while True:
            has_news = work.failure or work.stop < math.inf or work.record_bytes > CHUNK_BYTES
            is_over = has_news or self._meter.is_spent or self._core.now > due_at
            found = yield from huddle.exchange(
                round_, lap, None if is_over else work.next_moment(), outputs, end
            )
            if found is None:
                return outputs, lap
            yield Sleep(0)
            for block in found[1]:
                work.receive(memoryview(block))
            yield from self._advance(functools.partial(work.advance, found[0]))
            self._meter.switch(EXCHANGING)
            outputs, lap = work.take_outputs(), lap + 1

    def _begin(self) -> Steps[bool]:
        rota = self._rota
        if rota.reached is None:
            yield from self._complete(self._work.start)
        else:
            units = (unit for unit in rota.states if rota.holders[unit] == self._id.number)
            yield from self._core.together(map(self._restore, units), blobs.AT_ONCE)
        return True

    def _act(self, window: Window) -> Steps[bool]:
        """Whether the lease goes on."""
        work, step = self._work, window.step
        if step is Step.HALT:
            return False
        for block in (*window.inputs.values(), *(memoryview(each) for each in window.injections)):
            work.receive(block)
        if step is Step.FINISH:
            yield from self._finish(window.horizon[0])
        elif step in (Step.CUT, Step.LAST_CUT):
            yield from self._save_cut(step is Step.LAST_CUT, window.bookmark)
        elif work.record_bytes > CHUNK_BYTES:
            yield from self._save_records()
        goes_on = step not in (Step.FINISH, Step.LAST_CUT)
        if self._upload and (self._turnstile or not goes_on):
            yield self._upload
        if step is Step.RETREAT:
            work.retreat(window.gvt)
        elif step is Step.SPECULATE:
            yield from self._run_window(window, functools.partial(work.speculate, window.gvt))
            # The message store must know that it is ahead.
            self._rest = self._rest if work.gamble.is_ahead else None
        elif goes_on and window.horizon > HOLD:
            yield from self._run_window(window, work.advance)
        return goes_on

    def _run_window(self, window: Window, run: Callable[[Moment, int], bool]) -> Steps[None]:
        pause = horizon = window.horizon
        if window.overlap and not self._turnstile:
            pause = min(max((horizon[0] - window.overlap, 0), (window.gvt[0], INSTANT_END)), horizon)
        if (yield from self._advance(functools.partial(run, pause))) and pause < horizon:
            self._rest = functools.partial(run, horizon)

    def _overlap(self, rest: Callable[[int], bool]) -> Steps[None]:
        # The post goes first.
        yield Sleep(0)
        yield from self._stretch(rest)

    def _stretch(self, run: Callable[[int], bool]) -> Steps[bool]:
        began_at = self._core.now
        self._meter.switch(COMPUTING)
        is_done = run(self._budget.handlers)
        yield Sleep(0)
        self._budget.learn(self._core.now - began_at, not is_done)
        self._compute_seconds += self._core.now - began_at
        return is_done

    def _advance(self, run: Callable[[int], bool]) -> Steps[bool]:
        while not (is_done := (yield from self._stretch(run))) and self._turnstile:
            if self._compute_seconds > SHIFT_SECONDS or self._work.record_bytes > CHUNK_BYTES:
                break
        if self._id == self._lease.id:
            self._meter.count_window()
        return is_done

    def _complete(self, hook: Callable[[int], bool]) -> Steps[None]:
        self._meter.switch(COMPUTING)
        budget, is_done = Budget(), False
        yield Sleep(0)
        while not is_done:
            began_at = self._core.now
            is_done = hook(budget.handlers)
            yield Sleep(0)
            budget.learn(self._core.now - began_at, True)

    def _restore(self, unit: int) -> Steps[None]:
        self._work.restore(unit, (yield from fetch(self._core, self._lease, self._rota.states[unit])))

    def _save_records(self) -> Steps[None]:
        """Waits for the upload before, so a slow store holds the run back instead of filling memory."""
        self._meter.switch(SAVING)
        if self._upload:
            yield self._upload
        if records := self._work.take_records():
            since, data = records
            blob = blobs.describe(self._id, self._cut, "result", len(self._chunks) + 1, data)
            self._chunks.append(Chunk(since, blob))
            self._upload = self._core.spawn(store(self._core, self._lease, blob, data), is_child=True)

    def _report(self) -> CutSaved:
        work = self._work
        totals = Totals(work.events, work.messages, work.state_bytes)
        report = CutSaved(self._id, self._cut, work.reached, totals, {}, self._chunks)
        self._cut, self._chunks = self._cut + 1, []
        return report

    def _save_cut(self, is_last: bool, bookmark: Bookmark | None) -> Steps[None]:
        yield from self._save_records()
        core, began_at, records, report = self._core, self._core.now, self._upload, self._report()
        states: Iterable[tuple[int, bytes]] = self._work.snapshot()
        if not (self._turnstile or is_last):
            # The work goes on, so all must be copied now. Each copy is let go once it is stored.
            copies = list(states)
            states = (copies.pop() for _ in range(len(copies)))
        yield Sleep(0)
        report.seconds, report.is_last, report.bookmark = core.now - began_at, is_last, bookmark

        def save_state(unit: int, data: bytes) -> Steps[None]:
            blob = blobs.describe(self._id, report.cut, "state", unit, data)
            report.states[unit] = yield from store(core, self._lease, blob, data)
            # The upload's wall time is mostly spent computing, so its cost is judged by its size.
            report.seconds += blobs.UPLOAD_SECONDS + len(data) / blobs.UPLOAD_BYTES_PER_SECOND

        def upload() -> Steps[None]:
            yield from core.together((save_state(*state) for state in states), blobs.AT_ONCE)
            if records:
                yield records
            yield from insist(Ask(self._lease.proxy, report))

        self._upload = core.spawn(upload(), is_child=True)

    def _finish(self, end_time: float) -> Steps[None]:
        yield from self._complete(lambda handlers: self._work.finish(end_time, handlers))
        yield from self._save_records()
        if self._upload:
            yield self._upload
        report, final = self._report(), self._work.final()
        blob = blobs.describe(self._id, report.cut, "result", 0, final)
        report.final = yield from store(self._core, self._lease, blob, final)
        report.failure = failure_of(self._work)
        self._meter.switch(None)
        yield from insist(Ask(self._lease.proxy, report))
