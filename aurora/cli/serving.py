"""What every long-running program does: joining, logging, going into the background, and stopping."""

import contextlib
import logging
import logging.handlers
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated

import typer

from aurora import folders
from aurora.grid.connection import printable
from aurora.host import keys, system
from aurora.host.keys import Keys
from aurora.host.nodes import Nodes
from aurora.protocol.core import GridError, log
from aurora.protocol.messages import Role

LogOption = Annotated[Path | None, typer.Option("--log", "-l", help="Also write the log to this file.")]
DaemonOption = Annotated[bool, typer.Option("--daemon", help="Go on in the background, once it has started.")]
JoinOption = Annotated[
    str | None,
    typer.Option("--join", metavar="TOKEN", help="From `aurora invite`; - reads it from standard input."),
]

# Set in the process that --daemon starts, to the file that it is to write to.
_BACKGROUND = "AURORA_BACKGROUND_LOG"
_READY = b"ready"
LOG_BYTES, OLD_LOGS = 16 << 20, 3


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def accept(token: str, role: Role | None = None) -> Role:
    return keys.join(sys.stdin.readline() if token == "-" else token, role)


def join(token: str | None, role: Role) -> None:
    """Keep the token's keys, and begin again without it, so that it is not in process listings."""
    if token is None or _BACKGROUND in os.environ:
        return
    accept(token, role)
    if token != "-" and os.name == "posix":
        os.execv(sys.executable, _command_without("--join", token, f"--join={token}"))


def _command_without(*words: str) -> list[str]:
    return [sys.executable, *(word for word in sys.orig_argv[1:] if word not in words)]


def _go_into_background(program: str, path: Path | None) -> None:
    """Waits for the start, so that a mistake is still shown here."""
    path = (path or folders.home() / "logs" / f"{program}.log").absolute()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with path.open("ab+") as file:
        start = file.tell()
        child = subprocess.Popen(
            _command_without("--daemon"),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=file,
            env=os.environ | {_BACKGROUND: str(path)},
            **system.detached(),
        )
        assert child.stdout is not None
        if child.stdout.read() != _READY:
            child.wait()
            file.seek(start)
            raise GridError(f"{program} could not start:\n{file.read().decode(errors='replace').strip()}")
    print(f"{program} is running as process {child.pid}, and logs to {path}")
    raise typer.Exit(0)


def open_log(path: Path | None, is_shown: bool) -> None:
    handlers: list[logging.Handler] = [logging.StreamHandler()] if is_shown else []
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        handlers.append(logging.handlers.RotatingFileHandler(path, "a", LOG_BYTES, OLD_LOGS, "utf-8"))
    for handler in handlers:
        handler.setFormatter(_Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        log.addHandler(handler)
    log.setLevel(logging.INFO)


class Service(contextlib.ExitStack):
    """A program's disks, which the stack closes, and its nodes, which stop before them."""

    def __init__(self, own_keys: Keys, threads: int, ready: int | None) -> None:
        super().__init__()
        self.nodes, self._ready = Nodes(own_keys, threads), ready
        self.is_in_background = ready is not None

    def wait(self, until: Callable[[], bool] = lambda: False) -> None:
        """Also returns at Ctrl-C."""
        if self._ready is not None:
            os.write(self._ready, _READY)
            os.close(self._ready)
            self._ready = None
        with contextlib.suppress(KeyboardInterrupt):
            while not until():
                self.nodes.check()
                time.sleep(0.05)


@contextlib.contextmanager
def serving(
    program: str, own_keys: Keys, threads: int, log_file: Path | None, daemon: bool
) -> Iterator[Service]:
    if daemon:
        _go_into_background(program, log_file)
    ready = None
    if background := os.environ.pop(_BACKGROUND, None):
        # Workers must not inherit the pipe that the first process is reading.
        ready, log_file = os.dup(1), Path(background)
        os.dup2(2, 1)
    open_log(log_file, is_shown=not background)
    with contextlib.suppress(KeyboardInterrupt), Service(own_keys, threads, ready) as service, service.nodes:
        yield service
