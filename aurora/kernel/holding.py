"""The LPs and events of one lease in memory, and how they come and go."""

import ctypes
import math
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np

from aurora.kernel import compiled, layout, memory, native, parcels
from aurora.kernel.bridge import Bridge
from aurora.kernel.foreign import NativePopulation
from aurora.kernel.layout import GENERATION_SHIFT
from aurora.kernel.partition import Partition
from aurora.kernel.plain import PlainPopulation
from aurora.kernel.plugins import PluginPopulation, PythonPopulation
from aurora.kernel.population import Population
from aurora.kernel.program import Program
from aurora.kernel.recording import Recorder
from aurora.kernel.replaying import SimPyPopulation
from aurora.kernel.structs import c_type
from aurora.protocol.runs import Moment

_encode = msgspec.msgpack.Encoder().encode
_decode_events = msgspec.msgpack.Decoder(parcels.Events).decode


class Holding:
    """`holders` gives the lease that holds each unit, and `reached` the time of the cut to restore."""

    def __init__(
        self, program: Program, partition: Partition, holders: list[int], lease: int, reached: float | None
    ) -> None:
        settings = program.settings
        self._program, self._partition, self._core = program, partition, native.core()
        # Plain LPs hold on to this block, so one that outlives its run finds an idle kernel.
        block, kernel = memory.new_kernel()
        self._kernel = kernel
        self._at = ctypes.addressof(kernel)
        self._calendar = ctypes.addressof(kernel.calendar)
        self._core.open_calendar(self._calendar)
        kernel.event.time = kernel.reviewed_time = settings.start if reached is None else reached
        kernel.size, kernel.lookahead, kernel.sorts = program.size, program.lookahead, len(program.sorts)
        kernel.warmup, kernel.sampling = max(settings.warmup, settings.start), bool(settings.sample_every)
        kernel.stop, kernel.traced = math.inf, -1
        if links := program.links:
            for name in ("starts", "neighbors", "sorted", "lookaheads"):
                setattr(kernel.links, name, memory.address(getattr(links, name)))
        self._shared = compiled.describe_shared(program)
        kernel.shared = memory.address(self._shared[0])
        self._outboxes = parcels.new_outboxes(max(holders) + 1)
        kernel.outboxes = ctypes.addressof(self._outboxes)
        self._importer = parcels.Importer(self._at)
        self._recorder = Recorder(kernel)

        self._units = [unit for unit, holder in enumerate(holders) if holder == lease]
        self._routes = np.array([-1 if each == lease else each for each in holders], np.int16)[
            partition.unit_of
        ]
        self._ids = np.flatnonzero(self._routes < 0).astype(np.int32)
        self._where = np.zeros(program.size, np.int64)
        kernel.where, kernel.routes = (
            memory.address(self._where),
            memory.address(self._routes if any(holders) else None),
        )
        is_plain = any(sort.row is None for sort in program.sorts)
        self._bridge = Bridge(program, block, kernel, self._recorder) if is_plain else None
        self._populate(self._bridge)
        self._restored_sends = 0
        self._members: list[dict[int, np.ndarray]] | None = None

    def _populate(self, bridge: Bridge | None) -> None:
        program, sort_of = self._program, self._program.sort_of()[self._ids]
        self._populations: list[Population] = []
        for index, sort in enumerate(program.sorts):
            ids = self._ids[sort_of == index]
            population: Population
            if sort.row is None:
                assert bridge is not None
                plugins = NativePopulation if sort.spec.native else PythonPopulation
                lps = SimPyPopulation if sort.spec.is_simpy else PlainPopulation
                kind = plugins if sort.spec.is_plugin else lps
                population = kind(program, sort, ids, bridge)
            else:
                population = compiled.CompiledPopulation(program, sort, ids, sort.row)
            self._where[ids] = (
                memory.address(population.rows) + np.arange(len(ids)) * population.rows.shape[1]
            )
            memory.headers(population.rows)["sort"] = 2 * index + np.isin(ids, program.settings.trace)
            self._populations.append(population)
            self._kernel.row_reach = max(self._kernel.row_reach, min(population.rows.shape[1], 128) - 1)

    @property
    def events(self) -> int:
        """A plugin counts its own events, and its windows are not among them."""
        return int(self._kernel.handled - self._kernel.windows + self._kernel.counted)

    @property
    def messages(self) -> int:
        """The sends made here, except those that stand for plugins' own events."""
        sends = sum(int(memory.headers(each.rows)["sends"].sum()) for each in self._populations)
        return sends - self._restored_sends - int(self._kernel.own_events)

    @property
    def state_bytes(self) -> int:
        """The size of the final states of the plugins' units that have finished."""
        return sum(each.state_bytes for each in self._populations if isinstance(each, PluginPopulation))

    @property
    def reached(self) -> float:
        return float(self._kernel.event.time)

    @property
    def stop(self) -> float:
        return float(self._kernel.stop)

    @property
    def record_bytes(self) -> int:
        return int(self._kernel.record_bytes)

    @property
    def recorded(self) -> int:
        """The bytes of records that have been taken."""
        return self._recorder.taken_bytes

    @property
    def held_bytes(self) -> int:
        """Of rows and events, without what they point at."""
        rows = sum(each.rows.nbytes for each in self._populations)
        return int(rows + self._kernel.calendar.count * layout.EVENT_SIZE)

    def next_moment(self) -> Moment:
        core, calendar = self._core, self._calendar
        return core.earliest_time(calendar), core.earliest_rank(calendar) >> GENERATION_SHIFT

    def take_outputs(self) -> dict[int, tuple[Moment, bytes]]:
        outputs = {}
        for lease, outbox in enumerate(self._outboxes):
            if outbox.events.size:
                outputs[lease] = (
                    (outbox.time, outbox.rank >> GENERATION_SHIFT),
                    _encode(parcels.view_events(outbox)),
                )
                outbox.events.size, outbox.time, outbox.rank = 0, math.inf, 0
        return outputs

    def receive(self, block: memoryview) -> None:
        self._importer.take(_decode_events(block))

    def take_records(self) -> tuple[float, bytes] | None:
        since, records = self._recorder.since, self._recorder.take()
        return None if records is None else (since, records)

    def repartition(self, partition: Partition) -> None:
        """Cut a model that is held whole into other units, for the next snapshot."""
        self._partition, self._units, self._members = partition, list(range(partition.units)), None

    def _members_of(self, unit: int) -> Iterator[tuple[int, Population, np.ndarray]]:
        """Each population with LPs in the unit, and their indexes."""
        if self._members is None:
            self._members = [self._partition.split(population.ids) for population in self._populations]
        for sort, (population, members) in enumerate(zip(self._populations, self._members, strict=True)):
            if unit in members:
                yield sort, population, members[unit]

    def _cells(self) -> np.ndarray:
        return np.frombuffer(memory.contents(self._kernel.cells), memory.CELL)

    def snapshot(self) -> Iterator[tuple[int, bytes]]:
        outboxes = parcels.new_outboxes(self._partition.units)
        self._core.copy_events(self._at, ctypes.addressof(outboxes), memory.address(self._partition.unit_of))
        cells = self._cells()
        cells_of = self._partition.split(cells["lp"])
        try:
            for unit in self._units:
                states = {sort: each.save(indexes) for sort, each, indexes in self._members_of(unit)}
                own = parcels.Cells.of(cells[cells_of.get(unit, slice(0))])
                state = _encode(parcels.Unit(states, parcels.view_events(outboxes[unit]), own))
                self._core.release(ctypes.addressof(outboxes[unit].events))
                yield unit, state
        finally:
            for outbox in outboxes:
                self._core.release(ctypes.addressof(outbox.events))

    def restore(self, unit: int, state: bytes) -> None:
        saved = msgspec.msgpack.decode(state, type=parcels.Unit)
        for sort, population, indexes in self._members_of(unit):
            population.load(indexes, saved.states[sort])
            headers = memory.headers(population.rows)
            headers["cells"][indexes] = 0
            self._restored_sends += int(headers["sends"][indexes].sum())
        saved.cells.restore(self._at)
        self._importer.take(saved.events)

    def inspect(self, lp: int) -> dict[str, Any]:
        row = int(self._where[lp])
        population: Population = self._populations[c_type(layout.Header).from_address(row).sort >> 1]
        return population.inspect((row - population.address) // population.rows.shape[1])

    def statistics(self) -> parcels.Cells:
        return parcels.Cells.of(self._cells())

    def final(self) -> bytes:
        ids = b"".join(population.ids.tobytes() for population in self._populations)
        digests = b"".join(memory.headers(each.rows)["digest"].tobytes() for each in self._populations)
        return _encode(parcels.Final(ids, digests, self.statistics()))

    def close(self) -> None:
        if not self._calendar:
            return
        kernel, self._calendar = self._kernel, 0
        self._recorder.close()
        self._core.discard_events(self._at)
        buffers = (kernel.cells, kernel.hints, kernel.sums, kernel.tables, kernel.packed)
        for buffer in (*buffers, *(box.events for box in self._outboxes)):
            self._core.release(ctypes.addressof(buffer))
        while self._populations:
            self._populations.pop().close()
