"""Everything that differs between operating systems."""

import contextlib
import ctypes
import functools
import hashlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import IO, Any

import psutil

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
CAN_SHARE_FILES = os.name == "posix"
_PR_SET_PDEATHSIG = 1


@functools.cache
def _libc() -> ctypes.CDLL:
    return ctypes.CDLL(None)


def cores() -> int:
    """How many this process may use."""
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else os.cpu_count() or 1


def machine() -> tuple[str, int] | None:
    """A name for it, and all its cores. Cloned desktops may share a host name, but not their interfaces."""
    try:
        interfaces = sorted(each.address for found in psutil.net_if_addrs().values() for each in found)
    except OSError:
        return None
    facts = repr((socket.gethostname(), psutil.boot_time(), interfaces))
    return hashlib.sha256(facts.encode()).hexdigest()[:16], os.cpu_count() or 1


def shared_file(size: int) -> IO[bytes] | None:
    """One with no name, for child processes to map. None on Windows, or over a limit on files' sizes."""
    if not CAN_SHARE_FILES:
        return None
    file = (
        os.fdopen(os.memfd_create("aurora"), "r+b")
        if hasattr(os, "memfd_create")
        else tempfile.TemporaryFile()  # noqa: SIM115
    )
    try:
        file.truncate(size)
    except OSError:
        file.close()
        return None
    return file


def out_of_reach_of_ctrl_c() -> dict[str, Any]:
    """Popen's options for a child that its parent ends, and not the terminal."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def die_with_parent(is_on: bool = True) -> None:
    """Where the system offers it, this works even while a handler holds the interpreter."""
    if sys.platform == "linux":
        _libc().prctl(_PR_SET_PDEATHSIG, signal.SIGKILL if is_on else 0)


def bound_to_parent() -> dict[str, Any]:
    """Popen's options for another program that must not outlive this process."""
    return {"preexec_fn": die_with_parent} if sys.platform == "linux" else {}


def kill_descendants(process: psutil.Process | None = None) -> None:
    with contextlib.suppress(psutil.Error):
        for descendant in (process or psutil.Process()).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                descendant.kill()


def kill_family(process: psutil.Popen) -> None:
    """End a child that is out of reach of Ctrl-C, and whatever it has started."""
    with contextlib.suppress(OSError, psutil.Error):
        if sys.platform == "win32":
            kill_descendants(process)
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def give_way() -> None:
    """Let any other thread that is ready have this core."""
    if sys.platform == "win32":
        time.sleep(0)
    else:
        os.sched_yield()


def lower_priority(process: psutil.Process) -> bool:
    """Of a child in a session of its own. False if it must be tried again."""
    with contextlib.suppress(psutil.Error, OSError):
        if sys.platform == "win32":
            process.nice(psutil.IDLE_PRIORITY_CLASS)
            process.ionice(psutil.IOPRIO_VERYLOW)
        else:
            process.nice(19)
        if sys.platform == "linux":
            process.ionice(psutil.IOPRIO_CLASS_IDLE)
            # Linux may share time among sessions first, whatever their processes' priorities.
            try:
                Path(f"/proc/{process.pid}/autogroup").write_text("19")
            except BlockingIOError:
                return False
    return True


def volunteer_for_oom() -> None:
    """If the machine runs out of memory, this process goes before its owner's do."""
    with contextlib.suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")


def detached() -> dict[str, Any]:
    """Popen's options for a child that goes on when its terminal closes."""
    if sys.platform == "win32":
        return {"creationflags": subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP}
    return {"start_new_session": True}


def return_free_memory() -> None:
    """glibc keeps what a process has freed, unless it is asked."""
    if sys.platform == "linux" and (trim := getattr(_libc(), "malloc_trim", None)):
        trim(0)


def describe_exit(code: int) -> str:
    return f"exited with code {code}" if code >= 0 else f"was ended by the signal '{signal.strsignal(-code)}'"
