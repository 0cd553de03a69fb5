"""A program as bytes, and back: the modeller's files as source, and the rest by cloudpickle."""

import ast
import contextlib
import dis
import importlib.abc
import importlib.machinery
import importlib.util
import inspect
import io
import linecache
import pickle
import sys
import threading
import types
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import cloudpickle
import msgspec
import psutil

from aurora.kernel.engine import Engine
from aurora.kernel.faults import Failed, diagnose
from aurora.kernel.partition import Partition
from aurora.kernel.program import Program
from aurora.model.errors import CannotTravel
from aurora.model.importing import execute
from aurora.model.reach import Reach, codes, is_local, is_local_file
from aurora.model.values import PROTOCOL, Constants, by_reference, has_identity

# The globals and class attributes that some code reads, which may have changed since import.
Bindings = list[tuple[Any, str, bytes]]
Homes = dict[int, tuple[Any, str]]

_PARSING = threading.Lock()


class Module(msgspec.Struct):
    # Empty for a package that is only a folder.
    file: str
    source: bytes
    folders: list[str] | None


@dataclass(frozen=True)
class Parcel:
    code: bytes
    model: bytes
    # Pickled bytecode runs only on the minor version of Python that made it.
    has_bytecode: bool


@dataclass(frozen=True)
class Shipment:
    program: Program
    partition: Partition
    bindings: Bindings

    def open(self, holders: list[int], lease: int, reached: float | None) -> Engine:
        return Engine(self.program, self.partition, holders, lease, reached)


@dataclass(frozen=True)
class Bound:
    """Anything else that travels with its globals."""

    value: Any
    constants: Constants
    bindings: Bindings


def _with_file(code: types.CodeType, file: str) -> types.CodeType:
    inner = (_with_file(each, file) if isinstance(each, types.CodeType) else each for each in code.co_consts)
    return code.replace(co_filename=file, co_consts=tuple(inner))


def _imported_by(code: types.CodeType) -> Iterator[str]:
    steps = (step for each in codes(code) for step in dis.get_instructions(each))
    return (step.argval for step in steps if step.opname == "IMPORT_NAME")


def _load_code(data: bytes, file: str) -> types.CodeType:
    return _with_file(pickle.loads(data), file)


class _Packer(cloudpickle.Pickler):  # type: ignore[misc]
    """Notes the modules that a pickle needs, and whether it has code by value."""

    def __init__(self, file: io.BytesIO, homes: Homes) -> None:
        super().__init__(file, PROTOCOL)
        self.modules: set[str] = set()
        self.has_bytecode = False
        self._homes = homes

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            self.has_bytecode = True
            self.modules.update(_imported_by(value))
            # cloudpickle drops the file's name, which errors and the compiler's cache need.
            return _load_code, (cloudpickle.dumps(value), value.co_filename)
        if id(value) in self._homes:
            return getattr, self._homes[id(value)]
        reduced = by_reference(value) or super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, type | types.FunctionType) and reduced is NotImplemented:
            self.modules.add(value.__module__)
        return reduced


def pack(program: Program, partition: Partition) -> Parcel:
    bindings, homes = _bind(reach := Reach(program.constants.values), program.constants)
    return parcel(Shipment(program, partition, bindings), reach, homes)


def pack_with_globals(value: Any, roots: list[Any]) -> Parcel:
    constants = Constants().gather(reach := Reach(roots))
    bindings, homes = _bind(reach, constants)
    return parcel(Bound(value, constants, bindings), reach, homes)


def _bind(reach: Reach, constants: Constants) -> tuple[Bindings, Homes]:
    code = Constants(filter(callable, constants.values))
    bindings, homes = [], {}
    for (owner, name), value in _bindings(reach).items():
        try:
            if constants.number(value) is not None and has_identity(value):
                code.dumps(value)  # tries the object itself, where the next line pickles only its number
            bindings.append((owner, name, constants.dumps(value, collect=True)))
        except Exception:
            # It holds a lock or an open file, so each client keeps the one that its own import made.
            homes[id(value)] = owner, name
    return bindings, homes


def parcel(cargo: object, reach: Reach, homes: Homes | None = None) -> Parcel:
    file = io.BytesIO()
    packer = _Packer(file, homes or {})
    try:
        packer.dump(cargo)
    except Exception as error:
        raise CannotTravel(f"the model cannot be sent to clients: {error}") from error
    modules = _sources(packer.modules)
    _check_current(modules, reach)
    return Parcel(msgspec.msgpack.encode(modules, order="sorted"), file.getvalue(), packer.has_bytecode)


def _bindings(reach: Reach) -> dict[tuple[Any, str], Any]:
    """What a client's own import of the model's files may not reproduce."""
    bindings = {
        (owner, name): value
        for owner, name, value in reach.bindings
        if _may_differ(reach, owner, name, value)
    }
    for function in filter(inspect.isfunction, reach.values):
        if _has_global_default(reach, function):
            for name in ("__defaults__", "__kwdefaults__"):
                bindings[function, name] = getattr(function, name)
    return bindings


def _has_global_default(reach: Reach, function: types.FunctionType) -> bool:
    """Whether a function in a file has a default that must stay the same object as a global."""
    module = function.__module__
    is_in_file = getattr(sys.modules.get(module), "__file__", None) == function.__code__.co_filename
    if module == "__main__" or not is_in_file or not reach.enters(module):
        return False
    defaults = (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    return any(type(value) is object or has_identity(value) for value in defaults)


def _may_differ(reach: Reach, owner: Any, name: str, value: Any) -> bool:
    if inspect.ismodule(owner):
        return owner.__name__ != "__main__" and reach.enters(owner.__name__) and not inspect.ismodule(value)
    if not isinstance(owner, type) or issubclass(owner, tuple | Enum) or name.startswith(("__", "_abc")):
        return False
    function = getattr(value, "fget", None) or getattr(value, "__func__", value)
    if inspect.isfunction(function):
        return (function.__module__, function.__qualname__) != (
            owner.__module__,
            f"{owner.__qualname__}.{name}",
        )
    return not hasattr(value, "__get__")


def _find(name: str) -> importlib.machinery.ModuleSpec | None:
    """Where a module is, without importing anything."""
    if name in sys.modules:
        return sys.modules[name].__spec__ if is_local(name) else None
    package = name.rpartition(".")[0]
    parent = _find(package) if package else None
    if package and not (parent and parent.submodule_search_locations):
        return None
    spec = importlib.machinery.PathFinder.find_spec(
        name, parent.submodule_search_locations if parent else None
    )
    return spec if spec and (spec.origin is None or is_local_file(spec.origin)) else None


def sources_of(reach: Reach) -> dict[str, Module]:
    functions = list(filter(inspect.isfunction, reach.values))
    names = {value.__module__ or "" for value in (*functions, *filter(inspect.isclass, reach.values))}
    names.update(value.__name__ for value in filter(inspect.ismodule, reach.values))
    return _sources(names.union(*(_imported_by(function.__code__) for function in functions)))


def _sources(names: set[str]) -> dict[str, Module]:
    """The local modules among these, and those that they import in turn."""
    modules: dict[str, Module] = {}
    pending, seen = sorted(names), {"", "__main__"}
    while pending:
        name = pending.pop()
        spec = None if name in seen or name.partition(".")[0] == "aurora" else _find(name)
        seen.add(name)
        if spec is None or (spec.origin and not spec.origin.endswith(".py")):
            continue
        source = Path(spec.origin).read_bytes() if spec.origin else b""
        folders = spec.submodule_search_locations
        modules[name] = Module(spec.origin or "", source, None if folders is None else list(folders))
        pending += [name.rpartition(".")[0], *_imports(source, spec.parent or "")]
    return modules


def parse(source: bytes) -> ast.Module:
    # Some releases of Python 3.11 raise SystemError if two threads parse at once.
    with _PARSING:
        return ast.parse(source)


def _imports(source: bytes, package: str) -> Iterator[str]:
    for node in ast.walk(parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (base, *(f"{base}.{alias.name}" for alias in node.names))


def _check_current(modules: dict[str, Module], reach: Reach) -> None:
    """Clients must not run a file's new text while this process has its old code."""
    started_at = psutil.Process().create_time()
    for name, module in modules.items():
        if module.file and Path(module.file).stat().st_mtime > started_at:
            current = set(codes(compile(module.source, module.file, "exec", dont_inherit=True)))
            loaded = {value.__code__ for value in reach.values if inspect.isfunction(value)}
            if any(code.co_filename == module.file for code in loaded - current):
                raise CannotTravel(
                    f"{module.file} has changed since it was imported; reload {name} or restart"
                )


class _Shipped(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    """Imports shipped modules, under the file names that their author knows them by."""

    def __init__(self, modules: dict[str, Module]) -> None:
        self._modules = modules

    def find_spec(
        self, name: str, path: Any = None, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if (module := self._modules.get(name)) is None:
            return None
        spec = importlib.machinery.ModuleSpec(name, self, origin=module.file or None)
        spec.submodule_search_locations, spec.has_location = module.folders, bool(module.file)
        return spec

    def exec_module(self, module: types.ModuleType) -> None:
        shipped = self._modules[module.__name__]
        lines = importlib.util.decode_source(shipped.source).splitlines(keepends=True)
        linecache.cache[shipped.file] = (len(shipped.source), None, lines, shipped.file)
        execute(module, shipped.source, shipped.file)


def install(code: bytes) -> None:
    """Make a parcel's modules the ones that this process imports. A worker does it once."""
    sys.meta_path.insert(0, _Shipped(msgspec.msgpack.decode(code, type=dict[str, Module])))


@contextlib.contextmanager
def importing() -> Iterator[None]:
    try:
        yield
    except (Exception, SystemExit) as error:
        fault = diagnose(error)
        fault.reason = f"a client could not import the model: {fault.reason}"
        fault.is_from_travel = True
        raise Failed(fault) from error


def unpack(model: bytes) -> Any:
    """What was packed. Any globals that came with it are set too."""
    with importing():
        shipment = pickle.loads(model)
        if isinstance(shipment, Shipment):
            shipment.program.load_libraries()
        elif not isinstance(shipment, Bound):
            return shipment
    constants = shipment.constants if isinstance(shipment, Bound) else shipment.program.constants
    for owner, name, data in shipment.bindings:
        try:
            # An equal value stays, since other objects may refer to it.
            is_same = constants.dumps(getattr(owner, name)) == data
        except Exception:
            is_same = False
        if not is_same:
            setattr(owner, name, constants.loads(data))
    return shipment
