"""A model: which LPs exist, how they start and how they are linked."""

import difflib
import inspect
import os
import sys
import typing
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from aurora.model.errors import ModelError
from aurora.model.lp import LP, Fifo
from aurora.model.native import File, NativePlugin
from aurora.model.plugin import PDESPlugin
from aurora.model.spec import Spec, check_names, inspect_class
from aurora.model.values import Constants, Each, Pickled, is_shared

MOST_LPS = 2**31 - 1
_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes, range})


@dataclass(frozen=True)
class Group:
    """The LPs of one call of Model.add."""

    spec: Spec
    ids: range
    values: dict[str, Any]


@dataclass(frozen=True)
class Connection:
    """The links of one call of Model.connect."""

    sources: np.ndarray
    targets: np.ndarray
    lookahead: np.ndarray


class Model:
    """A set of LPs. `lookahead` is the least delay of a send from one LP to another."""

    def __init__(self, lookahead: float) -> None:
        self.lookahead = float(_lookaheads(lookahead))
        self.size = 0
        self.groups: list[Group] = []
        self.connections: list[Connection] = []
        self.constants = Constants()
        self.files: dict[str, bytes] = {}
        self._specs: dict[object, Spec] = {}

    def __repr__(self) -> str:
        links = sum(len(connection.sources) for connection in self.connections)
        return f"<aurora.Model of {self.size:,} LPs and {links:,} links, lookahead {self.lookahead:g}>"

    def add(self, cls: type[LP | PDESPlugin] | NativePlugin, count: int = 1, /, **fields: Any) -> range:
        """Add `count` LPs or plugin units, with first values for their fields, and return their ids."""
        if not isinstance(count, int | np.integer):
            raise TypeError(f"the count of LPs must be a whole number, not {count!r:.60}")
        count = int(count)
        if not 0 <= count <= MOST_LPS - self.size:
            raise ValueError(f"cannot add {count:,} LPs: a model holds from 0 to {MOST_LPS:,}")
        spec = self._specs.get(cls) or inspect_class(cls, sys._getframe(1).f_locals)
        if spec.native:
            values = {name: _as_text(value, count, spec, name) for name, value in fields.items()}
        else:
            values = self._first_values(spec, count, fields)
        ids = range(self.size, self.size + count)
        self._specs[cls] = spec
        self.size += count
        if ids:
            self.groups.append(Group(spec, ids, values))
        return ids

    def attach(self, *paths: str | os.PathLike[str]) -> None:
        """Read input files, which travel with the model. Plugins find them in client.input_files."""
        for file in map(File.read, paths):
            if file.name in self.files:
                raise ModelError(f"two input files are named {file.name}; plugins find them by base name")
            self.files[file.name] = file.data

    def _first_values(self, spec: Spec, count: int, fields: dict[str, Any]) -> dict[str, Any]:
        for name in fields.keys() - spec.fields.keys():
            if not spec.is_plugin:
                check_names(spec.cls, [name])
            close = difflib.get_close_matches(name, spec.fields, 1)
            hint = f"did you mean {close[0]}?" if close else f"declare it in the class, as in `{name}: float`"
            raise ModelError(f"{spec.name} has no field {name}; {hint}")

        values = {}
        for name, annotation in spec.fields.items():
            value = fields[name] if name in fields else _default(spec.cls, name, annotation)
            if value is not inspect.Parameter.empty:
                values[name] = self._keep_all(value, count, spec, name)
        return values

    def connect(self, a: ArrayLike, b: ArrayLike, lookahead: ArrayLike | None = None) -> None:
        """Add one-way links from `a` to `b`. The arguments broadcast together, as in NumPy."""
        least = _lookaheads(self.lookahead if lookahead is None else lookahead)
        sources, targets = self._ids(a), self._ids(b)
        try:
            sources, targets, every = np.broadcast_arrays(sources, targets, least)
        except ValueError:
            shapes = f"{sources.shape}, {targets.shape} and {least.shape}"
            raise ValueError(f"connect() cannot pair a, b and lookahead of shapes {shapes}") from None
        if sources.size:
            least = every.ravel() if least.ndim else least
            self.connections.append(Connection(sources.ravel(), targets.ravel(), least))

    def _ids(self, ids: ArrayLike) -> np.ndarray:
        array = np.arange(ids.start, ids.stop, ids.step) if isinstance(ids, range) else np.asarray(ids)
        if array.size and array.dtype.kind not in "iu":
            raise TypeError(f"connect() needs whole numbers for LP ids, not {array.dtype}")
        if (unknown := array[(array < 0) | (array >= self.size)]).size:
            raise ModelError(f"cannot connect LP {unknown[0]}: the model has {self.size:,} LPs so far")
        return array.astype(np.int32)

    def _keep_all(self, value: Any, count: int, spec: Spec, name: str) -> Any:
        if not isinstance(value, Each):
            return self._keep(value, spec, name)
        _check_count(value, count, spec, name)
        if isinstance(value.values, np.ndarray):
            widen = spec.fields[name] is float and value.values.ndim == 1
            return Each(value.values.astype(float)) if widen else value
        kept = [self._keep(one, spec, name) for one in value.values]
        classes = set(map(type, kept))
        is_array = classes in ({float}, {bool}) or (
            classes == {int} and -(2**63) <= min(kept) <= max(kept) < 2**63
        )
        return Each(np.array(kept) if is_array else kept)

    def _keep(self, value: Any, spec: Spec, name: str) -> Any:
        """The value as it is now, in the form that both compiled and plain LPs start from."""
        annotation = spec.fields[name]
        if isinstance(value, np.generic) and value.dtype.kind in "biuf":
            value = value.item()
        if annotation is float and type(value) in (int, bool):
            return float(value)
        if type(value) in _IMMUTABLE:
            return value
        if annotation is np.ndarray and isinstance(value, list | tuple):
            value = np.array(value)
        if typing.get_origin(annotation) is Fifo and isinstance(value, list | tuple):
            value = Fifo(value)
        if is_shared(value):
            self.constants.add(value)
            return value
        try:
            return Pickled(self.constants.dumps(value, collect=True))
        except Exception as error:
            raise ModelError(f"{spec.name}.{name} cannot be copied to each LP: {error}") from error


def _check_count(value: Each, count: int, spec: Spec, name: str) -> None:
    if len(value.values) != count:
        raise ModelError(f"{spec.name}.{name} has {len(value.values):,} values for {count:,} LPs")


def _as_text(value: Any, count: int, spec: Spec, name: str) -> str | Each:
    if not isinstance(value, Each):
        return str(value)
    _check_count(value, count, spec, name)
    return Each([str(one) for one in value.values])


def _default(cls: type, name: str, annotation: Any) -> Any:
    is_fifo = (typing.get_origin(annotation) or annotation) is Fifo
    return inspect.getattr_static(cls, name, Fifo() if is_fifo else inspect.Parameter.empty)


def _lookaheads(lookahead: ArrayLike) -> np.ndarray:
    array = np.array(lookahead, dtype=float)
    if (bad := array[~(array >= 0)]).size:
        raise ValueError(f"a lookahead must be 0 or more, not {bad[0]}")
    return array
