"""What `aurora run` and `simpkg-upload` are given: a package's file of settings, or a Python file."""

import math
import types
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from aurora.cli import sources
from aurora.cli.sources import as_modeller
from aurora.grid.request import MOST_WORKERS
from aurora.grid.tasks import TaskRequest
from aurora.host import environments
from aurora.host.addresses import BrokerAddress
from aurora.host.config import Amount, ConfigError, Ini, Section, Words, fold
from aurora.model import platforms, simpkg
from aurora.model.errors import ModelError
from aurora.model.model import Model
from aurora.model.native import File, NativePlugin, native_plugin
from aurora.model.plugin import PDESPlugin
from aurora.model.spec import annotations_of
from aurora.model.tasks import TaskParallelPlugin, Tasks, stays_inside
from aurora.model.values import Each
from aurora.protocol.runs import MIB, MOST_UNITS, Name, Needs, Units

ANY = "Any"
# Plugins' units are checkpointed in at most this many blocks, unless Memory makes each count.
MOST_BLOCKS = 256


class Settings(Section):
    type: Literal["PDES", "TASK-PARALLEL"] = "PDES"
    id: Name | None = msgspec.field(default=None, name="ID")
    work_units: Units | None = None
    workers: Annotated[int, msgspec.Meta(ge=1, le=MOST_WORKERS)] | None = None
    memory: Annotated[float, msgspec.Meta(ge=0, le=4_000_000)] = 0
    deadline: Amount = 0
    whetstone: Amount = 0
    dhrystone: Amount = 0
    library_class_name: str | None = None
    package_file: Path | None = None
    input_files: list[Path] = []
    requirements: Words = []

    time_management: Literal["AUTO", "CONSERVATIVE", "OPTIMISTIC"] = "AUTO"
    begin_time: float = 0.0
    end_time: float = math.inf
    lookahead: Amount = 0
    warmup: float | None = None
    sample_every: float | None = None
    seed: int = 0

    capability: Name | None = None
    required_version: Name | None = None
    arguments: Words = []
    output_files: list[str] = []

    def needs(self) -> Needs:
        limits = int(self.memory * MIB), self.deadline, self.whetstone, self.dhrystone
        return Needs(None, *limits, self.capability, self.required_version, self.requirements)


_PDES_KEYS = ("TimeManagement", "BeginTime", "EndTime", "Lookahead", "Warmup", "SampleEvery", "Seed")
_TASK_KEYS = ("Capability", "RequiredVersion", "Arguments", "OutputFiles")


@dataclass(frozen=True)
class Package:
    name: str
    id: str
    broker: BrokerAddress | None
    needs: Needs
    # For aurora.run, the model among them; or else the tasks.
    arguments: dict[str, Any]
    tasks: TaskRequest | None = None


def load(path: Path) -> Package:
    if path.is_dir():
        path /= "model.py"
    if path.suffix.lower() != ".py":
        return _Loader(path).package()
    module, arguments = sources.import_file(path)
    arguments["model"] = arguments.get("model") or sources.build_model(module, Ini(None), [])
    name = path.absolute().parent.name if path.stem == "model" else path.stem
    return Package(name, name, None, Needs(), arguments)


class _Loader:
    def __init__(self, path: Path) -> None:
        self._name, self._ini = path.stem, Ini(path)
        self._ini.expect("Broker", "SimPkg", "Library", "Parameters")
        self._given = given = self._ini.section("SimPkg", Settings)
        self._is_tasks = given.type != "PDES"
        self._refuse(
            _PDES_KEYS if self._is_tasks else _TASK_KEYS, f"is not for a package of Type {given.type}"
        )
        if not given.begin_time <= given.end_time:
            raise self._ini.error("SimPkg", "EndTime", f"must not be before BeginTime, {given.begin_time:g}")
        try:
            given.requirements[:] = environments.parse(word.removesuffix(",") for word in given.requirements)
        except ValueError as error:
            raise self._ini.error("SimPkg", "Requirements", f"is wrong: {error}") from None
        for file in given.input_files:
            if not file.is_file():
                raise self._ini.error("SimPkg", "InputFiles", f"lists {file}, which does not exist")

    def _refuse(self, keys: tuple[str, ...], complaint: str) -> None:
        for key in self._ini.keys("SimPkg"):
            if fold(key) in map(fold, keys):
                raise self._ini.error("SimPkg", key, complaint)

    def package(self) -> Package:
        ini, given, needs = self._ini, self._given, self._given.needs()
        address = ini.section("Broker", BrokerAddress)
        broker = address if ini.keys("Broker") else None
        files = ini.values("Library", dict.fromkeys([ANY, *platforms.KNOWN, platforms.detected()], Path))
        module, native = self._library(files)
        if module and ANY not in files:
            needs = msgspec.structs.replace(needs, systems=list(files))
        base = TaskParallelPlugin if self._is_tasks else PDESPlugin
        is_model = (
            module and not self._is_tasks and not given.library_class_name and sources.ready_model(module)
        )
        plugin = native or (
            module and not is_model and sources.plugin_class(ini, module, base, given.library_class_name)
        )
        if module and not plugin and not self._is_tasks:
            self._refuse(("Lookahead", "PackageFile"), "is for plugins; a model of LPs sets its own links")
            if given.memory and not given.work_units:
                raise ini.error("SimPkg", "Memory", "is for each work unit, so it needs WorkUnits")
            arguments = self._arguments(sources.build_model(module, ini, given.input_files), given.work_units)
            return Package(self._name, given.id or self._name, broker, needs, arguments)

        plugin = plugin or TaskParallelPlugin
        own = self._set_up(module, plugin)
        if self._is_tasks:
            tasks = TaskRequest(self._tasks(own, plugin), needs, given.workers)
            return Package(self._name, own.id, broker, needs, {}, tasks)

        def add(model: Model) -> None:
            model.attach(*own.input_files)
            model.add(plugin, own.work_units, **own.parameters)  # type: ignore[arg-type]

        if (matrix := as_modeller(own.create_connection_matrix)) is not None:
            self._refuse(("Lookahead",), "would be overruled by the package's connection matrix")
        model = simpkg.lay_out(own.work_units, matrix, given.lookahead, add)
        arguments = self._arguments(
            model, own.work_units if given.memory else min(own.work_units, MOST_BLOCKS)
        )
        return Package(
            self._name, own.id, broker, needs, arguments | {"start": own.begin_time, "until": own.end_time}
        )

    def _library(self, files: dict[str, Path]) -> tuple[types.ModuleType | None, NativePlugin | None]:
        ini, is_python = self._ini, [path.suffix.lower() == ".py" for path in files.values()]
        for key, path in files.items():
            if not path.is_file():
                raise ini.error("Library", key, f"is {path}, which does not exist")
        if not files:
            if not self._is_tasks:
                raise ConfigError(
                    f"{ini.path}: [Library] needs Any, for Python, or a system such as {platforms.detected()}"
                )
            self._refuse(("LibraryClassName",), "needs a [Library]")
            return None, None
        if not any(is_python) and ANY not in files:
            return None, native_plugin(files, self._given.library_class_name)
        if not all(is_python) or len(set(files.values())) > 1:
            raise ConfigError(
                f"{ini.path}: [Library] must be one Python file, or else a native library for each system, "
                "because any client must be able to take up any other's units"
            )
        return sources.import_file(next(iter(files.values())))[0], None

    def _set_up(self, module: types.ModuleType | None, plugin: type | NativePlugin) -> simpkg.SimPkg:
        ini, given = self._ini, self._given
        home = sources.import_file(given.package_file)[0] if given.package_file else module
        found = sources.subclasses(home, simpkg.SimPkg) if home else {}
        if len(found) > 1 or (given.package_file and not found):
            raise ConfigError(
                f"{home and home.__file__} must define one subclass of aurora.SimPkg, not {len(found)}"
            )
        own = as_modeller(next(iter(found.values()), simpkg.SimPkg))
        # A parameter goes to whichever class declares it. A native plugin takes all the rest, as text.
        own_types = _parameters(type(own), simpkg.SimPkg)
        plugin_types = (
            _parameters(plugin, PDESPlugin, TaskParallelPlugin)
            if isinstance(plugin, type)
            else {key: str for key in ini.keys("Parameters") if fold(key) not in map(fold, own_types)}
        )
        values = ini.values("Parameters", plugin_types | own_types)
        for name in values.keys() & own_types.keys():
            setattr(own, name, values[name])
        own.id, own.work_units = given.id or self._name, given.work_units or 0
        own.begin_time, own.end_time, own.input_files = given.begin_time, given.end_time, given.input_files
        own.parameters = {name: value for name, value in values.items() if name in plugin_types}
        as_modeller(own.app_initialize)
        if not (own.work_units or given.work_units):
            raise ConfigError(f"{ini.path}: [SimPkg] needs WorkUnits")
        if not (hasattr(own.work_units, "__index__") and 1 <= own.work_units <= MOST_UNITS):
            raise ModelError(
                f"work_units must be a whole number from 1 to {MOST_UNITS:,}, not {own.work_units!r}"
            )
        own.id, own.work_units = str(own.id), int(own.work_units)
        return own

    def _arguments(self, model: Model, units: int | None) -> dict[str, Any]:
        given = self._given
        return {
            "model": model,
            "until": given.end_time,
            "seed": given.seed,
            "workers": given.workers,
            "units": units,
            "sync": given.time_management.lower(),
            "start": given.begin_time,
            "warmup": given.warmup,
            "sample_every": given.sample_every,
        }

    def _tasks(self, own: simpkg.SimPkg, plugin: Any) -> Tasks:
        ini, given = self._ini, self._given
        if not given.capability:
            raise ConfigError(f"{ini.path}: [SimPkg] needs Capability")
        for name in given.output_files:
            if not stays_inside(name):
                raise ini.error(
                    "SimPkg", "OutputFiles", f"lists {name}, which is not inside the unit's folder"
                )
        inputs = {file.name: file.data for file in map(File.read, own.input_files)}
        if len(inputs) < len(own.input_files):
            raise ini.error("SimPkg", "InputFiles", "lists two files of one name, which would share a folder")
        each = {name: list(value.values) for name, value in own.parameters.items() if isinstance(value, Each)}
        for name, values in each.items():
            if len(values) != own.work_units:
                raise ModelError(
                    f"the parameter {name} has {len(values):,} values for {own.work_units:,} units"
                )
        common = {name: value for name, value in own.parameters.items() if name not in each}
        outputs = [name.replace("\\", "/") for name in given.output_files]
        return Tasks(
            own.work_units, given.required_version, given.arguments, outputs, inputs, plugin, common, each
        )


def _parameters(cls: type, *bases: type) -> dict[str, Any]:
    own = [each for each in reversed(cls.__mro__) if not any(each in base.__mro__ for base in bases)]
    return {name: hint for each in own for name, hint in annotations_of(each, {}).items()}
