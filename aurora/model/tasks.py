"""Task-parallel packages, as their authors see them."""

import re
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from aurora.model.hooks import check_spelling
from aurora.model.native import NativePlugin

# The end of what the program prints comes back under this name.
LOG = "aurora.log"


def portable(name: str) -> str:
    """With %XX for whatever some system does not allow in a file's name."""
    return re.sub(r'[\0-\x1f<>:"|?*\\\udc80-\udcff]', lambda match: f"%{ord(match[0]) & 0xFF:02X}", name)


def stays_inside(name: str) -> bool:
    """Whether a relative path names something in its folder, on every system."""
    paths = PurePosixPath(name), PureWindowsPath(name)
    return all(path.parts and not path.anchor and ".." not in path.parts for path in paths)


@dataclass
class TaskClient:
    """One unit of a task-parallel package, on the client that is running it."""

    unit: int
    units: int
    # The program's working folder, which starts with a copy of each input file and is deleted afterwards.
    folder: Path
    input_files: dict[str, Path]
    # The package's, with {unit} and {units} filled in. They follow the client's own, and may be changed.
    arguments: list[str]
    # Anything but 0 fails the attempt, unless app_post_run sets it to 0.
    exit_code: int | None = None


class TaskParallelPlugin:
    """Prepares for the capability's program, and tidies up after it. Each unit gets a new instance."""

    client: TaskClient

    def __init_subclass__(cls) -> None:
        check_spelling(cls, TaskParallelPlugin)

    def app_pre_run(self) -> None:
        pass

    def app_post_run(self) -> None:
        pass


@dataclass(frozen=True)
class Tasks:
    """All that a client needs to run any unit of a task-parallel package."""

    units: int
    version: str | None
    arguments: list[str]
    output_files: list[str]
    input_files: dict[str, bytes]
    plugin: type[TaskParallelPlugin] | NativePlugin = TaskParallelPlugin
    # The plugin's first values: for all units, and for each.
    fields: dict[str, Any] = field(default_factory=dict)
    unit_fields: dict[str, list[Any]] = field(default_factory=dict)
