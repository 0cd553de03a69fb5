"""A package's Python files: importing them, and finding what they define."""

import importlib.util
import inspect
import sys
import types
import typing
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from aurora.host.config import ConfigError, Ini, suggest
from aurora.kernel.faults import diagnose
from aurora.model import importing
from aurora.model.errors import ModelError
from aurora.model.model import Model

T = TypeVar("T")


def as_modeller(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call the modeller's code, and report its exception at the modeller's line."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        fault = diagnose(error)
        raise error if isinstance(error, ModelError) and not fault.file else fault.error() from error


def import_file(path: Path) -> tuple[types.ModuleType, dict[str, Any]]:
    """The module, and the arguments of any call of aurora.run at which it stopped."""
    path = path.resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    # A file called queue.py must not stand in for the standard module.
    name = path.stem.replace(".", "_")
    while name in sys.modules or ((found := importlib.util.find_spec(name)) and found.origin != str(path)):
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise ConfigError(f"{path} is not a Python file")
    sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    return module, as_modeller(importing.execute, module, source, str(path))


def subclasses(module: types.ModuleType, base: type[T]) -> dict[str, type[T]]:
    """By name. Those that it only imports count if it defines none."""
    found = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, base) and value is not base
    }
    return {name: cls for name, cls in found.items() if cls.__module__ == module.__name__} or found


def plugin_class(ini: Ini, module: types.ModuleType, base: type[T], name: str | None) -> type[T] | None:
    found = subclasses(module, base)
    if name is None:
        # A base class that others extend is not a rival to them.
        leaves = {
            cls for cls in found.values() if not any(cls in each.__mro__[1:] for each in found.values())
        }
        if len(leaves) > 1:
            raise ini.error("SimPkg", "LibraryClassName", f"is needed, to pick one of {', '.join(found)}")
        return next(iter(leaves), None)
    chosen = getattr(module, name, None)
    if not (isinstance(chosen, type) and issubclass(chosen, base)):
        what = f"is {name}, but {Path(str(module.__file__)).name} has no {base.__name__} of that name"
        raise ini.error("SimPkg", "LibraryClassName", f"{what}; {suggest(name, found)}")
    return chosen


def ready_model(module: types.ModuleType) -> Callable[..., Any] | None:
    ready, build = getattr(module, "model", None), getattr(module, "build", None)
    return (lambda: ready) if isinstance(ready, Model) else build if callable(build) else None


def build_model(module: types.ModuleType, ini: Ini, input_files: list[Path]) -> Model:
    """The file's `model`, or else what its `build` makes of the package's parameters and input files."""
    if (build := ready_model(module)) is None:
        raise ConfigError(
            f"{module.__file__} must define `model`, or a function `build` that returns one; "
            "a PDESPlugin needs a package's ini file"
        )
    parameters = dict(inspect.signature(build).parameters)
    files = {"input_files": input_files} if parameters.pop("input_files", None) else {}
    if input_files and not files:
        raise ConfigError(
            f"{ini.path} lists InputFiles, but no build() in {module.__file__} takes input_files"
        )
    hints = as_modeller(typing.get_type_hints, build)
    required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
    wanted = {n: hints.get(n, float if n in required else type(p.default)) for n, p in parameters.items()}
    model = as_modeller(build, **files, **ini.values("Parameters", wanted, required))
    if not isinstance(model, Model):
        raise ConfigError(f"build() in {module.__file__} must return an aurora.Model")
    return model
