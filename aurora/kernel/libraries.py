"""Loading the shared libraries of native plugins. The structs here mirror include/aurora.h."""

import ctypes
from typing import Any, TypeVar

from aurora.kernel.faults import Failed, Fault
from aurora.kernel.files import materialise
from aurora.model import platforms
from aurora.model.native import NativePlugin

T = TypeVar("T")

ABI = 1


class Definition(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("state_size", ctypes.c_size_t),
        *(
            (hook, ctypes.c_void_p)
            for hook in ("initialize", "run", "uninitialize", "pack", "unpack", "release")
        ),
    )


class _Manifest(ctypes.Structure):
    _fields_ = (("abi", ctypes.c_int64), ("count", ctypes.c_int64), ("plugins", ctypes.c_void_p))


def load(plugin: NativePlugin, symbol: str = "aurora_manifest", struct: Any = Definition) -> dict[str, Any]:
    """The plugins in this system's library, by name. ImportError if this machine cannot run it."""
    system = platforms.detected()
    file = plugin.library_for(system)
    if file is None:
        listed = ", ".join(plugin.libraries)
        raise ImportError(f"{plugin.name} has no library for this system, {system}; it has {listed}")
    problem = f"{file.name} cannot be loaded on this system, {system}"
    try:
        describe: Any = getattr(ctypes.CDLL(str(materialise(file.name, file.data))), symbol)
    except OSError as error:
        raise ImportError(f"{problem}: {error}") from None
    except AttributeError:
        macro = "AURORA_PLUGINS" if struct is Definition else "AURORA_TASK_PLUGINS"
        raise ImportError(f"{problem}: it lists no plugins with {macro}") from None
    describe.restype = ctypes.POINTER(_Manifest)
    manifest = describe().contents
    if manifest.abi != ABI:
        raise ImportError(f"{problem}: it has ABI {manifest.abi}, not {ABI}; rebuild it with this aurora.h")
    definitions = (struct * manifest.count).from_address(manifest.plugins)
    return {(each.name or b"").decode(errors="replace"): each for each in definitions}


def choose(plugin: NativePlugin, definitions: dict[str, T]) -> T:
    listed = ", ".join(definitions)
    if plugin.class_name is None and len(definitions) != 1:
        raise Failed(Fault(f"{plugin.name} has the plugins {listed}; pick one by its class name"))
    if (definition := definitions.get(plugin.class_name or listed)) is None:
        raise Failed(Fault(f"the library has no plugin named {plugin.class_name}; it has {listed}"))
    return definition
