"""The worker takes assignments from its supervisor, and fetches what each lease needs."""

import contextlib
import itertools
import traceback
from typing import Any, Literal, Protocol

import msgspec

from aurora.client.berth import REPORT_SECONDS
from aurora.client.huddling import Board
from aurora.client.meter import COMPUTING, LOADING, SAVING, Meter
from aurora.client.probing import CutOff, probe
from aurora.client.tenure import Tenure, Turnstile, fetch, store
from aurora.kernel import turns
from aurora.kernel.faults import Failed
from aurora.kernel.work import Diverged, Errand, ErrandFailed
from aurora.protocol import blobs
from aurora.protocol.core import Ask, Caller, Core, GridError, Sleep, Steps, Task, insist
from aurora.protocol.messages import Assignment, GiveUp, Message, Printed, TaskDone, WorkerAlive
from aurora.protocol.runs import Lease, Outcome, Rota


class Library(Protocol):
    """Where a worker keeps code, and how it turns a package into work."""

    def cached_code(self, sha256: str) -> bytes | None: ...
    def keep_code(self, sha256: str, code: bytes) -> None: ...

    def take_output(self) -> str:
        """What has been printed since the last call, if the grid is to have it."""

    def load(self, code: bytes, model: bytes, requirements: list[str]) -> Any:
        """A turns.OpenWork, or for tasks a function from a range of units to their Errand."""


class Worker(Core):
    def __init__(self, token: str, supervisor: str, library: Library, board: Board | None) -> None:
        super().__init__()
        self._token, self._supervisor, self._library, self._board = token, supervisor, library, board
        self._serial, self._beats = (0, 0), itertools.count()
        self._task: Task | None = None
        self._open: Any = None
        self._lease: Lease | None = None
        self._meter = Meter(self, self._report)
        self.spawn(self._beat())

    def _report(self) -> None:
        meter = self._meter
        use = meter.windows, meter.busy_seconds, dict(meter.seconds)
        if self._lease and (text := self._library.take_output()):
            self.tell(self._lease.proxy, Printed(self._lease.id, text))
        self.tell(self._supervisor, WorkerAlive(self._token, self._serial, next(self._beats), *use))

    def _beat(self) -> Steps[None]:
        while True:
            self._meter.switch(self._meter.activity)
            self._report()
            yield Sleep(REPORT_SECONDS)

    def handle(self, message: Message, caller: Caller) -> Message | None:
        if isinstance(message, Assignment) and message.serial > self._serial:
            self.cancel(self._task)
            meter, self._serial = self._meter, message.serial
            meter.windows, meter.most_windows, meter.task_began_at = 0, message.windows, None
            meter.switch(LOADING if message.lease else None)
            self._report()
            self._lease = message.lease
            self._task = self.spawn(self._hold(message.lease)) if message.lease else None
        return None

    def _hold(self, lease: Lease) -> Steps[None]:
        blame: Literal["client", "link", "optimism", "attempt", "run"] = "attempt"
        try:
            # As a child, so that its uploads end with it.
            yield self.spawn(self._serve(lease), is_child=True)
            return
        except Failed as failure:
            outcome = Outcome(fault=msgspec.msgpack.encode(failure.fault), error=failure.fault.reason)
            if self._open is None and isinstance(failure.__cause__, ImportError):
                blame, outcome.error = "client", f"cannot load it: {failure.__cause__!s:.500}"
            elif self._open is None or isinstance(lease.work, Rota):
                blame = "run"
        except ImportError as error:
            blame, outcome = "client", Outcome(error=f"cannot load it: {error!s:.500}")
        except Diverged as error:
            blame, outcome = "optimism", Outcome(error=str(error))
        except CutOff as error:
            blame, outcome = "link", Outcome(error=str(error))
        except blobs.Lost as loss:
            blame, outcome = "run", Outcome(error=str(loss))
        except (GridError, ErrandFailed) as error:
            outcome = Outcome(error=str(error))
        except Exception:
            outcome = Outcome(error=f"a client could not run it:\n{traceback.format_exc()[-20_000:]}")
        finally:
            self._meter.switch(None)
        yield from insist(Ask(lease.proxy, GiveUp(lease.id, blame, outcome)))

    def _serve(self, lease: Lease) -> Steps[None]:
        relays = lease.work.message_stores if isinstance(lease.work, Rota) else []
        for address in (*(shard.stores[0] for shard in lease.shards), *relays):
            self.spawn(probe(address), is_child=True)
        if self._open is None:
            code = self._library.cached_code(lease.code.sha256)
            if code is None:
                code = yield from fetch(self, lease, lease.code)
                self._library.keep_code(lease.code.sha256, code)
            model = yield from fetch(self, lease, lease.model)
            self._open = self._library.load(code, model, lease.requirements)
            yield Sleep(0)
        yield from (
            self._run_rounds(lease, lease.work)
            if isinstance(lease.work, Rota)
            else self._run_task(lease, lease.work)
        )

    def _run_rounds(self, lease: Lease, rota: Rota) -> Steps[None]:
        numbers = range(lease.id.number, lease.id.number + rota.shifts)
        turnstile = Turnstile(self) if rota.shifts > 1 else None
        with turns.open_all(self._open, rota.holders, numbers, rota.reached) as works:
            tenures = [
                Tenure(self, lease, number, work, self._meter, turnstile).run(self._board)
                for number, work in zip(numbers, works, strict=True)
            ]
            yield from self.together(tenures, len(tenures))

    def _run_task(self, lease: Lease, unit: int) -> Steps[None]:
        meter = self._meter
        meter.task_began_at = began_at = self.now
        meter.switch(COMPUTING)
        yield Sleep(0)
        errand: Errand
        with contextlib.closing(self._open(range(unit, unit + lease.units))) as errand:
            while (files := errand.poll()) is None:
                yield Sleep(min(0.001 + (self.now - began_at) / 50, REPORT_SECONDS))
        yield Sleep(0)
        seconds, meter.task_began_at = max(self.now - began_at, 0.0), None
        meter.switch(SAVING)
        blob = yield from store(self, lease, blobs.describe(lease.id, 0, "result", unit, files), files)
        meter.switch(None)
        yield from insist(Ask(lease.proxy, TaskDone(lease.id, blob, errand.done, seconds)))
