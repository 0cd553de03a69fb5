"""Runs a program from the checkout's virtual environment, which it makes on first use."""

import contextlib
import hashlib
import os
import sqlite3
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
SCRIPTS = VENV / ("Scripts" if os.name == "nt" else "bin")
COVERED_BY = {None: ["base", "all", "dev", "bench"], "all": ["all", "dev", "bench"]}


def set_up(extra):
    """Install the project with one of its extras, unless that has been done for this pyproject.toml."""
    wanted = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()[:16]

    def is_ready():
        return any((VENV / f"ready-{wanted}-{each}").exists() for each in COVERED_BY.get(extra, [extra]))

    if is_ready():
        return
    # Several programs may start at once. SQLite's lock works everywhere, and dies with its holder.
    with contextlib.closing(sqlite3.connect(ROOT / ".venv.lock", timeout=3600)) as lock:
        lock.execute("BEGIN EXCLUSIVE")
        if is_ready():
            return
        print(f"Setting up {VENV}. This takes a minute, once.", file=sys.stderr)
        if not any(VENV.glob(f"ready-{wanted}-*")):
            venv.create(VENV, with_pip=True, symlinks=os.name != "nt")
        install = ["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--editable"]
        pip = subprocess.run(
            [SCRIPTS / "python", *install, f".[{extra}]" if extra else "."],
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        if pip.returncode:
            sys.stderr.buffer.write(pip.stdout)
            sys.exit("The installation failed; pip's words are above.")
        (VENV / f"ready-{wanted}-{extra or 'base'}").touch()


def launch(program, *arguments, extra=None):
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(f"Aurora needs Python 3.11 or later, and this is {sys.version.split()[0]}.")
    try:
        set_up(extra)
    except KeyboardInterrupt:
        sys.exit(130)
    command = [str(SCRIPTS / program), *arguments, *sys.argv[1:]]
    if os.name == "nt":
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)
