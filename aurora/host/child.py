"""A supervisor's worker process."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import psutil

from aurora import folders
from aurora.host import system
from aurora.host.errands import Capability
from aurora.host.keys import Keys
from aurora.protocol.runs import MIB

# The parent's import path, and nothing of its __main__, so a script needs no guard.
_BOOT = "import sys, json; sys.path[:] = json.loads(input()); import aurora.worker; aurora.worker.main()"
# Each worker has one core.
_ONE_THREAD = dict.fromkeys(("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"), "1")
# Beside its units, a worker holds an interpreter, a compiler and a copy of a checkpoint.
OVERHEAD_BYTES = 512 * MIB
# A large worker is ended before the machine has less than this share of its memory left.
SPARE_SHARE = 0.03
FROZEN_SECONDS = 2.0


class Orders(msgspec.Struct):
    """Sent down the worker's standard input, which keeps the keys out of process listings."""

    supervisor: str
    keys: Keys
    capability: Capability | None
    io_threads: int
    may_install: bool
    # Whether its submitters are elsewhere, and so cannot see what it prints.
    is_standing: bool
    # The file descriptor of the memory that it shares with the client's other workers.
    board: int | None = None
    token: str = ""

    @property
    def scratch(self) -> Path:
        return folders.cache("tasks") / self.token


class ChildProcess:
    def __init__(self, orders: Orders, memory_bytes: int, is_guest: bool) -> None:
        self._orders, self._memory_bytes, self._is_guest = orders, memory_bytes, is_guest
        self._is_humble = True
        self._process: psutil.Popen | None = None
        self._moved_at = 0.0

    def start(self) -> str:
        self._orders = msgspec.structs.replace(self._orders, token=secrets.token_hex(8))
        self._process = process = psutil.Popen(
            [sys.executable, "-P", "-u", "-X", "utf8", "-c", _BOOT],
            stdin=subprocess.PIPE,
            bufsize=0,
            pass_fds=[] if self._orders.board is None else [self._orders.board],
            env=_ONE_THREAD | dict(os.environ),
            **system.out_of_reach_of_ctrl_c(),
        )
        self._moved_at = time.monotonic()
        self._is_humble = not self._is_guest or system.lower_priority(process)
        lines = ([str(folder) for folder in sys.path], self._orders)
        # If it has died already, `death` will say so.
        with contextlib.suppress(BrokenPipeError):
            process.stdin.write(msgspec.json.Encoder().encode_lines(lines))
        return self._orders.token

    def kill(self) -> None:
        if process := self._process:
            with process:
                system.kill_family(process)
            shutil.rmtree(self._orders.scratch, ignore_errors=True)
            self._process = None

    def death(self) -> str | None:
        if (process := self._process) is None:
            return None
        if (code := process.poll()) is not None:
            return system.describe_exit(code)
        self._is_humble = self._is_humble or system.lower_priority(process)
        with contextlib.suppress(psutil.Error):
            if process.status() != psutil.STATUS_STOPPED:
                self._moved_at = time.monotonic()
            elif time.monotonic() - self._moved_at > FROZEN_SECONDS:
                return "was frozen"
            family = [process, *(process.children(recursive=True) if self._orders.capability else ())]
            return self._greed(sum(each.memory_info().rss for each in family))
        return None

    def _greed(self, size: int) -> str | None:
        if size < OVERHEAD_BYTES:
            return None
        if 0 < 2 * self._memory_bytes < size - OVERHEAD_BYTES:
            return f"took {size // MIB:,} MiB, far over the client's Memory of {self._memory_bytes // MIB:,}"
        machine = psutil.virtual_memory()
        if machine.available < min(SPARE_SHARE * machine.total, size):
            return f"took {size // MIB:,} MiB, and the machine was running out of memory"
        return None
