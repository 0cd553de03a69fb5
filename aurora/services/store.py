"""What the two kinds of store share: making themselves known to the master."""

from aurora.protocol.core import Caller
from aurora.protocol.directory import Member
from aurora.protocol.messages import Message, Ok, Ping, Refused, StoreAlive

STALE = Refused("the run has moved on to a later epoch")


class Store(Member):
    def __init__(self, alive: StoreAlive, broker: str) -> None:
        super().__init__(broker, is_server=True)
        self.alive = alive

    def on_new_master(self) -> None:
        self.start_beating(self.report, lambda _: None)

    def handle(self, message: Message, caller: Caller) -> Message | None:
        return Ok() if isinstance(message, Ping) else self.unexpected(message, caller)

    def report(self) -> StoreAlive:
        return self.alive
