"""Everything that a model's code can name: its globals, closures, helpers and classes.

The compiler's cache is keyed by it, and it tells the submitter what must travel with a model.
"""

import functools
import hashlib
import inspect
import os
import site
import sys
import sysconfig
import types
import typing
from collections.abc import Iterable, Iterator
from enum import Enum
from typing import Any

import numpy as np

_INSTALLED = tuple(
    os.path.join(os.path.realpath(folder), "")
    for folder in (
        *(sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")),
        *site.getsitepackages(),
        site.getusersitepackages(),
    )
)
AURORA = os.path.join(os.path.dirname(os.path.dirname(os.path.realpath(__file__))), "")
SAMPLES = os.path.join(AURORA, "samples", "")
_PLATFORM = sys.stdlib_module_names | {"aurora", "numba", "numpy"}
# These define LPs and payloads, as a modeller's files do. So a change to one keeps its runs from resuming.
_MODELS = {"aurora.batch.cluster"}
# Enough to find the functions in a dispatch table, without reading through bulk data.
_ITEMS_SEARCHED = 1000
# From Python 3.14 on, a class's annotations lead to its namespace. That has its line number, and a cache
# that pickle adds. Identities up to release 0.3.0 counted both.
LINE, PICKLES_CACHE = "__firstlineno__", "__slotnames__"


@functools.cache
def is_local_file(path: str) -> bool:
    path = os.path.realpath(path)
    return path.startswith(SAMPLES) or not path.startswith(_INSTALLED)


@functools.cache
def is_ours(path: str) -> bool:
    """Whether a file is part of Aurora, so that its lines mean nothing to a modeller."""
    path = os.path.realpath(path)
    return path.startswith(AURORA) and not path.startswith(SAMPLES) and os.path.exists(path)


def is_local(module: str) -> bool:
    """Whether a module is the modeller's own, as opposed to an installed library."""
    if module.partition(".")[0] == "aurora":
        return False
    if module == "__main__" or module not in sys.modules:
        return True
    found = sys.modules[module]
    path = getattr(found, "__file__", None) or next(iter(getattr(found, "__path__", ())), None)
    return is_local_file(path) if path else module not in sys.stdlib_module_names


def is_platform(module: str | None) -> bool:
    return (module or "").partition(".")[0] in _PLATFORM and not (is_local(module or "") or module in _MODELS)


def codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for value in code.co_consts:
        if isinstance(value, types.CodeType):
            yield from codes(value)


def _is_setting(name: str, value: object) -> bool:
    return not name.startswith("_") and isinstance(
        value, int | float | str | tuple | list | dict | np.ndarray
    )


def _annotations(cls: type) -> dict[str, Any]:
    """From Python 3.14 on, asking fails for Cython's own types, and for names that are not defined."""
    try:
        return inspect.get_annotations(cls)
    except (ValueError, NameError):
        return {}


class Reach:
    """A walk from some roots through the modeller's own code.

    With `libraries`, it also enters other installed code, as the compiler does.
    It passes over the `unseen` keys of dicts.
    """

    def __init__(
        self, roots: Iterable[Any], *, libraries: bool = False, unseen: tuple[str, ...] = ()
    ) -> None:
        self.values: list[Any] = []
        # (module or class, attribute, value) for every global and class attribute that was found.
        self.bindings: list[tuple[Any, str, Any]] = []
        pending = list(roots)[::-1]
        self._libraries, self._unseen = libraries, unseen
        self._packages = {root.__module__.partition(".")[0] for root in pending if isinstance(root, type)}
        seen = set()
        while pending:
            value = pending.pop()
            if id(value) not in seen:
                seen.add(id(value))
                self.values.append(value)
                pending.extend(list(self._inside(value))[::-1])

    def enters(self, module: str) -> bool:
        if is_platform(module):
            return False
        return self._libraries or is_local(module) or module.partition(".")[0] in self._packages

    def _inside(self, value: Any) -> Iterator[Any]:
        if isinstance(value, types.FunctionType):
            if self.enters(value.__module__ or ""):
                yield from self._inside_function(value)
        elif typing.get_origin(value) is not None:
            yield from typing.get_args(value)
        elif isinstance(value, type):
            if self.enters(value.__module__ or ""):
                yield from value.__bases__
                yield from _annotations(value).values()
                for name, member in vars(value).items():
                    if callable(member) or not name.startswith("__"):
                        self.bindings.append((value, name, member))
                        yield member
        elif isinstance(value, property):
            yield from (value.fget, value.fset)
        elif isinstance(value, staticmethod | classmethod | types.MethodType):
            yield from (value.__func__, getattr(value, "__self__", None))
        elif isinstance(value, functools.partial):
            yield from (value.func, value.args, value.keywords)
        elif isinstance(value, dict | list | tuple):
            yield type(value)
            items: Iterable[Any] = value
            if isinstance(value, dict):
                items = (item for key, item in value.items() if not any(key is each for each in self._unseen))
            yield from (item for _, item in zip(range(_ITEMS_SEARCHED), items, strict=False))
        elif not isinstance(value, types.ModuleType):
            yield type(value)
            yield inspect.getattr_static(value, "__wrapped__", None)

    def _inside_function(self, function: types.FunctionType) -> Iterator[Any]:
        names = list(dict.fromkeys(name for code in codes(function.__code__) for name in code.co_names))
        looks_up_names = not {"getattr", "globals", "vars"}.isdisjoint(names)
        found = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for cell in function.__closure__ or ():
            if cell != types.CellType():
                found.append(cell.cell_contents)
        # It may import them itself.
        found += [
            sys.modules[name]
            for name in names
            if name in sys.modules and is_local(name) and name != "__main__"
        ]
        home = sys.modules.get(function.__globals__.get("__name__", ""))
        scopes = [(home, function.__globals__)]
        scopes += [(value, vars(value)) for value in found if isinstance(value, types.ModuleType)]
        # Which name is looked up in which module is not known, so every pairing counts.
        for owner, scope in scopes:
            is_open = looks_up_names and owner is not None and is_local(owner.__name__)
            for name in (
                [*names, *(name for name in scope if _is_setting(name, scope[name]))] if is_open else names
            ):
                if name in scope:
                    value = scope[name]
                    self.bindings.append((owner, name, value))
                    found.append(value)
                    is_new = isinstance(value, types.ModuleType) and all(value is not m for m, _ in scopes)
                    if is_new and not is_platform(value.__name__):
                        scopes.append((value, vars(value)))
        yield from found

    def fingerprint(self, with_places: bool = True) -> str:
        """A hash that changes whenever the code or a value that it can read does."""
        digest, describe = hashlib.sha256(), functools.partial(_describe, with_places=with_places)
        for value in self.values:
            digest.update(describe(value).encode(errors="backslashreplace"))
        for _, name, value in self.bindings:
            digest.update(f"{name}={describe(value)}".encode(errors="backslashreplace"))
        return digest.hexdigest()


def _describe(value: Any, with_places: bool) -> str:
    describe = functools.partial(_describe, with_places=with_places)
    if isinstance(value, types.FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != types.CellType()]
        given = (*cells, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values())
        names = [item.__qualname__ if inspect.isfunction(item) else describe(item) for item in given]
        return f"{describe(value.__code__)}{names}"
    if isinstance(value, types.CodeType):
        return repr(
            (
                (value.co_filename, value.co_qualname, value.co_firstlineno, value.co_linetable)
                * with_places,
                (value.co_code, value.co_names, value.co_varnames, value.co_freevars),
                describe(value.co_consts),
            )
        )
    if isinstance(value, np.ndarray):
        return f"{value.dtype}{value.shape}{hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, tuple):
        return f"{type(value).__name__}({','.join(map(describe, value))})"
    if isinstance(value, frozenset):
        return repr(sorted(map(describe, value)))
    if value is None or isinstance(value, int | float | complex | str | bytes | Enum | np.generic | np.dtype):
        return repr(value)
    if isinstance(value, type):
        declared = (getattr(value, "_fields", ""), getattr(value, "_field_defaults", ""))
        return f"{value.__module__}.{value.__qualname__}{declared}{_annotations(value)}"
    if isinstance(value, types.ModuleType | types.BuiltinFunctionType | np.ufunc):
        return value.__name__
    return type(value).__qualname__
