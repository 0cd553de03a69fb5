"""The worker takes assignments from its supervisor, and fetches what each lease needs."""

import traceback
from collections.abc import Callable
from typing import Protocol

import msgspec

from aurora.client.tenure import Tenure, ask_until_ready
from aurora.kernel.faults import Failed
from aurora.kernel.work import Work
from aurora.protocol import blobs
from aurora.protocol.core import Caller, Core, GridError, Sleep, Steps, Task
from aurora.protocol.messages import (
    HEARTBEAT_SECONDS,
    SILENCE_SECONDS,
    Assignment,
    GiveUp,
    Lease,
    Message,
    Outcome,
    WorkerAlive,
)

# Given the lease that holds each unit, this lease's number and the time of its cut.
OpenWork = Callable[[list[int], int, float | None], Work]


class Library(Protocol):
    """Where a worker keeps code, and how it turns a package into work."""

    def cached_code(self, sha256: str) -> bytes | None: ...
    def keep_code(self, sha256: str, code: bytes) -> None: ...
    def load(self, code: bytes, model: bytes) -> OpenWork: ...


class Worker(Core):
    def __init__(self, number: int, supervisor: str, library: Library) -> None:
        super().__init__()
        self._library = library
        self._serial = (0, 0)
        self._task: Task | None = None
        self._open_work: OpenWork | None = None
        self.spawn(self._beat(number, supervisor))

    def _beat(self, number: int, supervisor: str) -> Steps[None]:
        while True:
            self.tell(supervisor, WorkerAlive(number, self._serial))
            yield Sleep(HEARTBEAT_SECONDS)

    def handle(self, message: Message, caller: Caller) -> Message | None:
        if isinstance(message, Assignment) and message.serial > self._serial:
            self._serial = message.serial
            self.cancel(self._task)
            self._task = self.spawn(self._hold(message.lease)) if message.lease else None
        return None

    def _hold(self, lease: Lease) -> Steps[None]:
        try:
            # As a child, so that its uploads end with it.
            yield self.spawn(self._serve(lease), is_child=True)
            return
        except Failed as failure:
            outcome = Outcome(fault=msgspec.msgpack.encode(failure.fault))
        except GridError as error:
            outcome = Outcome(error=str(error))
            # A store that has restarted refuses too. The proxy sees that by itself, and moves on.
            yield Sleep(2 * SILENCE_SECONDS)
        except Exception:
            outcome = Outcome(error=f"a client could not run it:\n{traceback.format_exc()[-20_000:]}")
        yield from ask_until_ready(lease.proxy, GiveUp(lease.id, outcome))

    def _serve(self, lease: Lease) -> Steps[None]:
        if self._open_work is None:
            code = self._library.cached_code(lease.code.sha256)
            if code is None:
                code = yield from blobs.download(self, lease.state_store, lease.code)
                self._library.keep_code(lease.code.sha256, code)
            self._open_work = self._library.load(
                code, (yield from blobs.download(self, lease.state_store, lease.model))
            )
        work = self._open_work(lease.holders, lease.id.number, lease.reached)
        try:
            yield from Tenure(self, lease, work).run()
        finally:
            work.close()
