"""Native plugins: the table of calls that include/aurora.h declares, and their states."""

import ctypes
import os
from collections.abc import Callable
from typing import Any

import numpy as np

from aurora.kernel import libraries, memory, native, shapes, symbols
from aurora.kernel.bridge import Bridge
from aurora.kernel.faults import BrokenRule, Failed, Fault, take_broken_rule
from aurora.kernel.layout import STATE_OFFSET, Rule
from aurora.kernel.plugins import PluginPopulation
from aurora.kernel.program import Program, Sort
from aurora.kernel.tables import LEVELS, RESERVED_COLUMNS, TRACE, Table
from aurora.model.native import NativePlugin

# In the order of aurora_client.
_CORE_CALLS = (
    *("running_unit", "now", "window_end", "can_run", "end_run", "has_message", "take_message"),
    *("set_sim_time", "set_next_event_time", "inc_event_counter", "send_message", "write_state"),
    *("random", "integers", "uniform", "exponential", "normal", "record", "tally", "level", "stop"),
)
_LookUp = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_char_p)


class _Client(ctypes.Structure):
    _fields_ = (
        ("units", ctypes.c_int64),
        ("begin_time", ctypes.c_double),
        ("end_time", ctypes.c_double),
        ("kernel", ctypes.c_void_p),
        ("calls", ctypes.c_int64 * len(_CORE_CALLS)),
        ("look_up", _LookUp),
    )


def _choose(plugin: NativePlugin) -> libraries.Definition:
    try:
        definition: libraries.Definition = libraries.choose(plugin, libraries.load(plugin))
    except ImportError as error:
        raise Failed(Fault(str(error))) from None
    if not definition.run or bool(definition.pack) != bool(definition.unpack):
        raise Failed(Fault(f"{plugin.name} needs a run hook, and either both of pack and unpack or neither"))
    return definition


def _table(text: str) -> int:
    """The number of a table that is declared as "Name: column, column"."""
    name, _, rest = (part.strip() for part in text.partition(":"))
    columns = [column.strip() for column in rest.split(",")]
    is_taken = name in (TRACE, LEVELS) or len({*columns, *RESERVED_COLUMNS}) < len(columns) + 2
    if is_taken or not all(map(str.isidentifier, [name, *columns])):
        raise BrokenRule(f'a table is "Name: column, ..." with no name repeated or reserved, not "{text}"')
    return symbols.TABLES.number(Table(name, dict.fromkeys(columns, shapes.FLOAT)).text)


def _fail(message: str) -> int:
    raise BrokenRule(message)


class NativePopulation(PluginPopulation):
    def __init__(self, program: Program, sort: Sort, ids: np.ndarray, bridge: Bridge) -> None:
        assert sort.spec.native
        self._definition = _choose(sort.spec.native)
        super().__init__(program, sort, ids, bridge, self._definition.state_size)
        self._agendas["object"] = id(None)
        self._states = self.rows[:, STATE_OFFSET : STATE_OFFSET + self._definition.state_size]
        if self._packs_itself:
            # The rest of the row may hold pointers.
            self.has_objects, self.kept_bytes = True, STATE_OFFSET
        self._live: set[int] = set()
        self._strings: dict[str, Any] = {}
        # In the order of the header's enum.
        self._look_ups: list[Callable[[str], int]] = [
            lambda name: self._string(self._fields(self._running()).get(name)),
            lambda name: self._string(self._files.get(name)),
            _table,
            lambda name: symbols.STATISTICS.number(symbols.TALLY + name),
            lambda name: symbols.STATISTICS.number(symbols.LEVEL + name),
            _fail,
        ]
        settings, calls = program.settings, tuple(self._core.addresses[name] for name in _CORE_CALLS)
        self._client = _Client(
            program.size,
            settings.start,
            settings.until,
            ctypes.addressof(self._kernel),
            calls,
            _LookUp(self._look_up),
        )

    @property
    def _packs_itself(self) -> bool:
        return bool(self._definition.pack)

    def _string(self, value: object) -> int:
        """A C string that lasts as long as the lease."""
        if value is None:
            return 0
        text = str(value)
        return ctypes.addressof(
            self._strings.setdefault(text, ctypes.create_string_buffer(os.fsencode(text)))
        )

    def _look_up(self, what: int, text: bytes | None) -> int:
        try:
            return self._look_ups[what]((text or b"").decode(errors="replace"))
        except BrokenRule as error:
            if not self._kernel.rule:
                self._kernel.rule, self._kernel.culprit = Rule.GAVE_UP, self._string(error)
            return -1

    def _call(self, hook: int | None, index: int, *arguments: int) -> None:
        if hook:
            given = (ctypes.addressof(self._client), self._state_at(index), *arguments)
            native.function(hook, "i" * (1 + len(given)), hold_gil=False)(*given)
        if self._kernel.rule:
            raise take_broken_rule(self._kernel)

    def _state_at(self, index: int) -> int:
        return memory.address(self.rows[index]) + STATE_OFFSET

    def bind_window(self, entry: Any) -> None:
        entry.function, entry.callable = self._core.addresses["run_window"], self._definition.run
        entry.client = ctypes.addressof(self._client)

    def _initialize(self, index: int) -> None:
        self._live.add(index)
        self._call(self._definition.initialize, index)

    def _uninitialize(self, index: int) -> None:
        self._call(self._definition.uninitialize, index)

    def _pack(self, index: int) -> bytes:
        if not self._packs_itself:
            return bytes(self._states[index])
        self._kernel.packed.size = 0
        with self._muted(self._kernel, index, STATE_OFFSET):
            self._call(self._definition.pack, index)
        return memory.contents(self._kernel.packed)

    def _unpack(self, index: int, data: bytes) -> None:
        if self._packs_itself:
            with self._muted(self._kernel, index, STATE_OFFSET):
                self._call(self._definition.unpack, index, memory.address_of_bytes(data), len(data))
        elif len(data) == self._definition.state_size:
            self._states[index] = np.frombuffer(data, np.uint8)
            self._live.add(index)
        else:
            raise BrokenRule("its state has another size on this system; give it pack and unpack hooks")

    def close(self) -> None:
        while self._live and self._definition.release:
            native.function(self._definition.release, "ii")(self._state_at(self._live.pop()))
