"""The broker names the master proxy. Each new one's term is higher, and on disk before it is told."""

import math

import msgspec

from aurora.protocol.core import Caller, Core, Disk
from aurora.protocol.messages import SILENCE_SECONDS, FindMaster, Master, Message, ProxyAlive, Refused


class Office(msgspec.Struct):
    term: int
    name: str
    life: str
    address: str


class Broker(Core):
    def __init__(self, disk: Disk) -> None:
        super().__init__()
        self._disk = disk
        saved = disk.get("office")
        self._office = msgspec.msgpack.decode(saved, type=Office) if saved else None
        self._heard_at = math.inf
        self._past_lives: set[str] = set()

    def handle(self, message: Message, caller: Caller) -> Message | None:
        # After a restart, the master gets the usual time to speak up.
        self._heard_at = min(self._heard_at, self.now)
        if isinstance(message, ProxyAlive):
            self._consider(message)
        elif not isinstance(message, FindMaster):
            return self.unexpected(message, caller)
        if self._office is None:
            return Refused("no proxy has joined the broker", for_now=True)
        return Master(self._office.term, self._office.life, self._office.address)

    def _consider(self, proxy: ProxyAlive) -> None:
        office = self._office
        if office and office.life == proxy.life:
            self._heard_at = self.now
            return
        is_restart = office is not None and office.name == proxy.name and proxy.life not in self._past_lives
        if office is None or is_restart or self.now - self._heard_at > SILENCE_SECONDS:
            if office:
                self._past_lives.add(office.life)
            self._office = Office(office.term + 1 if office else 1, proxy.name, proxy.life, proxy.address)
            self._heard_at = self.now
            self._disk.put("office", msgspec.msgpack.encode(self._office))
