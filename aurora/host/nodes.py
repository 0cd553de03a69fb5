"""Each program's core, put together with its sockets and its disk, and run on a thread."""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass
from types import TracebackType
from typing import Self

from aurora.client.supervisor import Supervisor
from aurora.host import system
from aurora.host.child import ChildProcess
from aurora.host.disk import SqliteDisk
from aurora.host.keys import Keys
from aurora.host.loop import Loop
from aurora.protocol.core import Core, GridError
from aurora.protocol.messages import ProxyAlive, Role
from aurora.services.broker import Broker
from aurora.services.message_store import MessageStore
from aurora.services.proxy import Proxy
from aurora.services.state_store import StateStore

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Place:
    """Where to listen. Port 0 takes any free one."""

    host: str = LOOPBACK
    port: int = 0

    @staticmethod
    def that_others_dial(host: str, port: int) -> "Place":
        if host == "0.0.0.0":
            raise GridError(
                "IP must be one of this machine's own addresses, because clients are told to dial it"
            )
        return Place(host, port)


class Nodes:
    """Some of a grid's programs in this process. If one fails, `check` raises its exception."""

    def __init__(self, keys: Keys, open_disk: Callable[[str], SqliteDisk]) -> None:
        self._keys, self._open_disk = keys, open_disk
        self._stack = contextlib.ExitStack()
        self._error: BaseException | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._stack.close()

    def check(self) -> None:
        if self._error:
            raise self._error

    def _listen(self, role: Role, place: Place, linger_seconds: float = 0.0) -> tuple[Loop, str]:
        loop = Loop(self._keys, role)
        self._stack.callback(loop.close, linger_seconds)
        return loop, loop.listen(place.host, place.port)

    def _disk(self, service: str) -> SqliteDisk:
        return self._stack.enter_context(contextlib.closing(self._open_disk(service)))

    def _start(self, loop: Loop, core: Core, disk: SqliteDisk | None = None) -> None:
        def serve() -> None:
            try:
                loop.run(core, disk)
            except BaseException as error:
                self._error = self._error or error
            finally:
                # On the thread that started the worker, which takes its children with it when it ends.
                if isinstance(core, Supervisor):
                    core.leave()
                    loop.flush(core)

        thread = threading.Thread(target=serve, name=f"aurora {type(core).__name__}", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(loop.stop)

    def broker(self, place: Place) -> str:
        (loop, address), disk = self._listen(Role.SERVICE, place), self._disk("broker")
        self._start(loop, Broker(disk), disk)
        return address

    def proxy(self, broker: str, place: Place) -> str:
        (loop, address), disk = self._listen(Role.SERVICE, place), self._disk("proxy")
        self._start(loop, Proxy(ProxyAlive(disk.name, secrets.token_hex(8), address), broker, disk), disk)
        return address

    def state_store(self, broker: str, place: Place) -> str:
        (loop, address), disk = self._listen(Role.SERVICE, place), self._disk("statesrv")
        self._start(loop, StateStore(disk.name, address, broker, disk), disk)
        return address

    def message_store(self, broker: str, place: Place) -> str:
        loop, address = self._listen(Role.SERVICE, place)
        self._start(loop, MessageStore(secrets.token_hex(8), address, broker))
        return address

    def services(self, place: Place) -> str:
        """All four, and the broker's address."""
        broker = self.broker(place)
        for start in (self.proxy, self.state_store, self.message_store):
            start(broker, Place(place.host))
        return broker

    def client(self, broker: str, is_warm: bool = True) -> str:
        # Its goodbye gets a moment to leave.
        loop, address = self._listen(Role.CLIENT, Place(), linger_seconds=0.2)
        name = f"{socket.gethostname()}-{secrets.token_hex(4)}"
        child = ChildProcess(address, self._keys.only(Role.CLIENT))
        self._start(loop, Supervisor(name, system.PYTHON, broker, child, is_warm))
        return name
