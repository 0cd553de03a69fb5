"""A submitter on real sockets, with blocking calls."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from aurora.grid.submitter import Submitter
from aurora.host import config, keys
from aurora.host.disk import SqliteDisk
from aurora.host.keys import Keys
from aurora.host.loop import Loop
from aurora.host.nodes import Nodes, Place
from aurora.protocol.core import Steps
from aurora.protocol.messages import Role

T = TypeVar("T")


class Connection:
    def __init__(self, broker: str, own_keys: Keys, check: Callable[[], None] = lambda: None) -> None:
        self._loop, self._check = Loop(own_keys, Role.SUBMITTER), check
        self._said: set[str] = set()
        self.submitter = Submitter(broker, self._say_waiting)

    def _say_waiting(self, reason: str) -> None:
        if reason not in self._said:
            self._said.add(reason)
            print(f"Waiting: {reason}.", file=sys.stderr)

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

    def close(self) -> None:
        self._loop.close()


def standing(grid: str | os.PathLike[str] | config.BrokerAddress) -> "contextlib.closing[Connection]":
    """Connect to a grid, given its broker's address or an ini file with a [Broker] section."""
    broker = grid if isinstance(grid, config.BrokerAddress) else config.find_broker(grid)
    return contextlib.closing(Connection(broker.endpoint, keys.load(Role.SUBMITTER)))


@contextlib.contextmanager
def embedded(clients: int, warm: int) -> Iterator[Connection]:
    """A private grid: services and supervisors on threads of this process, and workers as its children."""
    own_keys = keys.generate()
    with Nodes(own_keys, lambda _: SqliteDisk()) as nodes:
        broker = nodes.services(Place())
        for number in range(clients):
            nodes.client(broker, is_warm=number < warm)
        with contextlib.closing(Connection(broker, own_keys, nodes.check)) as connection:
            yield connection
