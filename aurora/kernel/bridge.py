"""The Python half of the builtins: it handles what they meet for the first time, or cannot flatten."""

import array
import ctypes
import functools
import operator
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from aurora.kernel import builtins, memory, native, shapes, symbols
from aurora.kernel.casting import cast_of
from aurora.kernel.faults import BrokenRule, take_broken_rule
from aurora.kernel.layout import BUILTINS, MOST_WORDS, PICKLED, SPILLED
from aurora.kernel.program import Program
from aurora.kernel.recording import Recorder
from aurora.kernel.tables import Table, table_of
from aurora.model.lp import LP, OUTSIDE_A_RUN, Rng

_SEND, _RECORD = BUILTINS.index("send"), BUILTINS.index("record")
_MAYBE_FLAT = (tuple, int, float, np.generic, type(None))
_COUNTS = (int, np.integer)


def _choice(self: Any, a: Any, p: Any = None) -> Any:
    is_count = isinstance(a, _COUNTS)
    count = operator.index(a) if is_count else len(a)
    if p is None:
        index = self.integers(count)
    else:
        kernel, weighted = self._weighing
        if not kernel.phase:
            raise RuntimeError(OUTSIDE_A_RUN)
        weights = array.array("d", p.tolist() if isinstance(p, np.ndarray) else p)
        index = weighted(ctypes.addressof(kernel), count, *weights.buffer_info())
        if kernel.rule:
            raise take_broken_rule(kernel)
    return index if is_count else a[index]


@functools.cache
def _kind_of(shape: shapes.Shape) -> int:
    return symbols.kind(shapes.to_text(shape))


def encode(program: Program, payload: Any) -> tuple[int, bytes]:
    """The kind and the bytes with which an event carries a payload."""
    shape = program.shapes.of_value(payload) if isinstance(payload, _MAYBE_FLAT) else None
    if shape is not None:
        return _kind_of(shape), shapes.pack(shape, payload)
    try:
        return PICKLED | SPILLED, program.constants.dumps(payload)
    except Exception as error:
        raise BrokenRule(f"a payload of type {type(payload).__name__} cannot be sent: {error}") from error


class Bridge:
    def __init__(self, program: Program, block: bytearray, kernel: Any, recorder: Recorder) -> None:
        with native.LOCK:
            builtins.install(_choice)
        self.kernel = kernel
        self._program = program
        self.block = block
        self._recorder = recorder
        # Speculation sees pickled payloads through this.
        self.review: Callable[[bytes], bytes] = bytes
        self._tables: dict[type, Table] = {}
        self._known: dict[int, int | bytes] = {}
        self._statistics: dict[str, tuple[int, int]] = {}
        self._kept = (self._learn, self._complain, program.constants.loads, *cast_of(program.constants))
        self._space = np.zeros(12 + MOST_WORDS, np.int64)
        kernel.known, kernel.statistics = id(self._known), id(self._statistics)
        kernel.learn, kernel.complain, kernel.loads, kernel.cast, kernel.roles = map(id, self._kept)
        kernel.bound, kernel.arguments, kernel.place, kernel.words = (
            memory.address(self._space[at:]) for at in (0, 4, 8, 12)
        )
        # One generator serves all LPs, because it draws from the stream of whichever is running.
        rng: Any = Rng()
        rng._kernel, rng._links, rng._weighing = block, program.links, (kernel, native.core().weighted)
        self.rng: Rng = rng

    def make(self, cls: type[LP], ids: list[int]) -> list[LP]:
        objects: list[Any] = [object.__new__(cls) for _ in ids]
        for lp, number in zip(objects, ids, strict=True):
            lp._kernel, lp._id, lp._rng = self.block, number, self.rng
        return objects

    def payload(self) -> Any:
        """A copy of the running event's, if it has no shape."""
        load = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)(native.core().addresses["load_payload"])
        return load(ctypes.addressof(self.kernel))

    def _learn(self, which: int, value: Any) -> Any:
        if which == _SEND:
            return self._encode(value)
        if which == _RECORD:
            return self._record(value, self.kernel.signature)
        if not isinstance(value, str):
            raise BrokenRule(f"the name of a statistic must be a string, not {value!r:.60}")
        tally, level = (
            symbols.STATISTICS.number(family + value) for family in (symbols.TALLY, symbols.LEVEL)
        )
        return self._statistics.setdefault(value, (tally, level))

    def _encode(self, payload: Any) -> tuple[int, bytes]:
        kind, data = encode(self._program, payload)
        if kind == PICKLED | SPILLED:
            return kind, self.review(data)
        if signature := self.kernel.signature:
            self._known[signature] = kind
        return kind, data

    def _record(self, row: Any, signature: int) -> bytes | None:
        known = self._program.shapes
        if (table := self._tables.get(type(row))) is None:
            table = self._tables[type(row)] = table_of(type(row), known.classes)
        if signature and (plan := self._recorder.plan(table, known.of_value(row))):
            self._known[signature] = plan
        return self._recorder.record(table, row)

    def _complain(self) -> NoReturn:
        raise take_broken_rule(self.kernel)
