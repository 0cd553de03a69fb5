"""Running Aurora's programs for real."""

import contextlib
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parent.parent
SCRIPTS = Path(sys.executable).parent


def command(program, *arguments):
    return [str(SCRIPTS / program), *map(str, arguments)]


def call(program, *arguments, cwd, fails=False, env=None):
    """Everything that the program printed."""
    done = subprocess.run(
        command(program, *arguments), cwd=cwd, env=env, capture_output=True, text=True, timeout=200
    )
    assert bool(done.returncode) == fails, done.stdout + done.stderr
    return done.stdout + done.stderr


@contextlib.contextmanager
def running(program, *arguments, cwd, **options):
    with subprocess.Popen(command(program, *arguments), cwd=cwd, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


def digest_in(output):
    return re.search(r"Digest: (\w+)", output)[1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition):
    """The deadline only turns a hang into a failure."""
    give_up_at = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < give_up_at
        time.sleep(0.02)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
