"""A submitter on real sockets, with blocking calls."""

import contextlib
import functools
import sys
import time
from collections.abc import Callable
from typing import Self, TypeVar

from aurora.client.supervisor import ClientOptions
from aurora.grid.depot import Disks
from aurora.grid.submitter import Submitter
from aurora.host import addresses, keys, nodes
from aurora.host.addresses import Grid
from aurora.host.background import Background
from aurora.host.errands import Capability
from aurora.host.keys import Keys
from aurora.host.loop import Loop
from aurora.host.nodes import Nodes, Place, StoreOptions
from aurora.protocol.core import Steps, expect
from aurora.protocol.messages import Message, Role
from aurora.services.master import ProxyOptions

T = TypeVar("T")


def printable(text: str) -> str:
    """Names and messages from other machines must not steer the terminal."""
    return "".join(
        letter if letter.isprintable() or letter == "\n" else ascii(letter)[1:-1] for letter in text
    )


def announcer() -> Callable[[str], None]:
    """Prints each note once."""
    return functools.cache(lambda note: print(printable(note), file=sys.stderr))


class Connection:
    def __init__(
        self,
        broker: str,
        own_keys: Keys,
        role: Role = Role.SUBMITTER,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.keys, self._loop, self._check = own_keys, Loop(own_keys, role), check
        self.submitter = Submitter(broker, announcer())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._loop.close()

    def do(self, steps: Steps[T], patience_seconds: float = float("inf")) -> T:
        task, give_up_at = self.submitter.spawn(steps), time.monotonic() + patience_seconds

        def is_over() -> bool:
            self._check()
            return task.is_done or time.monotonic() > give_up_at

        try:
            self._loop.run(self.submitter, until=is_over)
        finally:
            self.submitter.cancel(task)
        result: T = task.result
        return result

    def in_background(self) -> Background:
        """For a caller that must stay in touch between its calls. `do` and `ask` are then not to be used."""
        return Background(self._loop, self.submitter, self._check)

    def ask(
        self, message: Message, wanted: type[T], patience_seconds: float = 10.0, of_broker: bool = False
    ) -> T:
        return expect(self.do(self.submitter.ask(message, patience_seconds, of_broker)), wanted)


def standing(grid: Grid, role: Role = Role.SUBMITTER) -> Connection:
    broker = addresses.find_broker(grid, role)
    return Connection(broker.endpoint, keys.load(role, broker.ip, broker.port), role)


class Embedded(contextlib.ExitStack):
    """A private grid: services and a supervisor on threads of this process, and workers as its children.

    The workers start at once, since they take longest. `open` starts the rest, once the disks have the run.
    """

    def __init__(self, disks: Disks, cores: int, warm: int, capability: Capability | None = None) -> None:
        super().__init__()
        self._disks, self._keys = disks, keys.generate()
        with contextlib.ExitStack() as stack:
            self._nodes = stack.enter_context(Nodes(self._keys))
            self._broker = self._nodes.broker(Place(), disks.broker)
            options = ClientOptions("this machine", nodes.profile(capability), warm=warm)
            self._nodes.client(self._broker, cores, options, capability)
            self.enter_context(stack.pop_all())

    def open(self) -> Connection:
        self._nodes.proxy(self._broker, Place(), self._disks.proxy, ProxyOptions())
        self._nodes.state_store(self._broker, Place(), self._disks.states, StoreOptions())
        self._nodes.message_store(self._broker, Place(), StoreOptions())
        return self.enter_context(Connection(self._broker, self._keys, check=self._nodes.check))
