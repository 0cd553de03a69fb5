"""The stage of a session that a grid runs, be it embedded or standing."""

import contextlib
import dataclasses
import hashlib
import os
import secrets
from typing import Any

import msgspec

from aurora.grid import connection
from aurora.grid.depot import RUN, Depot
from aurora.grid.request import Request
from aurora.grid.result import Collecting, Report, Result
from aurora.kernel import parcels
from aurora.kernel.engine import Engine
from aurora.protocol.core import GridError
from aurora.protocol.runs import Moment
from aurora.sessions.feeder import Feeder, find
from aurora.sessions.lockstep import FeederLost
from aurora.sessions.spool import Spool


class GridStage:
    def __init__(self, request: Request, spool: Spool) -> None:
        self._request, self._spool, self._stack = request, spool, contextlib.ExitStack()
        self.now, self._reported = request.program.settings.start, set[int]()
        self.is_ending = False
        # The modules that go to other machines.
        self.shipped: set[str] | None = None
        # The advance that last raised FeederLost, and so is already done if it is repeated.
        self._raised: Moment | None = None
        # The last unit that was inspected, and how far the session had got.
        self._opened: tuple[object, Engine] | None = None

    def start(self, grid: str | os.PathLike[str] | None, name: str | None, feeder: int, feeders: int) -> None:
        request, stack, run = self._request, self._stack, secrets.token_hex(8)
        workers = min(request.workers or 1, request.units or request.program.size, request.program.size) or 1
        job = request.job(workers, workers) if grid is None else request.standing_job()
        assert job.partition is not None
        self._partition = job.partition
        units = hashlib.sha256(job.partition.unit_of.tobytes()).hexdigest()
        identity = f"{request.program.identity(with_places=False)} {feeders} {units}"
        job = dataclasses.replace(
            job, feeders=feeders, report=msgspec.structs.replace(job.report, identity=identity)
        )
        if grid is None:
            stack.callback((depot := Depot(job.report, None)).close, True)
            embedded = stack.enter_context(connection.Embedded(depot.disks, workers, workers))
            depot.load(job)
            link, name, run = embedded.open(), RUN, RUN
        else:
            link, name = stack.enter_context(connection.standing(grid)), name or job.new_id()
            self.shipped = set(msgspec.msgpack.decode(job.parcel.code))
            if feeder == 0:
                link.do(link.submitter.submit(run, name, job))
            else:
                status = link.do(find(link.submitter, name))
                if msgspec.msgpack.decode(status.report, type=Report).identity != identity:
                    raise GridError(
                        f"the grid's {name} has another model, other settings or another number of feeders"
                    )
                run = status.run
        self._name, self._submitter = name, link.submitter
        self._feeder = Feeder(link.submitter, name, run, feeder, secrets.token_hex(8))
        background = stack.enter_context(contextlib.closing(link.in_background()))
        self._do = background.do
        stack.callback(lambda: self._do(self._feeder.leave()))
        if feeders > 1:
            background.start(self._feeder.beat())
        self.advance((self.now, 0))

    @property
    def events(self) -> int:
        return self._feeder.news.events

    @property
    def stop(self) -> float:
        return self._feeder.news.stop

    def _report_losses(self) -> None:
        if lost := set(self._feeder.news.lost) - self._reported:
            self._reported |= lost
            raise FeederLost(f"the session {self._name}", lost)

    def inject(self, blocks: list[bytes]) -> None:
        self._do(self._feeder.inject(blocks))

    def advance(self, goal: Moment) -> None:
        self.now, raised, self._raised = goal[0], self._raised, None
        if goal != raised:
            self._do(self._feeder.advance(goal))
        self._raised = goal
        self._report_losses()
        self._raised = None

    def inspect(self, lp: int) -> dict[str, Any]:
        unit = int(self._partition.unit_of[lp])
        if self._opened is None or self._opened[0] != (unit, self._feeder.goal):
            self._close_unit()
            (state,), cut = self._do(self._feeder.states([unit])), self._feeder.news.cut
            holders = [int(each != unit) for each in range(self._partition.units)]
            with contextlib.ExitStack() as stack:
                engine = Engine(
                    self._request.program, self._partition, holders, 0, cut.reached if cut else None
                )
                stack.callback(engine.close)
                engine.restore(unit, state)
                stack.pop_all()
            self._opened = (unit, self._feeder.goal), engine
        return self._opened[1].inspect(lp)

    def _close_unit(self) -> None:
        if self._opened:
            self._opened[1].close()
        self._opened = None

    def statistics(self) -> list[parcels.Cells]:
        """A unit at a time, as all of them may not fit here."""
        states = (self._do(self._feeder.states([unit]))[0] for unit in range(self._partition.units))
        return [msgspec.msgpack.decode(state, type=parcels.Unit).cells for state in states]

    def spool_records(self) -> None:
        self._do(self._feeder.records(self._spool))

    def finish(self, until: float, collector: Collecting) -> Result:
        self.is_ending = True
        self._do(self._feeder.finish(until))
        self._report_losses()
        for records in self._spool.read():
            collector.add(*records)
        return self._do(self._submitter.follow(self._name, collector, lambda _: None, len(self._spool)))

    def close(self) -> None:
        self._close_unit()
        self._stack.close()
