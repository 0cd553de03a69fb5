"""The state store keeps packages, checkpoints and records, as bytes that it never looks into.

A piece is on disk before it is acknowledged. The last committed cut is never freed.
"""

import msgspec

from aurora.protocol.core import Caller, Disk
from aurora.protocol.messages import Blob, Drop, Get, Message, Ok, Piece, Put, Refused, Retain
from aurora.services.store import STALE, Store

DROPPED = 2**63 - 1


class Fence(msgspec.Struct, order=True):
    epoch: int = 0
    cut: tuple[int, int] = (0, 0)


def _key(blob: Blob, piece: int) -> str:
    lease = blob.lease
    return f"blob/{lease.run}/{blob.kind}/{lease.epoch}/{blob.cut}/{lease.number}/{blob.number}/{piece}"


class StateStore(Store):
    def __init__(self, name: str, address: str, broker: str, disk: Disk) -> None:
        super().__init__("state", name, address, broker)
        self._disk = disk

    def handle(self, message: Message, caller: Caller) -> Message | None:
        match message:
            case Put(blob, piece, data):
                if blob.lease.epoch < self._fence(blob.lease.run).epoch:
                    return STALE
                self._disk.put(_key(blob, piece), data)
            case Get(blob, piece):
                found = self._disk.get(_key(blob, piece))
                if found is None:
                    return Refused(f"the state store no longer has a {blob.kind} of this run")
                return Piece(memoryview(found))
            case Retain(run, epoch, cut):
                self._retain(run, Fence(epoch, cut))
            case Drop(run):
                # The fence stays, to refuse writes that are still on their way.
                self._disk.put(f"fence/{run}", msgspec.msgpack.encode(Fence(DROPPED)))
                for key in self._disk.keys(f"blob/{run}/"):
                    self._disk.delete(key)
            case _:
                return self.unexpected(message, caller)
        return Ok()

    def _fence(self, run: str) -> Fence:
        saved = self._disk.get(f"fence/{run}")
        return msgspec.msgpack.decode(saved, type=Fence) if saved else Fence()

    def _retain(self, run: str, fence: Fence) -> None:
        old = self._fence(run)
        if fence <= old:
            return
        self._disk.put(f"fence/{run}", msgspec.msgpack.encode(fence))
        for kind in ("state", "result") if fence.epoch > old.epoch else ("state",):
            for key in self._disk.keys(f"blob/{run}/{kind}/"):
                epoch, cut = map(int, key.split("/")[3:5])
                is_abandoned = epoch < fence.epoch and (epoch, cut) > fence.cut
                if is_abandoned or (kind == "state" and (epoch, cut) < fence.cut):
                    self._disk.delete(key)
