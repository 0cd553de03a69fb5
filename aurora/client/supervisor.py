"""The supervisor holds a client's lease and heartbeats for it, whatever the model is doing.

The model runs in a child process, the worker. Each worker serves one run, so that no model meets
another's modules or globals.
"""

from typing import Protocol

from aurora.protocol.core import Caller, Peer, Sleep, Steps, log
from aurora.protocol.directory import Member
from aurora.protocol.messages import HEARTBEAT_SECONDS, Assignment, ClientAlive, Message, WorkerAlive

POLL_SECONDS = 0.05


class Child(Protocol):
    """The supervisor's one child process."""

    def start(self, number: int) -> None: ...
    def kill(self) -> None: ...

    def death(self) -> str | None:
        """How it ended, in words that follow "it"; None while it runs."""


class Supervisor(Member):
    """With `is_warm`, a worker is started before there is work for it."""

    def __init__(self, name: str, python: str, broker: str, child: Child, is_warm: bool = True) -> None:
        super().__init__(broker)
        self._name, self._python, self._child = name, python, child
        self._assignment = Assignment((0, 0), None)
        self._crash: str | None = None
        self._workers = 0
        self._is_running = False
        self._worker_run: str | None = None
        self._worker_peer: Peer | None = None
        self.spawn(self._watch(is_warm))

    def on_new_master(self) -> None:
        self._beat()

    def _beat(self, is_leaving: bool = False) -> None:
        if proxy := self.proxy():
            self.tell(
                proxy, ClientAlive(self._name, self._python, self._assignment.serial, self._crash, is_leaving)
            )

    def leave(self) -> None:
        self._kill_worker()
        self._beat(is_leaving=True)

    def _watch(self, is_warm: bool) -> Steps[None]:
        while True:
            if is_warm and not self._is_running and self._crash is None:
                self._start_worker()
            beat_at = self.now + HEARTBEAT_SECONDS
            while self.now < beat_at:
                yield Sleep(POLL_SECONDS)
                if self._is_running and (death := self._child.death()):
                    self._kill_worker()
                    if self._assignment.lease:
                        self._crash = death
                        break
            self._beat()

    def _start_worker(self) -> None:
        self._workers += 1
        self._child.start(self._workers)
        self._is_running = True

    def _kill_worker(self) -> None:
        self._child.kill()
        self._is_running, self._worker_run, self._worker_peer = False, None, None

    def handle(self, message: Message, caller: Caller) -> Message | None:
        match message:
            case Assignment(serial, lease) if serial > self._assignment.serial:
                self._assignment, self._crash = message, None
                run = lease.id.run if lease else None
                log.info("Client: %s", f"holding lease {lease.id.number} of run {run}" if lease else "idle")
                if self._worker_run not in (None, run):
                    self._kill_worker()
                if lease and not self._is_running:
                    self._start_worker()
                self._worker_run = run
                if self._worker_peer:
                    self.tell(self._worker_peer, message)
            case WorkerAlive(number, serial) if number == self._workers and self._is_running:
                self._worker_peer = caller.peer
                if serial != self._assignment.serial:
                    return self._assignment
        return None
