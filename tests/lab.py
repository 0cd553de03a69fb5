"""Real daemons on loopback, as if on several machines."""

import contextlib
import json
import os
import re
import shutil
import subprocess

from processes import ROOT, call, eventually, free_port, running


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

    def up(self):
        process = self.start("aurora", "up", "--grid", f"127.0.0.1:{self.port}")
        eventually(lambda: "is up" in process.said())
        return process

    def call(self, program, *arguments, machine=None, cwd=".", fails=False):
        return call(program, *arguments, cwd=self.folder / cwd, fails=fails, env=self.env(machine))

    def status(self):
        return json.loads(re.sub(r"Waiting: .*\n", "", self.call("aurora", "status", "--json")))
