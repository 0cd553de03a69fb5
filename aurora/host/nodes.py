"""Each program's core, put together with its sockets and its disk, and run on a thread."""

import contextlib
import dataclasses
import secrets
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from types import TracebackType
from typing import Self

import msgspec

from aurora.client.supervisor import ClientOptions, Supervisor
from aurora.host import board, system
from aurora.host.addresses import LOOPBACK
from aurora.host.child import ChildProcess, Orders
from aurora.host.disk import SqliteDisk
from aurora.host.errands import Capability
from aurora.host.keys import Keys
from aurora.host.loop import Loop
from aurora.model import platforms
from aurora.protocol.core import Core
from aurora.protocol.messages import HEARTBEAT_SECONDS, ProxyAlive, Role, StoreAlive
from aurora.protocol.runs import Profile
from aurora.services.broker import Broker
from aurora.services.master import ProxyOptions
from aurora.services.message_store import MessageStore
from aurora.services.proxy import Proxy
from aurora.services.state_store import StateStore


@dataclass(frozen=True)
class Place:
    """Where to listen, and the host that others dial if that is another. Port 0 takes any free one."""

    host: str = LOOPBACK
    port: int = 0
    known_as: str | None = None


@dataclass(frozen=True)
class StoreOptions:
    capacity_bytes: int = 0
    is_backup: bool = False
    replication_seconds: float = 0.0


def profile(capability: Capability | None = None) -> Profile:
    """This machine, with no limits and no scores."""
    name, versions = (capability.name, list(capability.versions)) if capability else (None, [])
    return Profile(
        system.PYTHON,
        platforms.detected(),
        capability=name,
        versions=versions,
        machine=system.machine(),
    )


def client_name() -> str:
    return f"{socket.gethostname()}-{secrets.token_hex(3)}"


class Nodes:
    """Some of a grid's programs in this process. If one fails, `check` raises its exception."""

    def __init__(self, keys: Keys, io_threads: int = 1) -> None:
        self._keys, self._io_threads = keys, io_threads
        self._stack = contextlib.ExitStack()
        self._error: BaseException | None = None
        self._has_broker = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        self._stack.close()

    def check(self) -> None:
        if self._error:
            raise self._error

    def _listen(self, role: Role, place: Place, linger_seconds: float = 0.0) -> tuple[Loop, str]:
        loop = Loop(self._keys, role, self._io_threads)
        self._stack.callback(loop.close, linger_seconds)
        return loop, loop.listen(place.host, place.port, place.known_as)

    def _start(self, loop: Loop, core: Core, disk: SqliteDisk | None = None) -> None:
        def serve() -> None:
            try:
                loop.run(core, disk)
            except BaseException as error:
                self._error = self._error or error
            finally:
                # On the thread that started the workers, which takes its children with it when it ends.
                if isinstance(core, Supervisor):
                    core.leave()
                    loop.flush(core)

        thread = threading.Thread(target=serve, name=f"aurora {type(core).__name__}", daemon=True)
        thread.start()
        self._stack.callback(thread.join)
        self._stack.callback(loop.stop)

    def broker(
        self,
        place: Place,
        disk: SqliteDisk,
        beat_seconds: float = HEARTBEAT_SECONDS,
        aliases: Mapping[str, str] = {},
    ) -> str:
        loop, address = self._listen(Role.SERVICE, place)
        self._has_broker = True
        self._start(loop, Broker(disk, self._keys.public, beat_seconds, aliases), disk)
        return address

    def proxy(self, broker: str, place: Place, disk: SqliteDisk, options: ProxyOptions) -> str:
        loop, address = self._listen(Role.SERVICE, place)
        alive = ProxyAlive(disk.name, secrets.token_hex(8), disk.seat, address)
        options = dataclasses.replace(options, clock_offset=time.time() - time.monotonic())
        self._start(loop, Proxy(alive, broker, disk, options), disk)
        return address

    def state_store(self, broker: str, place: Place, disk: SqliteDisk, options: StoreOptions) -> str:
        loop, address = self._listen(Role.SERVICE, place)
        alive = StoreAlive("state", disk.name, disk.seat, address, **vars(options))
        self._start(loop, StateStore(alive, broker, disk), disk)
        return address

    def message_store(self, broker: str, place: Place, options: StoreOptions) -> str:
        (loop, address), name = self._listen(Role.SERVICE, place), secrets.token_hex(8)
        self._start(loop, MessageStore(StoreAlive("message", name, name, address, **vars(options)), broker))
        return address

    def client(
        self,
        broker: str,
        cores: int,
        options: ClientOptions,
        capability: Capability | None = None,
        place: Place | None = None,
        may_install: bool = False,
        is_guest: bool = False,
    ) -> Supervisor:
        """With a place, a push client. A guest's workers have the lowest priority."""
        # Its goodbye gets a moment to leave, unless the grid ends with it.
        loop, own = self._listen(Role.CLIENT, Place(), linger_seconds=0.0 if self._has_broker else 0.2)
        if place:
            options = dataclasses.replace(
                options, address=loop.listen(place.host, place.port, place.known_as)
            )
        orders = Orders(
            own, self._keys.only(Role.CLIENT), capability, self._io_threads, may_install, not self._has_broker
        )
        if cores > 1 and (file := system.shared_file(board.size_for(cores))):
            orders.board = self._stack.enter_context(file).fileno()
            options = dataclasses.replace(
                options, profile=msgspec.structs.replace(options.profile, can_huddle=True)
            )
        children = [ChildProcess(orders, options.profile.memory_bytes, is_guest) for _ in range(cores)]
        supervisor = Supervisor(options, broker, children)
        self._start(loop, supervisor)
        return supervisor
