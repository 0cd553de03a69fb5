"""Machine code: emitting it, caching it on disk and loading it.

Loading needs only llvmlite. With a warm cache no process imports Numba, which would cost each one
a third of a second and 100 MiB.
"""

import contextlib
import ctypes
import functools
import hashlib
import importlib.util
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import msgspec
import numpy as np

from aurora import folders
from aurora.kernel import symbols
from aurora.kernel.layout import Python
from aurora.kernel.structs import c_type

PREFIX = "aurora."
CORE = "core"
C_TYPES: dict[str, Any] = {"i": ctypes.c_int64, "f": ctypes.c_double}

# LLVM's global state is not safe for threads.
LOCK = threading.RLock()
# Variables that machine code refers to by name.
PYTHON = c_type(Python)()
_variables: dict[str, Any] = {}


class Image(msgspec.Struct):
    """An object file, with the prototypes of what it exports and the names of what it needs."""

    code: bytes
    exports: dict[str, str]
    imports: list[str]
    # The core's bitcode for what handlers call most, for them to inline.
    header: bytes = b""


def _target_machine() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    return target.create_target_machine(
        cpu=llvm.get_host_cpu_name(),
        features=llvm.get_host_cpu_features().flatten(),
        opt=3,
        reloc="static" if target.name.startswith("x86") else "default",
        codemodel="jitdefault",
        jit=True,
    )


@functools.cache
def _jit() -> Any:
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target_machine())
    llvm.add_symbol(PREFIX + "python", ctypes.addressof(PYTHON))
    return engine


@functools.cache
def _toolchain(is_core: bool) -> bytes:
    """Everything but a model's own code that machine code depends on."""
    hashed = hashlib.sha256()
    _jit()
    machine = (llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())
    # Its version, without the cost of importing it or of reading its metadata.
    numba = (
        Path(str(getattr(importlib.util.find_spec("numba"), "origin", "")))
        .with_name("_version.py")
        .read_bytes()
    )
    hashed.update(repr((sys.version, llvmlite.__version__, np.__version__, numba, machine)).encode())
    kernel = Path(__file__).parent
    core = [*kernel.glob("core/*.py"), *(kernel / f"{name}.py" for name in ("layout", "native", "structs"))]
    for path in sorted(core if is_core else [*kernel.rglob("*.py"), kernel.parent / "model" / "lp.py"]):
        hashed.update(path.read_bytes())
    return hashed.digest()


def optimise(module: Any, linkages: dict[str, str]) -> None:
    """As a whole program, in which all is internal but the symbols that are named, without their prefix."""
    linkages = {PREFIX + name: linkage for name, linkage in linkages.items()}
    for value in (*module.functions, *module.global_variables):
        if not (value.is_declaration or value.name.startswith("llvm.")):
            value.linkage = linkages.get(value.name, "internal")
            if value.is_function:
                # Some have this, and LLVM would not inline those into any that lack it.
                value.add_function_attribute("null_pointer_is_valid")
    passes = llvm.create_pass_builder(_target_machine(), llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(module, passes)


def emit(module: Any, exports: dict[str, str]) -> Image:
    optimise(module, dict.fromkeys(exports, "external"))
    needed = [value.name for value in (*module.functions, *module.global_variables) if value.is_declaration]
    imports = [name for name in needed if not name.startswith("llvm.")]
    return Image(_target_machine().emit_object(module), exports, imports)


def define(name: str) -> None:
    """Give machine code a word by that name: zero, or the number of the symbol that it names."""
    if name not in _variables:
        _variables[name] = ctypes.c_int64(symbols.resolve(name.removeprefix(PREFIX)))
        llvm.add_symbol(name, ctypes.addressof(_variables[name]))


def load(image: Image) -> dict[str, int]:
    """Link an image into this process, and return the addresses of its exports."""
    engine = _jit()
    for name in image.imports:
        if llvm.address_of_symbol(name):
            continue
        if name.startswith(PREFIX):
            define(name)
        else:
            # Code that makes arrays or strings calls Numba's runtime.
            context = importlib.import_module("numba.core.registry").cpu_target.target_context
            context.refresh()
    engine.add_object_file(llvm.ObjectFileRef.from_data(image.code))
    engine.finalize_object()
    return {name: engine.get_function_address(PREFIX + name) for name in image.exports}


def digest(key: str) -> str:
    return hashlib.sha256(_toolchain(key == CORE) + key.encode()).hexdigest()


def cache_path(key: str) -> Path:
    return folders.cache("native") / digest(key)


def recall(key: str) -> Image | None:
    """The cached image, unless it is missing or damaged."""
    with contextlib.suppress(OSError):
        data = cache_path(key).read_bytes()
        if hashlib.sha256(data[32:]).digest() == data[:32]:
            return msgspec.msgpack.decode(data[32:], type=Image)
    return None


def store(key: str, image: Image) -> Image:
    data = msgspec.msgpack.encode(image)
    # A cache that cannot be written costs only time.
    with contextlib.suppress(OSError):
        folders.write_whole(cache_path(key), hashlib.sha256(data).digest() + data)
    return image


def function(address: int, prototype: str, *, hold_gil: bool = True) -> Callable[..., Any]:
    factory = ctypes.PYFUNCTYPE if hold_gil else ctypes.CFUNCTYPE
    return factory(*(C_TYPES[code] for code in prototype))(address)


def is_core_cached() -> bool:
    return _core.cache_info().currsize > 0 or recall(CORE) is not None


@functools.cache
def _core() -> SimpleNamespace:
    image = recall(CORE) or store(CORE, importlib.import_module("aurora.kernel.core.build").build())
    addresses = load(image)
    for name, address in addresses.items():
        llvm.add_symbol(PREFIX + name, address)
    functions = {name: function(address, image.exports[name]) for name, address in addresses.items()}
    return SimpleNamespace(**functions, addresses=addresses, prototypes=image.exports, header=image.header)


def core() -> SimpleNamespace:
    """The core's exports as callables, with their `addresses`, their `prototypes` and its `header`."""
    with LOCK:
        return _core()
