"""Everything that differs between operating systems."""

import ctypes
import os
import platform
import signal
import subprocess
import sys
from typing import Any

import psutil

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
_PR_SET_PDEATHSIG = 1


def name() -> str:
    return f"{platform.system()}-{platform.machine()}"


def cores() -> int:
    """How many this process may use."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def out_of_reach_of_ctrl_c() -> dict[str, Any]:
    """Popen's options for a child that its parent ends, and not the terminal."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def die_with_parent() -> None:
    """Where the system offers it, this works even while a handler holds the interpreter."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def return_free_memory() -> None:
    """glibc keeps what a process has freed, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


def describe_exit(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was ended by the signal '{signal.strsignal(-code)}'"
