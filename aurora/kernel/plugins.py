"""The work units of PDES plugins. Each is one LP of the kernel."""

import ctypes
import math
import types
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from aurora.kernel import native
from aurora.kernel.bridge import Bridge
from aurora.kernel.faults import BrokenRule, Failed, diagnose
from aurora.kernel.files import materialise
from aurora.kernel.layout import HEADER_SIZE, IDLE, STATE_OFFSET, Agenda
from aurora.kernel.population import Population
from aurora.kernel.program import Program, Sort
from aurora.kernel.shapes import Shape
from aurora.kernel.structs import c_type, size_of
from aurora.model.packing import size_of_attributes
from aurora.model.plugin import Client, packs_itself
from aurora.model.spec import Handler
from aurora.model.values import Each


class PluginPopulation(Population):
    """What Python and native plugins share. Only windows are hot, so the other hooks go through here."""

    def __init__(
        self, program: Program, sort: Sort, ids: np.ndarray, bridge: Bridge, state_size: int
    ) -> None:
        super().__init__(program, sort, ids, STATE_OFFSET + -(-state_size // 16) * 16)
        self.state_bytes = 0
        # The core points into it.
        self._bridge = bridge
        self._kernel, self._core = bridge.kernel, native.core()
        self._agendas = self.rows[:, HEADER_SIZE : HEADER_SIZE + size_of(Agenda)].view(c_type(Agenda))[:, 0]
        self._index_of = {unit: index for index, unit in enumerate(ids.tolist())}
        self._origins = [(group, at) for group, _, positions in self.spans() for at in positions.tolist()]
        self._files = {name: materialise(name, data) for name, data in program.files.items()}
        self._hooks = {"app_initialize": self._begin, "app_uninitialize": self._end}

    @property
    @abstractmethod
    def _packs_itself(self) -> bool: ...

    @abstractmethod
    def _initialize(self, index: int) -> None: ...

    @abstractmethod
    def _uninitialize(self, index: int) -> None: ...

    @abstractmethod
    def _pack(self, index: int) -> bytes: ...

    @abstractmethod
    def _unpack(self, index: int, data: bytes) -> None: ...

    def _size(self, index: int) -> int:
        return len(self._pack(index))

    def _fields(self, index: int) -> dict[str, Any]:
        group, position = self._origins[index]
        fields = {}
        for name, value in group.values.items():
            one = value.values[position] if isinstance(value, Each) else value
            if isinstance(value, Each) and isinstance(value.values, np.ndarray):
                one = one.copy() if one.ndim else one.item()
            fields[name] = self.program.constants.thaw(one)
        return fields

    def _running(self) -> int:
        return self._index_of[self._kernel.event.target]

    def _begin(self, _: object) -> None:
        self._initialize(self._running())

    def _end(self, _: object) -> None:
        self.state_bytes += self._size(self._running())
        self._uninitialize(self._running())

    def fill(self) -> None:
        self._agendas["reported"], self._agendas["scheduled"] = self.program.settings.start, math.inf

    def bind(self, entry: Any, handler: Handler, shape: Shape | None) -> None:
        door = "start_plugin" if handler.name == "app_initialize" else "plain_handler"
        entry.function, entry.callable = self._core.addresses[door], id(self._hooks[handler.name])

    def bind_pickled(self, entry: Any) -> None:
        raise BrokenRule("it is a plugin, so it takes messages only from other plugins")

    def _blaming(self, hook: Callable[..., Any], index: int, *arguments: Any) -> Any:
        """Call a hook that runs between events, when the kernel does not know whose it is."""
        try:
            return hook(index, *arguments)
        except (Exception, SystemExit) as error:
            fault = diagnose(error)
            fault.lp, fault.lp_class = int(self.ids[index]), self.sort.spec.name
            fault.time, fault.is_from_travel = self._kernel.event.time, True
            raise Failed(fault) from error

    def save(self, indexes: np.ndarray) -> list[bytes]:
        rows = self.rows[indexes, :STATE_OFFSET]
        # No address may leave the process.
        rows[:, HEADER_SIZE : HEADER_SIZE + 8] = 0
        return [rows.tobytes(), *(self._blaming(self._pack, index) for index in indexes.tolist())]

    def load(self, indexes: np.ndarray, saved: list[bytes]) -> None:
        for index, data in zip(indexes.tolist(), saved[1:], strict=True):
            self._blaming(self._restore, index, data)
        objects = self._agendas["object"][indexes]
        self.rows[indexes, :STATE_OFFSET] = np.frombuffer(saved[0], np.uint8).reshape(-1, STATE_OFFSET)
        self._agendas["object"][indexes] = objects

    def keep(self, index: int) -> tuple[Any, int]:
        data = self._blaming(self._pack, index)
        return data, 100 + len(data)

    def revert(self, index: int, kept: Any) -> None:
        self._unpack(index, kept)

    def _restore(self, index: int, data: bytes) -> None:
        if self._packs_itself:
            self.seed(ctypes.addressof(self._kernel), self.ids[index : index + 1])
            with self._muted(self._kernel, index, STATE_OFFSET):
                self._initialize(index)
        self._unpack(index, data)


class PythonPopulation(PluginPopulation):
    has_objects = True

    def __init__(self, program: Program, sort: Sort, ids: np.ndarray, bridge: Bridge) -> None:
        super().__init__(program, sort, ids, bridge, 0)
        self._cls: Any = sort.spec.cls
        self._run = self._cls.app_run
        self._plugins = [object.__new__(self._cls) for _ in ids]
        self._agendas["object"] = [id(plugin) for plugin in self._plugins]
        files = types.MappingProxyType(self._files)
        for plugin, unit in zip(self._plugins, self._index_of, strict=True):
            client: Any = Client()
            client._kernel, client._constants, client.rng = bridge.block, program.constants, bridge.rng
            client.unit, client.units, client.input_files = unit, program.size, files
            client.begin_time, client.end_time = program.settings.start, program.settings.until
            object.__setattr__(plugin, "client", client)

    @property
    def _packs_itself(self) -> bool:
        return packs_itself(self._cls)

    def bind_window(self, entry: Any) -> None:
        entry.function, entry.callable = self._core.addresses["run_window"], id(self._run)

    def _initialize(self, index: int) -> None:
        plugin, fields = self._plugins[index], self._fields(index)
        # __init__ may read the fields, but what it assigns must not displace them.
        for step in (plugin.__init__, plugin.app_initialize):
            for name, value in fields.items():
                setattr(plugin, name, value)
            step()

    def _uninitialize(self, index: int) -> None:
        self._plugins[index].app_uninitialize()

    def _pack(self, index: int) -> bytes:
        phase, self._kernel.phase = self._kernel.phase, IDLE
        try:
            data = self._plugins[index].app_pack_state()
        finally:
            self._kernel.phase = phase
        if not isinstance(data, bytes | bytearray | memoryview):
            raise BrokenRule(f"app_pack_state must return bytes, not {type(data).__name__}")
        return bytes(data)

    def _size(self, index: int) -> int:
        return super()._size(index) if self._packs_itself else size_of_attributes(self._plugins[index])

    def revert(self, index: int, kept: Any) -> None:
        if not self._packs_itself:
            vars(self._plugins[index]).clear()
        super().revert(index, kept)

    def inspect(self, index: int) -> dict[str, Any]:
        return self.program.constants.copies(vars(self._plugins[index]))

    def _unpack(self, index: int, data: bytes) -> None:
        self._plugins[index].app_unpack_state(data)

    def close(self) -> None:
        self._plugins = []
