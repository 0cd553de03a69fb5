"""What the proxy keeps on disk about each run. A cut and its records are committed in one write."""

from collections.abc import Iterator

import msgspec

from aurora.protocol.core import Disk
from aurora.protocol.messages import Chunk, Cut, Outcome, Package, Stats


class Entry(msgspec.Struct):
    run: str
    id: str
    state_store: str
    package: Package
    cut: Cut | None
    stats: Stats
    epoch: int = 0
    clients: set[str] = set()
    chunks: int = 0
    outcome: Outcome | None = None


class Ledger:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk

    def entries(self) -> Iterator[Entry]:
        for key in self._disk.keys("run/"):
            yield msgspec.msgpack.decode(self._disk.get(key) or b"", type=Entry)

    def save(self, entry: Entry, published: list[Chunk] | None = None) -> None:
        for chunk in published or ():
            self._disk.put(f"chunk/{entry.run}/{entry.chunks}", msgspec.msgpack.encode(chunk))
            entry.chunks += 1
        self._disk.put(f"run/{entry.run}", msgspec.msgpack.encode(entry))

    def chunks(self, entry: Entry, numbers: range) -> list[Chunk]:
        saved = (self._disk.get(f"chunk/{entry.run}/{number}") or b"" for number in numbers)
        return [msgspec.msgpack.decode(data, type=Chunk) for data in saved]

    def remove(self, entry: Entry) -> None:
        for key in (f"run/{entry.run}", *self._disk.keys(f"chunk/{entry.run}/")):
            self._disk.delete(key)
