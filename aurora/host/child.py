"""A supervisor's worker process."""

import os
import subprocess
import sys

import msgspec

from aurora.host import system
from aurora.host.keys import Keys

# The parent's import path, and nothing of its __main__, so a script needs no guard.
_BOOT = "import sys, json; sys.path[:] = json.loads(input()); import aurora.worker; aurora.worker.main()"
# Each worker has one core.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Orders(msgspec.Struct):
    """Sent down the worker's standard input, which keeps the keys out of process listings."""

    number: int
    supervisor: str
    keys: Keys


class ChildProcess:
    def __init__(self, supervisor: str, keys: Keys) -> None:
        self._supervisor, self._keys = supervisor, keys
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, number: int) -> None:
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-X", "utf8", "-c", _BOOT],
            stdin=subprocess.PIPE,
            bufsize=0,
            env=_ONE_THREAD | dict(os.environ),
            **system.out_of_reach_of_ctrl_c(),
        )
        assert process.stdin is not None
        lines = ([str(folder) for folder in sys.path], Orders(number, self._supervisor, self._keys))
        process.stdin.write(msgspec.json.Encoder().encode_lines(lines))

    def kill(self) -> None:
        if self._process:
            with self._process as process:
                process.kill()
            self._process = None

    def death(self) -> str | None:
        code = self._process.poll() if self._process else None
        return None if code is None else system.describe_exit(code)
