"""What `aurora run` and `simpkg-upload` are given: a package's ini file, or a Python file."""

import importlib.util
import inspect
import math
import sys
import types
import typing
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec

from aurora.host.config import BrokerAddress, ConfigError, Ini, Section
from aurora.kernel.faults import diagnose
from aurora.model import importing
from aurora.model.model import Model

Positive = Annotated[int, msgspec.Meta(ge=1)]


class SimPkg(Section):
    type: str = "PDES"
    id: str | None = msgspec.field(default=None, name="ID")
    work_units: Positive | None = None
    workers: Positive | None = None
    time_management: str = "AUTO"
    begin_time: float = 0.0
    end_time: float = math.inf
    warmup: float | None = None
    sample_every: float | None = None
    seed: int = 0
    input_files: list[Path] = []


class Library(Section):
    any: Path


@dataclass(frozen=True)
class Package:
    name: str
    id: str
    broker: BrokerAddress | None
    # For aurora.run, the model among them.
    arguments: dict[str, Any]


def load(path: Path) -> Package:
    if path.is_dir():
        path /= "model.py"
    if path.suffix.lower() != ".py":
        return _load_ini(path)
    module, arguments = _import(path)
    arguments["model"] = arguments.get("model") or _model(module, Ini(None), [])
    name = path.absolute().parent.name if path.stem == "model" else path.stem
    return Package(name, name, None, arguments)


def _load_ini(path: Path) -> Package:
    ini = Ini(path)
    ini.expect("Broker", "SimPkg", "Library", "Parameters")
    broker, given = ini.section("Broker", BrokerAddress), ini.section("SimPkg", SimPkg)
    if given.type.upper() != "PDES":
        raise ConfigError(f"{path}: [SimPkg] Type must be PDES, not {given.type!r}")
    if given.time_management.upper() not in ("AUTO", "CONSERVATIVE"):
        raise ConfigError(f"{path}: [SimPkg] TimeManagement must be AUTO or CONSERVATIVE")
    module, _ = _import(ini.section("Library", Library).any)
    arguments = {
        "model": _model(module, ini, given.input_files),
        "until": given.end_time,
        "seed": given.seed,
        "workers": given.workers,
        "units": given.work_units,
        "sync": given.time_management.lower(),
        "start": given.begin_time,
        "warmup": given.warmup,
        "sample_every": given.sample_every,
    }
    return Package(path.stem, given.id or path.stem, broker, arguments)


def _as_modeller(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call the modeller's code, and report its exception at the modeller's line."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        raise diagnose(error).error() from error


def _import(path: Path) -> tuple[types.ModuleType, dict[str, Any]]:
    path = path.resolve()
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    # A file called queue.py must not stand in for the standard module.
    name = path.stem.replace(".", "_")
    while name in sys.modules or importlib.util.find_spec(name):
        name += "_"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None:
        raise ConfigError(f"{path} is not a Python file")
    sys.path.append(str(path.parent))
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    return module, _as_modeller(importing.execute, module, source, str(path))


def _model(module: types.ModuleType, ini: Ini, input_files: list[Path]) -> Model:
    """The file's `model`, or else what its `build` makes of the package's parameters and input files."""
    ready = getattr(module, "model", None)
    build = (lambda: ready) if isinstance(ready, Model) else getattr(module, "build", None)
    if not callable(build):
        raise ConfigError(f"{module.__file__} must define `model`, or a function `build` that returns one")
    parameters = dict(inspect.signature(build).parameters)
    files = {"input_files": input_files} if parameters.pop("input_files", None) else {}
    if input_files and not files:
        raise ConfigError(
            f"{ini.path} lists InputFiles, but no build() in {module.__file__} takes input_files"
        )
    for file in input_files:
        if not file.is_file():
            raise ConfigError(f"{ini.path} lists the input file {file}, which does not exist")
    hints = _as_modeller(typing.get_type_hints, build)
    required = {name for name, parameter in parameters.items() if parameter.default is parameter.empty}
    wanted = {n: hints.get(n, float if n in required else type(p.default)) for n, p in parameters.items()}
    model = _as_modeller(build, **files, **ini.values("Parameters", wanted, required))
    if not isinstance(model, Model):
        raise ConfigError(f"build() in {module.__file__} must return an aurora.Model")
    return model
