"""Real daemons on loopback, as if on several machines."""

import contextlib
import os
import shutil
import subprocess

import msgspec
from processes import ROOT, call, eventually, free_port, running

from aurora.grid import connection, overview
from aurora.protocol.messages import Overview, Survey


class Lab(contextlib.ExitStack):
    """Machines that are folders. Each has its own keys and data."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.port = folder, free_port()
        for name in ("simpkgs", "plugins"):
            shutil.copytree(ROOT / name, folder / name)

    def env(self, machine):
        return os.environ | ({"AURORA_HOME": str(self.folder / machine)} if machine else {})

    def start(self, program, *arguments, keys=None, machine=None, cwd="."):
        number = len(list(self.folder.glob("*.out")))
        if keys is not None:
            broker = "" if program == "a2broker" else f"[Broker]\nPort = {self.port}\n"
            own = f"Port = {self.port}\n" if program == "a2broker" else ""
            (self.folder / f"{number}.ini").write_text(f"{broker}[Configuration]\n{own}{keys}")
            arguments += ("-c", self.folder / f"{number}.ini")
        path = self.folder / f"{number}.out"
        options = {
            "stdout": self.enter_context(path.open("w")),
            "stderr": subprocess.STDOUT,
            "env": self.env(machine),
        }
        process = self.enter_context(running(program, *arguments, cwd=self.folder / cwd, **options))
        process.said = path.read_text
        return process

    def up(self, dashboard=False):
        switch = "--dashboard" if dashboard else "--no-dashboard"
        process = self.start("aurora", "up", "--grid", f"127.0.0.1:{self.port}", switch)
        eventually(lambda: "is up" in process.said())
        return process

    def call(self, program, *arguments, machine=None, cwd=".", fails=False):
        return call(program, *arguments, cwd=self.folder / cwd, fails=fails, env=self.env(machine))

    def status(self):
        """As `aurora status --json` gives it, without the second that a process takes to start."""
        with connection.standing(f"127.0.0.1:{self.port}") as link:
            return msgspec.json.decode(msgspec.json.encode(overview.plain(link.ask(Survey(), Overview))))
