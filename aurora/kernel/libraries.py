"""Loading the shared libraries of native plugins. The structs here mirror include/aurora.h."""

import ctypes
from typing import Any

from aurora.kernel.files import materialise
from aurora.model import platforms
from aurora.model.native import NativePlugin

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
    _fields_ = (("abi", ctypes.c_int64), ("count", ctypes.c_int64), ("plugins", ctypes.POINTER(Definition)))


def load(plugin: NativePlugin) -> dict[str, Definition]:
    """The plugins in this system's library, by name. ImportError if this machine cannot run it."""
    system = platforms.detected()
    file = plugin.library_for(system)
    if file is None:
        listed = ", ".join(plugin.libraries)
        raise ImportError(f"{plugin.name} has no library for this system, {system}; it has {listed}")
    problem = f"{file.name} cannot be loaded on this system, {system}"
    try:
        describe: Any = ctypes.CDLL(str(materialise(file.name, file.data))).aurora_manifest
    except OSError as error:
        raise ImportError(f"{problem}: {error}") from None
    except AttributeError:
        raise ImportError(f"{problem}: it lists no plugins with AURORA_PLUGINS") from None
    describe.restype = ctypes.POINTER(_Manifest)
    manifest = describe().contents
    if manifest.abi != ABI:
        raise ImportError(f"{problem}: it has ABI {manifest.abi}, not {ABI}; rebuild it with this aurora.h")
    return {(each.name or b"").decode(errors="replace"): each for each in manifest.plugins[: manifest.count]}
