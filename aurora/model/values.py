"""First values of fields, and the pickling that copies them."""

import contextlib
import inspect
import io
import pickle
import random
import sys
import types
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum
from typing import Any

import cloudpickle
import numpy as np

from aurora.model.lp import Attached
from aurora.model.reach import Reach, is_platform

# Every supported Python reads it.
PROTOCOL = 5
_OUR_NAME = __name__.encode()

_shared: "weakref.WeakValueDictionary[int, np.ndarray]" = weakref.WeakValueDictionary()


def shared(array: Any) -> np.ndarray:
    """A read-only copy of `array` that LPs share. It is shipped once and never checkpointed."""
    return array if is_shared(array) else _freeze(np.array(array, order="C"))


def is_shared(value: object) -> bool:
    return id(value) in _shared


def is_constant(value: object) -> bool:
    """Whether LPs share the value, where they would copy any other."""
    if isinstance(value, type | types.FunctionType):
        return not is_platform(value.__module__)
    return type(value) is object or is_shared(value)


def has_identity(value: object) -> bool:
    """Whether a global is an object of the modeller's, which an LP may refer to and compare with `is`."""
    return not (is_platform(type(value).__module__) or isinstance(value, type | tuple | Enum | Attached))


def _freeze(array: np.ndarray) -> np.ndarray:
    if array.dtype.hasobject:
        raise TypeError("aurora.shared() needs a rectangular array of numbers or strings")
    array.flags.writeable = False
    _shared[id(array)] = array
    return array


@dataclass(frozen=True)
class Each:
    values: list[Any] | np.ndarray


def each(sequence: Iterable[Any]) -> Each:
    """One first value for each LP that model.add() makes, in order."""
    if isinstance(sequence, range):
        return Each(np.arange(sequence.start, sequence.stop, sequence.step))
    if hasattr(sequence, "__array__") and (array := np.array(sequence)).dtype.kind in "biuf":
        return Each(array)
    return Each(list(sequence))


@dataclass(frozen=True, slots=True)
class Pickled:
    """A mutable first value, kept so that every LP gets a copy of its own."""

    data: bytes


class Constants:
    """The classes, functions, global objects and shared arrays of a model, which pickles refer to by number.

    They travel once, with the model. That keeps payloads and checkpoints small, and lets a class
    from a script or a notebook keep its identity in every process.
    """

    def __init__(self, values: Iterable[Any] = ()) -> None:
        self.values: list[Any] = []
        self._numbers: dict[int, int] = {}
        self._idle: list[Pickler] = []
        for value in values:
            self.add(value)

    def __reduce__(self) -> tuple[Any, ...]:
        return _revive, (self.values,)

    def add(self, value: object) -> int:
        number = self._numbers.setdefault(id(value), len(self.values))
        if number == len(self.values):
            self.values.append(value)
        return number

    def gather(self, reach: Reach) -> "Constants":
        for value in reach.values:
            # A function from a file is found by its name, and listing a generated one would ship bytecode.
            if inspect.isfunction(value) and value.__module__ != "__main__":
                continue
            if is_constant(value) or (has_identity(value) and reach.enters(type(value).__module__)):
                self.add(value)
        return self

    def number(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def dumps(self, value: object, *, collect: bool = False) -> bytes:
        """Pickle `value`. With `collect`, constants that are new to this table are added to it."""
        if type(value) in (str, bytes):
            return pickle.dumps(value, PROTOCOL)
        # Making a pickler costs more than most payloads do. One that fails is not used again.
        pickler = self._idle.pop() if self._idle else Pickler(self)
        pickler.collect = collect
        data = pickler.dumps(value)
        self._idle.append(pickler)
        return data

    def loads(self, data: bytes) -> Any:
        return Unpickler(io.BytesIO(data), self).load() if _OUR_NAME in data else pickle.loads(data)

    def are_alike(self, first: bytes, second: bytes) -> bool:
        """Whether two pickles differ only in which equal parts are one object."""
        pickler = Pickler(self)
        # It then writes a part out wherever it occurs, and refuses cycles.
        pickler.fast = True
        try:
            return pickler.dumps(self.loads(first)) == pickler.dumps(self.loads(second))
        except (ValueError, RecursionError):
            return False

    def copies(self, attributes: dict[str, Any]) -> dict[str, Any]:
        """What cannot be copied, such as a SimPy resource, stands for itself."""
        copies = dict(attributes)
        for name, value in attributes.items():
            with contextlib.suppress(Exception):
                copies[name] = self.loads(self.dumps(value))
        return copies

    def thaw(self, value: Any) -> Any:
        """A first value as an LP gets it."""
        return self.loads(value.data) if isinstance(value, Pickled) else value


def _revive(values: list[Any]) -> Constants:
    return Constants(_freeze(value) if type(value) is np.ndarray else value for value in values)


def constant(number: int) -> Any:
    """Stands in a pickle for a lookup in the table, which Unpickler supplies."""
    raise pickle.UnpicklingError("this pickle needs its model")


def global_generators() -> list[Any]:
    """What the functions of `random` and `numpy.random` draw from. A copy would not follow their seeding."""
    return [function.__self__ for function in (random.random, np.random.rand)]  # type: ignore[attr-defined]


def _global_generator(index: int) -> Any:
    return global_generators()[index]


def by_reference(value: object) -> Any:
    """How to pickle a global generator, and None for anything else."""
    if type(value).__name__ in ("Random", "RandomState") and value in global_generators():
        return _global_generator, (global_generators().index(value),)
    return None


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, constants: Constants) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, PROTOCOL)
        self.constants = constants
        self.collect = False

    def dumps(self, value: object) -> bytes:
        pickle.Pickler.dump(self, value)
        data = self._file.getvalue()
        self._file.seek(0)
        self._file.truncate()
        self.clear_memo()
        return data

    def reducer_override(self, value: object) -> Any:
        if value is constant:
            return NotImplemented
        if self.collect and is_constant(value):
            self.constants.add(value)
        if (number := self.constants.number(value)) is not None:
            return constant, (number,)
        return super().reducer_override(value) if callable(value) else by_reference(value) or NotImplemented


def state_of(owner: Any) -> Any:
    cls: Any = type(owner)
    return vars(owner) if cls.__getstate__ is object.__getstate__ else owner.__getstate__()


def set_state(owner: Any, state: Any) -> None:
    if hasattr(type(owner), "__setstate__"):
        owner.__setstate__(state)
    else:
        for name, value in (state or {}).items():
            # Names from a pickle are not interned, which would slow every later access.
            object.__setattr__(owner, sys.intern(name), value)


def _is_view(array: np.ndarray) -> bool:
    """Whether it must go on sharing another array's memory, which NumPy's own pickling would end."""
    base = array.base
    return type(base) is np.ndarray and base.flags.forc and array.size > 0 and not array.dtype.hasobject


class StatePickler(Pickler):
    def reducer_override(self, value: object) -> Any:
        if type(value) is np.ndarray and _is_view(value):
            base: Any = value.base
            distance = value.ctypes.data - base.ctypes.data
            return np.ndarray, (value.shape, value.dtype, base, distance, value.strides)
        return super().reducer_override(value)


class Unpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, constants: Constants) -> None:
        super().__init__(file)
        self.constants = constants

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, constant.__name__):
            return self.constants.values.__getitem__
        return super().find_class(module, name)
