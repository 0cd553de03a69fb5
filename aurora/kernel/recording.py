"""What a lease has recorded and not yet handed over: rows, the trace and changes in the levels' totals."""

import ctypes
import functools
import hashlib
import struct
import typing
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import msgspec
import numpy as np

from aurora.kernel import memory, native, shapes, symbols
from aurora.kernel.layout import (
    BUFFER_SIZE,
    COUNT_SHIFT,
    GENERATION_SHIFT,
    LIMBS,
    MUTED,
    PRIORITY_BIAS,
    Buffer,
)
from aurora.kernel.structs import c_type
from aurora.kernel.tables import TRACE, Table

TRACE_TABLE = Table(
    TRACE,
    {
        "generation": "int",
        "priority": "int",
        "sender": "int",
        "count": "int",
        "handler": "str",
        "payload": "str",
    },
).text
_HASH = hashlib.blake2b(digest_size=8)
_encode = msgspec.msgpack.Encoder().encode


class Records(msgspec.Struct):
    """Rows by table, in the order recorded. Each starts with its time and its LP."""

    words: dict[str, memoryview]
    rows: dict[str, list[tuple[Any, ...]]]
    # (sample, level, change in hexadecimal units of 2**-1074)
    changes: list[tuple[int, str, str]]


class Recorder:
    def __init__(self, kernel: Any) -> None:
        self._kernel, self._event = kernel, kernel.event
        self._core = native.core()
        self._rows: dict[str, list[msgspec.Raw]] = defaultdict(list)
        self._changes: list[tuple[int, str, str]] = []
        self._sample = 0
        # Of all that `take` has given.
        self.taken_bytes = 0
        # Speculation holds rows back through this.
        self.defer: Callable[[Callable[[], object], int], object] | None = None
        # No row that is waiting is earlier than this.
        self.since: float = kernel.event.time

    def record(self, table: Table, row: tuple[Any, ...]) -> bytes | None:
        """Returns a word for the LP's digest, unless the core has seen to that."""
        values = table.convert(row)
        if self._kernel.phase == MUTED:
            return None
        if not table.is_numeric:
            digest = _HASH.copy()
            digest.update(self._append(table.text, values))
            return digest.digest()
        is_float = np.array([isinstance(value, float) for value in values], np.int64)
        words = struct.pack("".join("d" if flag else "q" for flag in is_float), *values)
        row_at = memory.address_of_bytes(words), memory.address(is_float), len(values)
        self._core.record(ctypes.addressof(self._kernel), symbols.TABLES.number(table.text), *row_at)
        return None

    def trace(self, handler: str, payload: Any) -> None:
        event = self._event
        generation, priority = divmod(event.rank, 1 << GENERATION_SHIFT)
        key = [generation, priority - PRIORITY_BIAS, event.sender, event.serial >> COUNT_SHIFT]
        self._append(TRACE_TABLE, [*key, handler, f"{payload!r:.200}"])

    def _append(self, table: str, values: list[Any]) -> bytes:
        row = _encode([self._event.time, self._event.target, *values])
        if self.defer:
            self.defer(functools.partial(self._keep, table, row), len(row))
        else:
            self._keep(table, row)
        return row

    def _keep(self, table: str, row: bytes) -> None:
        self._rows[table].append(msgspec.Raw(row))
        self._kernel.record_bytes += len(row) + 100

    def move_to_sample(self, sample: int) -> None:
        """Changes in levels count towards this sample from now on."""
        if sample != self._sample:
            self._collect_changes()
            self._sample = sample

    def _collect_changes(self) -> None:
        sums = np.frombuffer(memory.contents(self._kernel.sums), np.int64).reshape(-1, LIMBS)
        for number in np.flatnonzero(sums[:, -1]):
            limbs = sums[number, :-1]
            change = sum(int(limbs[limb]) << 32 * limb for limb in np.flatnonzero(limbs).tolist())
            name = symbols.STATISTICS.texts[number].removeprefix(symbols.LEVEL)
            self._changes.append((self._sample, name, hex(change)))
            self._kernel.record_bytes += 400
        self._kernel.sums.size = 0

    def take(self) -> bytes | None:
        """Everything recorded since the last call, if there is anything."""
        self._collect_changes()
        if not self._kernel.record_bytes:
            return None
        buffers = self._buffers()
        words = {name: memory.view(buffer) for name, buffer in buffers.items() if buffer.size}
        data = _encode(Records(words, typing.cast(Any, self._rows), self._changes))
        for buffer in buffers.values():
            # Fresh pages cost more than the rows in them, so a buffer that is in good use is kept.
            if buffer.size < buffer.capacity // 4:
                self._core.release(ctypes.addressof(buffer))
            buffer.size = 0
        self._rows, self._changes = defaultdict(list), []
        self._kernel.record_bytes, self.since = 0, self._kernel.event.time
        self.taken_bytes += len(data)
        return data

    def _buffers(self) -> dict[str, Any]:
        tables = self._kernel.tables
        places = range(tables.data, tables.data + tables.size, BUFFER_SIZE)
        return {
            name: c_type(Buffer).from_address(at)
            for name, at in zip(symbols.TABLES.texts, places, strict=False)
        }

    def close(self) -> None:
        for buffer in self._buffers().values():
            self._core.release(ctypes.addressof(buffer))

    def plan(self, table: Table, shape: shapes.Shape | None) -> bytes | None:
        """How the record builtin can store every row of this shape by itself, if it can."""
        if not (table.is_numeric and isinstance(shape, shapes.Tuple)):
            return None
        columns = list(table.columns.values())
        if not all(map(shapes.fits, shape.items, columns)):
            return None
        is_float = [column == shapes.FLOAT for column in columns]
        widens = [flag and item != shapes.FLOAT for flag, item in zip(is_float, shape.items, strict=True)]
        return np.array([symbols.TABLES.number(table.text), *is_float, *widens], np.int64).tobytes()
