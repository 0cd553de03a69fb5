"""A plugin in machine code, as a model holds it. Nothing is loaded until a unit of it runs."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from aurora.model.errors import ModelError


@dataclass(frozen=True)
class File:
    name: str
    data: bytes = field(repr=False)

    @staticmethod
    def read(path: str | os.PathLike[str]) -> "File":
        try:
            return File(Path(path).name, Path(path).read_bytes())
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None


@dataclass(frozen=True, eq=False)
class NativePlugin:
    libraries: dict[str, File]
    class_name: str | None

    @property
    def name(self) -> str:
        return self.class_name or next(iter(self.libraries.values())).name

    def library_for(self, system: str) -> File | None:
        return next((file for key, file in self.libraries.items() if key.lower() == system.lower()), None)


def native_plugin(
    libraries: Mapping[str, str | os.PathLike[str]], class_name: str | None = None
) -> NativePlugin:
    """A plugin for model.add, from a shared library for each system, such as "Linux-x86_64".

    The files are read now. `class_name` picks one of the plugins in a library that has several.
    """
    if not (isinstance(libraries, Mapping) and libraries):
        raise TypeError('native_plugin() needs a dict of libraries, such as {"Linux-x86_64": "libring.so"}')
    return NativePlugin({system: File.read(path) for system, path in libraries.items()}, class_name)
