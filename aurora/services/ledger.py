"""What the proxy keeps on disk about each run. A cut and its records are committed in one write."""

import math
from collections.abc import Iterator
from typing import Any

import msgspec

from aurora.protocol.chronicles import Chronicle
from aurora.protocol.core import Disk
from aurora.protocol.runs import Blob, Chunk, Cue, Cut, Goal, Outcome, Package, Shard, Stats, Totals


class Feeder(msgspec.Struct):
    life: str = ""
    call: int = 0
    goal: Goal = (-math.inf, 0, 0)
    until: float | None = None
    # One that is gone and has not finished is lost.
    is_gone: bool = False


class Script(msgspec.Struct):
    """What a session's feeders have asked for."""

    feeders: list[Feeder]
    cues: int = 0
    # The least of their goals, and how many cues it takes to get there.
    goal: Goal = (-math.inf, 0, 0)
    cues_to_goal: int = 0


class Entry(msgspec.Struct):
    run: str
    id: str
    # By the stores' names.
    shards: list[Shard]
    package: Package
    cut: Cut | None = None
    stats: Stats = msgspec.field(default_factory=Stats)
    epoch: int = 0
    # The cores that have served it, and what each client has committed.
    clients: set[str] = set()
    credits: dict[str, Totals] = {}
    chunks: int = 0
    outcome: Outcome | None = None
    # The seat of every state store that may hold any of it.
    seats: dict[str, str] = {}
    script: Script | None = None
    is_paused: bool = False


def _migrate(fields: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept a run on one state store."""
    if store := fields.pop("state_store", None):
        fields["shards"] = [{"end": fields["package"]["units"], "stores": [store]}]
        fields["seats"] = {store: ""}
    return fields


class Ledger:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk

    def entries(self) -> Iterator[Entry]:
        for key in self._disk.sizes("run/"):
            yield msgspec.convert(_migrate(msgspec.msgpack.decode(self._disk.get(key) or b"")), Entry)

    def save(self, entry: Entry, published: list[Chunk] | None = None) -> None:
        for chunk in published or ():
            self._disk.put(f"chunk/{entry.run}/{entry.chunks}", msgspec.msgpack.encode(chunk))
            entry.chunks += 1
        self._disk.put(f"run/{entry.run}", msgspec.msgpack.encode(entry, order="deterministic"))

    def chunks(self, entry: Entry, numbers: range | None = None) -> list[Chunk]:
        numbers = range(entry.chunks) if numbers is None else numbers
        saved = (self._disk.get(f"chunk/{entry.run}/{number}") or b"" for number in numbers)
        return [msgspec.msgpack.decode(data, type=Chunk) for data in saved]

    def chronicle(self, entry: Entry) -> Chronicle:
        saved = self._disk.get(f"log/{entry.run}")
        return msgspec.msgpack.decode(saved, type=Chronicle) if saved else Chronicle()

    def save_chronicle(self, entry: Entry, chronicle: Chronicle) -> None:
        self._disk.put(f"log/{entry.run}", msgspec.msgpack.encode(chronicle))

    def cues(self, entry: Entry) -> dict[int, Cue]:
        saved = {
            int(key.rpartition("/")[2]): self._disk.get(key) for key in self._disk.sizes(f"cue/{entry.run}/")
        }
        return {number: msgspec.msgpack.decode(saved[number] or b"", type=Cue) for number in sorted(saved)}

    def save_cue(self, entry: Entry, number: int, cue: Cue) -> None:
        self._disk.put(f"cue/{entry.run}/{number}", msgspec.msgpack.encode(cue))

    def remove_cue(self, entry: Entry, number: int) -> None:
        self._disk.delete(f"cue/{entry.run}/{number}")

    def blobs(self, entry: Entry) -> list[Blob]:
        """All that the run still needs from its state stores."""
        package, chunks = entry.package, [chunk.blob for chunk in self.chunks(entry)]
        states, finals = entry.cut.units if entry.cut else (), entry.outcome.finals if entry.outcome else ()
        return [package.code, package.model, *states, *chunks, *finals]

    def remove(self, entry: Entry) -> None:
        parts = [key for kind in ("chunk", "cue") for key in self._disk.sizes(f"{kind}/{entry.run}/")]
        for key in (f"run/{entry.run}", f"log/{entry.run}", *parts):
            self._disk.delete(key)
        for store in entry.seats:
            self.note_garbage(entry.run, store)

    def note_garbage(self, run: str, store: str, is_provisional: bool = False) -> None:
        """Kept until the store has dropped the run, since it may be away for long."""
        self._disk.put(f"drop/{store}/{run}", b"?" * is_provisional)

    def garbage(self, store: str) -> dict[str, bool]:
        """By run, whether it is provisional: garbage only if the grid has no such run or upload."""
        return {key.rpartition("/")[2]: size > 0 for key, size in self._disk.sizes(f"drop/{store}/").items()}

    def forget_garbage(self, run: str, store: str) -> None:
        self._disk.delete(f"drop/{store}/{run}")
