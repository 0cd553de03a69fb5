"""A standing grid of real processes on pretend machines, each with its own home and an invitation."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import psutil
from namespaces import Network
from processes import ROOT, command, eventually, free_port, is_gone


def send(processes, number):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


class Machine:
    """Runs one program at a time."""

    def __init__(self, site, name):
        self.name, self.folder = name, site.folder / name
        self.address, self._prefix = site.network.add(name) if site.network else ("127.0.0.1", [])
        self.folder.mkdir(parents=True)
        self.log = self.folder / "log"
        self._options = {
            "cwd": self.folder,
            "env": os.environ | site.environment | {"AURORA_HOME": str(self.folder / "home")},
            "text": True,
            "start_new_session": True,
        }
        self.words = self.process = None
        site.callback(self.kill)

    def call(self, words, given=""):
        done = subprocess.run(
            self._prefix + words, input=given, capture_output=True, timeout=200, **self._options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def start(self, words=None, token=None):
        """Without words, what it ran last."""
        self.words = words or self.words
        words = self._prefix + self.words + (["--join", "-"] if token else [])
        with self.log.open("a") as log:
            self.process = psutil.Popen(words, stdin=subprocess.PIPE, stdout=log, stderr=log, **self._options)
        with self.process.stdin as pipe:
            pipe.write(token or "")

    def family(self):
        """Children first, so that a client never wakes to find its worker frozen."""
        with contextlib.suppress(psutil.NoSuchProcess):
            return [*self.process.children(recursive=True), self.process] if self.process else []
        return []

    def kill(self):
        # Stopped first, so that it starts no child meanwhile.
        send(self.family()[-1:], signal.SIGSTOP)
        send(family := self.family(), signal.SIGKILL)
        eventually(lambda: all(map(is_gone, family)))
        if self.process:
            self.process.wait()
        self.process = None


class Site(contextlib.ExitStack):
    """Leaves no process or namespace behind."""

    def __init__(self, folder, has_namespaces=False, **environment):
        super().__init__()
        self.folder, self.environment = folder, {"PYTHONPATH": str(ROOT), **environment}
        self.network = self.enter_context(Network()) if has_namespaces else None
        self.machines, self._tokens, self._members = {}, {}, 0
        self.broker_address = self._news = None

    def add(self, name, program=None, python=None, **settings):
        """The broker comes first. Without a program, the machine is a submitter's."""
        machine = self.machines[name] = Machine(self, name)
        if program is None:
            machine.call(command("aurora", "join", "-"), self._token("submitter"))
            return machine
        if program == "a2broker":
            settings |= {"Bind": machine.address, "Port": free_port()}
            self.broker_address = f"{machine.address}:{settings['Port']}"
        else:
            self._members += 1
        lines = ["[Configuration]", *(f"{key} = {value}" for key, value in settings.items())]
        (machine.folder / "own.ini").write_text("\n".join(lines))
        token = (
            None if program == "a2broker" else self._token("client" if program == "a2client" else "service")
        )
        machine.start([*([python] if python else []), *command(program, "-c", "own.ini")], token)
        return machine

    def _token(self, role):
        if role not in self._tokens:
            invite = command("aurora", "invite", "--role", role, "--grid", self.broker_address)
            self._tokens[role] = self.machines["broker"].call(invite)
        return self._tokens[role]

    def overview(self):
        """The master's latest, with the time at which it was heard, or None before the first."""
        if self._news is None:
            lookout = self.add("lookout")
            lookout.start([sys.executable, str(ROOT / "tests" / "lookout.py")])
            self._news = lookout.folder / "overview.json"
        return json.loads(self._news.read_bytes()) if self._news.exists() else None

    def wait_until_whole(self):
        """Until the master knows every proxy, store and client."""

        def is_whole():
            self.check()
            seen = self.overview()
            return seen and sum(len(seen[key]) for key in ("proxies", "stores", "clients")) == self._members

        eventually(is_whole)

    def check(self):
        for machine in self.machines.values():
            code = machine.process and machine.process.poll()
            assert not code, (
                f"{machine.name} ended by itself, with {code}:\n{machine.log.read_text()[-2000:]}"
            )
