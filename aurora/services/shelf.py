"""Blobs on a disk. The last committed cut is never freed."""

import msgspec

from aurora.protocol import blobs
from aurora.protocol.core import Disk
from aurora.protocol.messages import Put, Retain
from aurora.protocol.runs import Blob

DROPPED = 2**63 - 1


class Fence(msgspec.Struct, order=True):
    epoch: int = 0
    cut: tuple[int, int] = (0, 0)


def _key(blob: Blob, piece: int) -> str:
    lease = blob.lease
    return f"blob/{lease.run}/{blob.kind}/{lease.epoch}/{blob.cut}/{lease.number}/{blob.number}/{piece}"


class Shelf:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._sizes = disk.sizes("blob/")
        self.used_bytes = sum(self._sizes.values())
        # The runs that may be strays.
        self._written = {key.split("/")[1] for key in self._sizes}

    def get(self, blob: Blob, piece: int) -> bytes | None:
        return self._disk.get(_key(blob, piece))

    def has(self, blob: Blob, piece: int) -> bool:
        return _key(blob, piece) in self._sizes

    def put(self, put: Put) -> None:
        key = _key(put.blob, put.piece)
        self.used_bytes += len(put.data) - self._sizes.get(key, 0)
        self._sizes[key] = len(put.data)
        self._disk.put(key, put.data)
        self._written.add(put.blob.lease.run)

    def read(self, blob: Blob) -> bytes:
        return blobs.join(blob, (self.get(blob, piece) or b"" for piece in blobs.piece_numbers(blob)))

    def write(self, blob: Blob, data: bytes) -> Blob:
        for put in blobs.pieces(blob, data):
            self.put(put)
        return blob

    def fence(self, run: str) -> Fence:
        saved = self._disk.get(f"fence/{run}")
        return msgspec.msgpack.decode(saved, type=Fence) if saved else Fence()

    def strays(self) -> list[str]:
        """Runs with no fence from a master, and no package in epoch 0, which only a submitter writes."""
        self._written = {
            run
            for run in self._written
            if not (self.fence(run).epoch or self._disk.sizes(f"blob/{run}/package/0/"))
        }
        return sorted(self._written)

    def retain(self, order: Retain) -> None:
        run, old, fence = order.run, self.fence(order.run), Fence(order.epoch, order.cut)
        if fence <= old:
            return
        self._disk.put(f"fence/{run}", msgspec.msgpack.encode(fence))
        for kind in ("state", "result") if fence.epoch > old.epoch else ("state",):
            for key in self._disk.sizes(f"blob/{run}/{kind}/"):
                epoch, cut = map(int, key.split("/")[3:5])
                is_abandoned = epoch < fence.epoch and (epoch, cut) > fence.cut
                if is_abandoned or (kind == "state" and (epoch, cut) < fence.cut):
                    self._delete(key)

    def drop(self, run: str) -> None:
        # The fence stays, to refuse writes that are still on their way.
        self._disk.put(f"fence/{run}", msgspec.msgpack.encode(Fence(DROPPED)))
        for key in self._disk.sizes(f"blob/{run}/"):
            self._delete(key)

    def _delete(self, key: str) -> None:
        self.used_bytes -= self._sizes.pop(key)
        self._disk.delete(key)
