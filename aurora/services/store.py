"""What the two kinds of store share: making themselves known to the master."""

from typing import Literal

from aurora.protocol.core import Sleep, Steps
from aurora.protocol.directory import Member
from aurora.protocol.messages import HEARTBEAT_SECONDS, Refused, StoreAlive

STALE = Refused("the run has moved on to a later epoch")


class Store(Member):
    def __init__(self, kind: Literal["state", "message"], name: str, address: str, broker: str) -> None:
        super().__init__(broker)
        self._alive = StoreAlive(kind, name, address)
        self.spawn(self._beat())

    def on_new_master(self) -> None:
        if proxy := self.proxy():
            self.tell(proxy, self._alive)

    def _beat(self) -> Steps[None]:
        while True:
            yield Sleep(HEARTBEAT_SECONDS)
            self.on_new_master()
