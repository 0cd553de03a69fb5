"""Having a client start at each login, without an administrator's rights."""

import getpass
import os
import plistlib
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from xml.sax.saxutils import escape

import platformdirs

from aurora import folders

NAME = "aurora-client"
PASSED_ON = ("AURORA_HOME", "AURORA_CACHE", "PATH")


class Recipe(NamedTuple):
    path: Path
    content: bytes
    start: list[list[str]]
    stop: list[list[str]]


def systemd(words: list[str], environment: dict[str, str]) -> Recipe:
    def quote(word: str) -> str:
        for special, plain in (("\\", "\\\\"), ('"', '\\"'), ("\n", "\\n"), ("%", "%%")):
            word = word.replace(special, plain)
        return f'"{word}"'

    lines = [
        *("[Unit]", "Description=Aurora client", "", "[Service]"),
        f"ExecStart={' '.join([quote(words[0]), *(quote(word).replace('$', '$$') for word in words[1:])])}",
        *(f"Environment={quote(f'{name}={value}')}" for name, value in environment.items()),
        # Only the client is told to stop, so that its workers can hand their units back.
        *("KillMode=mixed", "Restart=on-failure", "RestartSec=30", "OOMPolicy=continue"),
        # Units share time by weight, whatever their processes' priorities.
        *("CPUWeight=1", "IOWeight=1") * ("--dedicated" not in words),
        *("", "[Install]", "WantedBy=default.target", ""),
    ]
    path = platformdirs.user_config_path("systemd") / "user" / f"{NAME}.service"
    control = ["systemctl", "--user"]
    start = [[*control, "daemon-reload"], [*control, "enable", NAME], [*control, "restart", NAME]]
    return Recipe(path, "\n".join(lines).encode(), start, [[*control, "disable", "--now", NAME]])


def launchd(words: list[str], environment: dict[str, str]) -> Recipe:
    agent = {
        "Label": NAME,
        "ProgramArguments": words,
        "EnvironmentVariables": environment,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ThrottleInterval": 30,
        "ExitTimeOut": 30,
    }
    path = Path.home() / "Library" / "LaunchAgents" / f"{NAME}.plist"
    return Recipe(
        path,
        plistlib.dumps(agent),
        [["launchctl", "load", "-w", str(path)]],
        [["launchctl", "unload", "-w", str(path)]],
    )


def task_scheduler(words: list[str], environment: dict[str, str]) -> Recipe:
    """A task gets the user's own environment, and cannot be given another."""
    user, program = escape(getpass.getuser()), escape(words[0].replace("python.exe", "pythonw.exe"))
    task = f"""<?xml version="1.0" encoding="UTF-16"?>
<Task version="1.2" xmlns="http://schemas.microsoft.com/windows/2004/02/mit/task">
  <Triggers><LogonTrigger><UserId>{user}</UserId></LogonTrigger></Triggers>
  <Principals><Principal id="Owner">
    <UserId>{user}</UserId><LogonType>InteractiveToken</LogonType><RunLevel>LeastPrivilege</RunLevel>
  </Principal></Principals>
  <Settings>
    <DisallowStartIfOnBatteries>false</DisallowStartIfOnBatteries>
    <StopIfGoingOnBatteries>false</StopIfGoingOnBatteries>
    <ExecutionTimeLimit>PT0S</ExecutionTimeLimit>
    <RestartOnFailure><Interval>PT1M</Interval><Count>255</Count></RestartOnFailure>
  </Settings>
  <Actions Context="Owner"><Exec>
    <Command>{program}</Command><Arguments>{escape(subprocess.list2cmdline(words[1:]))}</Arguments>
  </Exec></Actions>
</Task>
"""
    path, name = folders.home() / f"{NAME}.xml", ["/TN", NAME]
    start = [["schtasks", "/Create", *name, "/XML", str(path), "/F"], ["schtasks", "/Run", *name]]
    return Recipe(
        path,
        task.encode("utf-16"),
        start,
        [["schtasks", "/End", *name], ["schtasks", "/Delete", *name, "/F"]],
    )


def _recipe(arguments: list[str]) -> Recipe:
    make = {"darwin": launchd, "win32": task_scheduler}.get(sys.platform, systemd)
    environment = {
        name: value if name == "PATH" else os.path.abspath(value)
        for name in PASSED_ON
        if (value := os.environ.get(name))
    }
    return make([sys.executable, "-m", "aurora.cli.client", *arguments], environment)


def _complaint(words: list[str]) -> str | None:
    try:
        done = subprocess.run(
            words, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
    except OSError as error:
        return error.strerror
    return (done.stderr.strip() or f"exit code {done.returncode}") if done.returncode else None


def install(config: Path | None, log_file: Path | None, is_dedicated: bool) -> str:
    """Returns what to tell the user."""
    folders.home().mkdir(mode=0o700, parents=True, exist_ok=True)
    log_file = (log_file or folders.home() / "logs" / "a2client.log").absolute()
    options = [
        "-l",
        str(log_file),
        *(["-c", str(config.absolute())] if config else []),
        *["--dedicated"] * is_dedicated,
    ]
    recipe = _recipe(options)
    if recipe.path.exists():
        uninstall()
    recipe.path.parent.mkdir(parents=True, exist_ok=True)
    recipe.path.write_bytes(recipe.content)
    for words in recipe.start:
        if complaint := _complaint(words):
            raise OSError(f"wrote {recipe.path}, but `{shlex.join(words)}` failed: {complaint}")
    return f"a2client is running, and will start at each login. It logs to {log_file}"


def uninstall() -> str:
    recipe = _recipe([])
    if not recipe.path.exists():
        return "a2client is not installed."
    complaints = [
        f"\n`{shlex.join(words)}` failed: {why}" for words in recipe.stop if (why := _complaint(words))
    ]
    recipe.path.unlink()
    return f"a2client will no longer start by itself.{''.join(complaints)}"
