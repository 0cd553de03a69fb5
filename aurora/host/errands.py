"""Running one unit of a task-parallel package: its plugin, and its capability's program."""

import copy
import glob
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from aurora import folders
from aurora.host import system
from aurora.kernel.faults import Failed, diagnose
from aurora.kernel.work import ErrandFailed
from aurora.model.tasks import TaskClient, TaskParallelPlugin, Tasks, portable

T = TypeVar("T")

MOST_OUTPUT_BYTES = 1 << 30
LOG_BYTES = 1 << 16
LINES_QUOTED = 30


class Capability(msgspec.Struct):
    """A program that a client's owner lets packages run."""

    name: str
    program: str
    arguments: list[str]
    versions: dict[str, str]

    def command(self, version: str | None) -> list[str]:
        programs = {name.casefold(): program for name, program in self.versions.items()}
        return [programs[version.casefold()] if version else self.program, *self.arguments]


def fill(text: str, unit: int, units: int) -> str:
    return text.replace("{unit}", str(unit)).replace("{units}", str(units))


class ProgramErrand:
    done = 1

    def __init__(
        self,
        tasks: Tasks,
        make_plugin: Callable[[], TaskParallelPlugin],
        capability: Capability,
        scratch: Path,
        units: range,
    ) -> None:
        (unit,) = units
        self._tasks, self._make_plugin, self._command = tasks, make_plugin, capability.command(tasks.version)
        scratch.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix=f"unit-{unit}-", dir=scratch)).resolve()
        inputs = {name: folder / Path(name).name for name in tasks.input_files}
        arguments = [fill(argument, unit, tasks.units) for argument in tasks.arguments]
        self._client, self._folder = TaskClient(unit, tasks.units, folder, inputs, arguments), folder
        self._log = tempfile.TemporaryFile(dir=folders.cache("swap"))  # noqa: SIM115
        self._process: subprocess.Popen[bytes] | None = None

    def poll(self) -> bytes | None:
        self._process = self._process or self._start()
        client = self._client
        client.exit_code = self._process.poll()
        if client.exit_code is None:
            return None
        self._as_plugin(self._plugin.app_post_run)
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - LOG_BYTES, 0))
        log = self._log.read()
        if client.exit_code:
            lines = log.decode(errors="replace").splitlines()[-LINES_QUOTED:]
            ending = f"{Path(self._command[0]).name} {system.describe_exit(client.exit_code)}"
            raise ErrandFailed("\n  ".join([ending, *lines]))
        return msgspec.msgpack.encode((client.unit, self._outputs(), log))

    def _start(self) -> "subprocess.Popen[bytes]":
        tasks, client = self._tasks, self._client
        for name, data in tasks.input_files.items():
            client.input_files[name].write_bytes(data)
        self._plugin = plugin = self._as_plugin(self._make_plugin)
        own = {name: values[client.unit] for name, values in tasks.unit_fields.items()}
        vars(plugin).update(copy.deepcopy(tasks.fields | own), client=client)
        self._as_plugin(plugin.app_pre_run)
        streams: dict[str, Any] = {
            "stdin": subprocess.DEVNULL,
            "stdout": self._log,
            "stderr": subprocess.STDOUT,
        }
        try:
            command = [*self._command, *map(str, client.arguments)]
            return subprocess.Popen(command, cwd=self._folder, **streams, **system.bound_to_parent())
        except OSError as error:
            hint = "; is its #! line right, with a Unix line ending?" * os.path.exists(self._command[0])
            raise ErrandFailed(f"{self._command[0]} could not be started: {error.strerror}{hint}") from None

    def _as_plugin(self, hook: Callable[[], T]) -> T:
        os.chdir(self._folder)
        try:
            return hook()
        except (Exception, SystemExit) as error:
            fault = diagnose(error)
            fault.reason = f"unit {self._client.unit} failed: {fault.reason}"
            raise Failed(fault) from error
        finally:
            os.chdir(self._folder.parent)

    def _outputs(self) -> dict[str, bytes]:
        client, paths = self._client, dict[str, Path]()
        for pattern in self._tasks.output_files:
            name = fill(pattern, client.unit, client.units)
            is_literal = (self._folder / name).is_file()
            found = [name] if is_literal else sorted(glob.glob(name, root_dir=self._folder))
            if not (files := [each for each in found if (self._folder / each).is_file()]):
                raise ErrandFailed(
                    f"it wrote no file {name}" + f"; for a folder, list {name}/*" * bool(found)
                )
            paths |= {portable(Path(each).as_posix()): (self._folder / each).resolve() for each in files}
        for name, path in paths.items():
            if not path.is_relative_to(self._folder):
                raise ErrandFailed(f"its output {name} leads out of the unit's folder")
        if sum(path.stat().st_size for path in paths.values()) > MOST_OUTPUT_BYTES:
            raise ErrandFailed(f"its output files are over {MOST_OUTPUT_BYTES >> 20:,} MiB")
        return {name: path.read_bytes() for name, path in paths.items()}

    def close(self) -> None:
        if self._process:
            system.kill_descendants()
            self._process.wait()
        self._log.close()
        shutil.rmtree(self._folder, ignore_errors=True)
