"""One lease, from its cut to its end: rounds with the message store, and uploads to the state store."""

from collections.abc import Callable

import msgspec

from aurora.kernel.budget import Budget
from aurora.kernel.work import Work
from aurora.protocol import blobs
from aurora.protocol.core import Ask, Core, Sleep, Steps, Task, expect
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    MOST_MESSAGE_BYTES,
    NEVER,
    Blob,
    Chunk,
    CutSaved,
    Exchange,
    Failure,
    Lease,
    Message,
    Refused,
    Step,
    Window,
)

# Records are uploaded in chunks of about this size, and published by the next cut.
CHUNK_BYTES = 8 << 20
# Hashing, encrypting and storing, as far as they take processor time from the run.
UPLOAD_BYTES_PER_SECOND = 300e6


def ask_until_ready(peer: str, message: Message) -> Steps[None]:
    while isinstance(answer := (yield Ask(peer, message)), Refused) and answer.for_now:
        yield Sleep(HEARTBEAT_SECONDS)


class Tenure:
    def __init__(self, core: Core, lease: Lease, work: Work) -> None:
        self._core, self._lease, self._work = core, lease, work
        self._budget = Budget()
        self._round = 0
        self._compute_seconds = 0.0
        # A lease's posts, and its inputs, must each fit in one message.
        self._piece_bytes = MOST_MESSAGE_BYTES // 4 // (max(lease.holders) + 1)
        # The cut that is being worked towards, and the records that it will publish.
        self._cut = 1
        self._chunks: list[Chunk] = []
        # Uploads go on beside the rounds, one after another.
        self._upload: Task | None = None

    def run(self) -> Steps[None]:
        work, core = self._work, self._core
        if self._lease.reached is None:
            yield from self._complete(work.start)
        else:
            yield from core.together(map(self._restore, self._lease.states), blobs.AT_ONCE)
        while True:
            window = yield from self._exchange()
            if window.step is Step.HALT:
                return
            if window.step is Step.FINISH:
                return (yield from self._finish(window.horizon[0]))
            if window.step is Step.CUT:
                yield from self._save_cut()
            elif work.record_bytes > CHUNK_BYTES:
                yield from self._save_records()
            began_at = core.now
            is_done = work.advance(window.horizon, self._budget.handlers)
            yield Sleep(0)
            self._compute_seconds = core.now - began_at
            self._budget.learn(self._compute_seconds, not is_done)

    def _complete(self, hook: Callable[[int], bool]) -> Steps[None]:
        budget = Budget()
        while True:
            began_at = self._core.now
            if hook(budget.handlers):
                return
            yield Sleep(0)
            budget.learn(self._core.now - began_at, True)

    def _restore(self, unit: int) -> Steps[None]:
        state = yield from blobs.download(self._core, self._lease.state_store, self._lease.states[unit])
        self._work.restore(unit, state)

    def _failure(self) -> Failure | None:
        failure = self._work.failure
        return failure and Failure(*failure[:3], msgspec.msgpack.encode(failure.fault))

    def _exchange(self) -> Steps[Window]:
        """Post all outputs and take all inputs, in more than one round if they are large."""
        work, size, sent = self._work, self._piece_bytes, 0
        outputs, failure = work.take_outputs(), self._failure()
        pieces: dict[int, list[memoryview]] = {}
        while True:
            post = Exchange(
                self._lease.id,
                self._round,
                NEVER if failure else work.next_moment(),
                {
                    to: (first, memoryview(block)[sent : sent + size])
                    for to, (first, block) in outputs.items()
                },
                any(len(block) > sent + size for _, block in outputs.values()),
                work.reached,
                work.stop,
                work.events,
                self._compute_seconds,
                failure,
            )
            window = expect((yield Ask(self._lease.message_store, post)), Window)
            self._round, self._compute_seconds, sent = self._round + 1, 0.0, sent + size
            for sender, piece in window.inputs.items():
                pieces.setdefault(sender, []).append(piece)
            if window.step is not Step.GATHER:
                break
        for parts in pieces.values():
            work.receive(parts[0] if len(parts) == 1 else memoryview(b"".join(parts)))
        return window

    def _put(self, blob: Blob, data: bytes) -> Steps[Blob]:
        return blobs.upload(self._core, self._lease.state_store, blob, data)

    def _save_records(self) -> Steps[None]:
        """Waits for the upload before, so a slow store holds the run back instead of filling memory."""
        if self._upload:
            yield self._upload
        if records := self._work.take_records():
            since, data = records
            blob = blobs.describe(self._lease.id, self._cut, "result", len(self._chunks) + 1, data)
            self._chunks.append(Chunk(since, blob))
            self._upload = self._core.spawn(self._put(blob, data), is_child=True)

    def _report(self) -> CutSaved:
        report = CutSaved(
            self._lease.id, self._cut, self._work.reached, self._work.events, {}, self._chunks, 0.0
        )
        self._cut, self._chunks = self._cut + 1, []
        return report

    def _save_cut(self) -> Steps[None]:
        yield from self._save_records()
        core, began_at, records = self._core, self._core.now, self._upload
        report, states = self._report(), list(self._work.snapshot())
        yield Sleep(0)
        snapshot_seconds = core.now - began_at

        def save_state(unit: int, data: bytes) -> Steps[None]:
            blob = blobs.describe(report.lease, report.cut, "state", unit, data)
            report.states[unit] = yield from self._put(blob, data)

        def upload() -> Steps[None]:
            size = sum(len(data) for _, data in states)
            yield from core.together((save_state(*states.pop()) for _ in range(len(states))), blobs.AT_ONCE)
            if records:
                yield records
            # The upload's wall time is mostly spent computing, so its cost is judged by its size.
            report.seconds = snapshot_seconds + size / UPLOAD_BYTES_PER_SECOND
            yield from ask_until_ready(self._lease.proxy, report)

        self._upload = core.spawn(upload(), is_child=True)

    def _finish(self, end_time: float) -> Steps[None]:
        yield from self._complete(lambda handlers: self._work.finish(end_time, handlers))
        yield from self._save_records()
        if self._upload:
            yield self._upload
        report, final = self._report(), self._work.final()
        report.final = yield from self._put(
            blobs.describe(report.lease, report.cut, "result", 0, final), final
        )
        report.failure = self._failure()
        yield from ask_until_ready(self._lease.proxy, report)
