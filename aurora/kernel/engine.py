"""Runs the LPs of one lease on the compiled core."""

import bdb
import contextlib
import ctypes
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from aurora.kernel import compiled, layout, memory, native, shapes, symbols, work
from aurora.kernel.faults import Failed, Fault, diagnose
from aurora.kernel.holding import Holding
from aurora.kernel.layout import GENERATION_SHIFT, Entry
from aurora.kernel.partition import Partition
from aurora.kernel.plain import handler_for
from aurora.kernel.program import Program
from aurora.kernel.speculation import Speculation
from aurora.kernel.structs import c_type
from aurora.kernel.work import Diverged, Failure
from aurora.protocol.runs import INSTANT_END, Gamble, Moment


class Engine(Holding):
    """The Work of a lease on some units of a model of LPs or plugins."""

    def __init__(
        self,
        program: Program,
        partition: Partition,
        holders: list[int],
        lease: int = 0,
        reached: float | None = None,
    ) -> None:
        super().__init__(program, partition, holders, lease, reached)
        self.failure: Failure | None = None
        # The exception behind the failure, for a debugger.
        self.cause: BaseException | None = None
        self._entries = memory.array_of(Entry, 0)
        self._stage = work.STARTING
        self._speculation: Speculation | None = None
        self._is_full = False

        # Where nothing calls Python, other threads may run meanwhile.
        has_python_events = any(sort.row is None and not sort.spec.native for sort in program.sorts)
        has_objects = any(each.has_objects for each in self._populations)
        needs_gil = {
            "advance": has_python_events,
            "visit": self._bridge is not None,
            "speculate": has_objects,
            "take_back": has_objects,
        }
        self._advance, self._visit, self._speculate, self._take_back = (
            native.function(self._core.addresses[name], self._core.prototypes[name], hold_gil=holds)
            for name, holds in needs_gil.items()
        )
        # NumPy's narrow integers wrap where compiled code does not, which must not pass unseen.
        is_imitating = any(sort.row is None and sort.spec.compiled for sort in program.sorts)
        self._guard: Any = (lambda: np.errstate(over="raise")) if is_imitating else contextlib.nullcontext

    def start(self, budget: int) -> bool:
        if not self._kernel.visited:
            for population in self._populations:
                population.fill()
                population.seed(self._at, population.ids)
        if not self._run_hook(layout.START, budget):
            return False
        self._check_states()
        return True

    def _check_states(self) -> None:
        """State that cannot be checkpointed is refused now, and not at the first cut."""
        plain = [each for each in self._populations if each.sort.row is None and not self.failure]
        if faults := [fault for each in plain if (fault := each.first_unpicklable())]:
            first = min(faults, key=lambda fault: fault.lp or 0)
            # After every error of on_start itself.
            self.failure = Failure(work.STARTING, (self.reached, 1), (first.lp or 0,), first)

    def finish(self, end_time: float, budget: int) -> bool:
        if self._stage != work.FINISHING:
            self._stage, self._kernel.visited, self._kernel.event.time = work.FINISHING, 0, end_time
            if self._kernel.sampling:
                self._attempt(self._sample_until, end_time)
        return self._run_hook(layout.FINISH, budget)

    def _run_hook(self, hook: int, budget: int) -> bool:
        kernel = self._kernel
        if not kernel.visited:
            for index, population in enumerate(self._populations):
                if handler := population.sort.spec.hooks.get(symbols.KINDS.texts[hook]):
                    population.bind(self._entry(hook, index), handler, None)
            self._entry(hook, 0)
        end = min(kernel.visited + budget, len(self._ids))
        self._attempt(self._visit, self._at, memory.address(self._ids), end, hook)
        return self.failure is not None or end == len(self._ids)

    def advance(self, horizon: Moment, budget: int) -> bool:
        kernel, self._stage = self._kernel, work.RUNNING
        last = kernel.handled + budget
        self._land()
        if kernel.log.retracted.count:
            self._core.purge(self._at)
        while self.failure is None:
            whole = limit = self._limit(horizon)
            if kernel.sampling:
                kernel.horizon_time, kernel.horizon_rank = whole[0], whole[1] << GENERATION_SHIFT
                if (time := self._core.next_time(self._at)) == math.inf:
                    break
                limit = min(whole, (self._attempt(self._sample_until, time) or 0.0, INSTANT_END))
            kernel.horizon_time, kernel.horizon_rank = limit[0], limit[1] << GENERATION_SHIFT
            outcome = self._attempt(self._advance, self._at, last - kernel.handled)
            if outcome == layout.SPENT:
                return False
            if outcome == layout.NEEDS_HANDLER:
                self._attempt(self._find_handler)
            elif outcome == layout.NEEDS_TRACE:
                self._attempt(self._trace)
            elif limit == whole:
                break
        return True

    def _limit(self, horizon: Moment) -> Moment:
        return min(horizon, (self._program.settings.until, 0), (self._kernel.stop, INSTANT_END))

    @property
    def gamble(self) -> Gamble:
        log = self._kernel.log
        return Gamble(log.executed, log.undone, log.cascades, log.undecided > 0, self._is_full)

    def _commit(self, gvt: Moment) -> Speculation:
        if self._speculation is None:
            self._speculation = Speculation(self._kernel, self._populations, self._program.constants)
            self._recorder.defer = self._speculation.defer
            if self._bridge:
                self._bridge.review = self._speculation.as_first_sent
        self._attempt(self._speculation.commit, gvt, self._sample_until if self._kernel.sampling else None)
        return self._speculation

    def speculate(self, gvt: Moment, horizon: Moment, budget: int) -> bool:
        kernel, self._stage = self._kernel, work.RUNNING
        last, outcome = kernel.handled + budget, layout.NEEDS_HANDLER
        with (speculation := self._commit(gvt)).logging():
            while outcome in (layout.NEEDS_HANDLER, layout.NEEDS_TRACE):
                limit = self._limit(horizon)
                kernel.horizon_time, kernel.horizon_rank = limit[0], limit[1] << GENERATION_SHIFT
                outcome = self._attempt(self._speculate, self._at, last - kernel.handled)
                prepare = {layout.NEEDS_HANDLER: self._find_handler, layout.NEEDS_TRACE: self._trace}.get(
                    outcome
                )
                if prepare:
                    self._attempt(prepare)
                if self.failure and self.failure.moment > gvt:
                    self._excuse()
                    break
        if self.failure:
            # What was printed on the way to an error may explain it.
            speculation.commit((gvt[0], gvt[1] + 1), None)
        self._is_full = outcome == layout.FULL
        return outcome != layout.SPENT

    def _excuse(self) -> None:
        """The error may belong to a false history. Its event goes back, to wait until GVT reaches it."""
        assert self._speculation is not None
        self.failure = self.cause = None
        self._speculation.drop_trace()
        self._attempt(self._take_back, self._at, False)

    def retreat(self, gvt: Moment) -> None:
        with self._commit(gvt).logging():
            self._attempt(self._take_back, self._at, True)

    def _land(self) -> None:
        """Take the retractions that have come since the last retreat."""
        if self._kernel.log.retractions.size:
            self.retreat((-math.inf, 0))

    def _sample_until(self, time: float) -> float:
        """Direct changes in levels to the sample that `time` falls in, and return its time."""
        sample = self._program.settings.sample_at(time)
        self._recorder.move_to_sample(sample)
        return self._program.settings.sample_time(sample)

    def _attempt(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call something that runs or judges the model's code, and keep its failure if it fails."""
        if self.failure is not None:
            return None
        try:
            with self._guard():
                outcome = function(*arguments)
        except (KeyboardInterrupt, bdb.BdbQuit, Diverged):
            raise
        except BaseException as error:
            self.cause = error.__cause__ if isinstance(error, Failed) else error
            self._fail(diagnose(error))
            return None
        if outcome == layout.FAILED and function in (
            self._advance,
            self._visit,
            self._speculate,
            self._take_back,
        ):
            self._fail(compiled.take_failure(self._kernel))
        return outcome

    def _fail(self, fault: Fault) -> None:
        event = self._kernel.event
        if self._kernel.mode == layout.REPLAYING:
            name = self._program.spec_of(event.target).name
            raise Diverged(f"{name} (LP {event.target}) does not act the same after a rollback")
        if fault.lp is None:
            fault.lp, fault.time = event.target, event.time
            spec = self._program.spec_of(event.target)
            fault.lp_class = spec.name
            if self._stage == work.RUNNING and not fault.file:
                fault.file, fault.line = spec.place_of_app_run()
        if self._stage == work.RUNNING:
            moment = (event.time, event.rank >> GENERATION_SHIFT)
            tiebreak = (event.rank, event.sender, event.serial >> layout.COUNT_SHIFT)
            self.failure = Failure(self._stage, moment, tiebreak, fault)
        else:
            self.failure = Failure(self._stage, (event.time, 0), (fault.lp,), fault)

    def _entry(self, kind: int, sort: int) -> Any:
        kernel = self._kernel
        if kind >= kernel.kinds:
            old, kernel.kinds = self._entries, len(symbols.KINDS.texts)
            self._entries = memory.array_of(Entry, kernel.kinds * max(kernel.sorts, 1))
            kernel.entries = ctypes.memmove(self._entries, old, ctypes.sizeof(old))
        return self._entries[kind * kernel.sorts + sort]

    def _current(self) -> tuple[int, int, shapes.Shape | None]:
        """The sort, kind and shape of the event that the core has stopped at."""
        kind = self._kernel.event.serial & layout.KIND_MASK
        sort = c_type(layout.Header).from_address(self._kernel.lp).sort >> 1
        is_bytes = kind == layout.PICKLED or kind in layout.WINDOWS
        return sort, kind, None if is_bytes else shapes.from_text(symbols.KINDS.texts[kind])

    def _find_handler(self) -> None:
        sort, kind, shape = self._current()
        population, entry = self._populations[sort], self._entry(kind, sort)
        if kind in layout.WINDOWS:
            population.bind_window(entry)
        elif shape is None:
            population.bind_pickled(entry)
        else:
            example = self._program.shapes.unpack(shape)
            handler = handler_for(population.sort.spec, example, self._kernel.event.sender)
            population.bind(entry, handler, shape if handler.takes_payload else None)

    def _trace(self) -> None:
        (sort, kind, shape), event = self._current(), self._kernel.event
        is_spilled = event.serial & layout.SPILLED
        data = (
            ctypes.string_at(event.first, event.second)
            if is_spilled
            else bytes(event)[-layout.INLINE_BYTES :]
        )
        program = self._program
        if kind in layout.WINDOWS:
            message = data if is_spilled else data[: data[-1]]
            self._recorder.trace("app_run", None if kind == layout.OWN_EVENT else message)
        else:
            payload = program.shapes.unpack(shape, data) if shape else self._bridge and self._bridge.payload()
            self._recorder.trace(handler_for(program.sorts[sort].spec, payload, event.sender).name, payload)
        self._kernel.traced = self._kernel.handled

    def snapshot(self) -> Iterator[tuple[int, bytes]]:
        self._land()
        yield from super().snapshot()

    def close(self) -> None:
        speculation, self._speculation = self._speculation, None
        if speculation:
            speculation.close()
        super().close()
