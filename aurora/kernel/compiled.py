"""Compiled LPs: rows of words, and the machine code of their handlers."""

import ctypes
import importlib
import itertools
import pickle
from collections.abc import Iterator
from typing import Any

import llvmlite.ir
import numpy as np

from aurora.kernel import memory, native, shapes
from aurora.kernel.faults import BrokenRule, Failed, Fault, diagnose, take_broken_rule
from aurora.kernel.fields import PLAIN_INSTEAD, Array, Field, Fifos, Row, Shared, Value
from aurora.kernel.layout import RING_SIZE, Buffer
from aurora.kernel.population import Population
from aurora.kernel.program import Program, Sort
from aurora.kernel.shapes import Shape
from aurora.kernel.structs import c_type
from aurora.model.lp import Fifo
from aurora.model.reach import Reach
from aurora.model.spec import Handler, annotations_of
from aurora.model.values import Each, is_shared

_NUMBER_TYPES = {shapes.BOOL: np.int64, shapes.INT: np.int64, shapes.FLOAT: np.float64}
_loaded: dict[str, int] = {}


def machine_code(program: Program, sort: Sort, handler: Handler, shape: Shape | None) -> int:
    """The address of a handler, compiled for payloads of one shape, or for none."""
    known = program.shapes
    tuples = [known.classes[name] for name in _tuple_names(shape)]
    reach = Reach([sort.spec.cls, *sort.spec.fields.values(), *tuples], libraries=True)
    names = [
        (known.names.get(cls), annotations_of(cls, known.classes))
        for cls in filter(shapes.is_named_tuple, reach.values)
    ]
    # A function that the modeller has given to Numba may have frozen globals that have since changed.
    may_cache = not any(type(value).__module__ == "numba.core.registry" for value in reach.values)
    key = repr((reach.fingerprint(), names, sort.row, handler.name, shape))
    with native.LOCK:
        if key not in _loaded:
            native.core()
            code = native.recall(key) if may_cache else None
            if code is None:
                compiler = importlib.import_module("aurora.kernel.compiler.entry")
                code = compiler.compile_handler(
                    known, sort, handler, shape, f"handler{native.digest(key)}", may_cache
                )
                if isinstance(code, native.Image):
                    native.store(key, code)
            _loaded[key] = code if isinstance(code, int) else native.load(code).popitem()[1]
        return _loaded[key]


def _tuple_names(shape: Shape | None) -> Iterator[str]:
    if isinstance(shape, shapes.Tuple):
        yield shape.name
        for item in shape.items:
            yield from _tuple_names(item)


def compile_ahead(program: Program) -> None:
    """Compile every handler whose payload is known, so that mistakes show before the run starts."""
    for sort in program.sorts:
        if sort.row is None:
            continue
        for handler in [*sort.spec.hooks.values(), *sort.spec.handlers]:
            if not handler.takes_payload:
                machine_code(program, sort, handler, None)
                continue
            for annotation in handler.accepts:
                if shape := program.shapes.of_annotation(annotation):
                    machine_code(program, sort, handler, shape)
                elif annotation is not tuple and not shapes.is_named_tuple(annotation):
                    code = handler.function.__code__
                    reason = (
                        f"{sort.spec.name}.{handler.name} cannot compile for a payload of {annotation}; "
                        f"use None, numbers, or NamedTuples and tuples of them, {PLAIN_INSTEAD}"
                    )
                    raise Failed(
                        Fault(reason, None, sort.spec.name, None, code.co_filename, code.co_firstlineno)
                    )


def describe_shared(program: Program) -> tuple[np.ndarray, list[np.ndarray]]:
    """The table that compiled code finds shared arrays by, and the arrays that it points at."""
    descriptors = [
        np.array([memory.address(value), *value.shape] if is_shared(value) else [], np.int64)
        for value in program.constants.values
    ]
    return np.array([memory.address(descriptor) for descriptor in descriptors], np.int64), descriptors


class _Raised(ctypes.Structure):
    """Numba's record of an exception: a pickle, and a function that boxes any run-time arguments."""

    _fields_ = (
        ("pickle", ctypes.c_void_p),
        ("size", ctypes.c_int32),
        ("arguments", ctypes.c_void_p),
        ("box", ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p)),
        ("argument_count", ctypes.c_int32),
    )


def take_failure(kernel: Any) -> Fault:
    """What the compiled handler that has just failed raised, and where."""
    native.core().raise_interruption()
    error: BaseException = StopIteration()
    if kernel.rule:
        error = take_broken_rule(kernel)
    elif kernel.raised:
        raised = _Raised.from_address(kernel.raised)
        cls, arguments, _ = pickle.loads(ctypes.string_at(raised.pickle, raised.size))
        if raised.argument_count:
            late = iter(raised.box(raised.arguments))
            arguments = [next(late) if isinstance(each, llvmlite.ir.Value) else each for each in arguments]
        error = (cls or RuntimeError)(*arguments or ())
    fault = diagnose(error)
    if kernel.site:
        file, _, line = ctypes.string_at(kernel.site).decode().rpartition(":")
        fault.file, fault.line = file, int(line)
    return fault


class CompiledPopulation(Population):
    def __init__(self, program: Program, sort: Sort, ids: np.ndarray, row: Row) -> None:
        super().__init__(program, sort, ids, row.size)
        self._row = row
        self._core = native.core()

    def fill(self) -> None:
        thaw = self.program.constants.thaw
        for group, span, positions in self.spans():
            for name, field, offset in self._row.placed():
                value, rows = group.values[name], self.rows[span]
                if not isinstance(value, Each):
                    self._put(rows, offset, field, thaw(value))
                elif isinstance(value.values, list):
                    for index, position in enumerate(positions.tolist()):
                        self._put(rows[index : index + 1], offset, field, thaw(value.values[position]))
                else:
                    dtype = _NUMBER_TYPES[str(field.shape)] if isinstance(field, Value) else None
                    data = np.ascontiguousarray(value.values[positions], dtype).reshape(len(rows), -1)
                    rows[:, offset : offset + data[0].nbytes] = data.view(np.uint8)

    def _put(self, rows: np.ndarray, offset: int, field: Field, value: Any) -> None:
        """Give some rows the same value."""
        match field:
            case Fifos(item, count):
                for index, fifo in enumerate([value] if count is None else value):
                    if fifo:
                        packed = shapes.pack(shapes.INT, len(fifo)) + b"".join(
                            shapes.pack(item, v) for v in fifo
                        )
                        self._unpack_rings(
                            rows, offset + index * RING_SIZE, field.item_size, packed * len(rows)
                        )
                return
            case Value(shape):
                data = shapes.pack(shape, value)
            case Array():
                data = value.tobytes()
            case Shared():
                data = shapes.pack(shapes.INT, self.program.constants.number(value))
        rows[:, offset : offset + len(data)] = np.frombuffer(data, np.uint8)

    def _unpack_rings(self, rows: np.ndarray, offset: int, item_size: int, packed: bytes) -> None:
        first = memory.address(rows) + offset
        self._core.unpack_rings(first, self._row.size, len(rows), item_size, memory.address_of_bytes(packed))

    def rings(self) -> list[tuple[int, int]]:
        return list(self._row.rings())

    def bind(self, entry: Any, handler: Handler, shape: Shape | None) -> None:
        entry.function = machine_code(self.program, self.sort, handler, shape)

    def bind_pickled(self, entry: Any) -> None:
        raise BrokenRule("it is compiled, so it takes only None, numbers, and NamedTuples or tuples of them")

    def save(self, indexes: np.ndarray) -> list[bytes]:
        rows, rings = self.rows[indexes], []
        for offset, item_size in self._row.rings():
            packed = c_type(Buffer)()
            first = memory.address(rows) + offset
            self._core.pack_rings(first, self._row.size, len(rows), item_size, ctypes.addressof(packed))
            rings.append(memory.contents(packed))
            self._core.release(ctypes.addressof(packed))
            rows[:, offset : offset + RING_SIZE] = 0
        return [rows.tobytes(), *rings]

    def load(self, indexes: np.ndarray, saved: list[bytes]) -> None:
        rows = np.frombuffer(saved[0], np.uint8).reshape(len(indexes), self._row.size).copy()
        for (offset, item_size), packed in zip(self._row.rings(), saved[1:], strict=True):
            self._unpack_rings(rows, offset, item_size, packed)
        self.rows[indexes] = rows

    def inspect(self, index: int) -> dict[str, Any]:
        (row, *packed), unpack = self.save(np.array([index])), self.program.shapes.unpack
        rings, fields = iter(packed), dict[str, Any]()
        for name, field, offset in self._row.placed():
            match field:
                case Value(shape):
                    fields[name] = unpack(shape, row[offset:])
                case Array(dtype, shape):
                    fields[name] = np.ndarray(shape, dtype, row, offset).copy()
                case Shared():
                    fields[name] = self.program.constants.values[unpack(shapes.INT, row[offset:])]
                case Fifos(item, count):
                    size = field.item_size
                    fifos = [
                        Fifo(
                            unpack(item, ring[8 + n * size : 8 + (n + 1) * size])
                            for n in range(unpack(shapes.INT, ring))
                        )
                        for ring in itertools.islice(rings, 1 if count is None else count)
                    ]
                    fields[name] = fifos[0] if count is None else fifos
        return fields

    def close(self) -> None:
        for offset, _ in self._row.rings():
            self._core.free_rings(memory.address(self.rows) + offset, self._row.size, len(self.rows))
