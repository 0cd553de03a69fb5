"""The state store keeps packages, checkpoints and records, as bytes that it never looks into.

A piece is on disk before it is acknowledged.
"""

import math

from aurora.protocol import blobs
from aurora.protocol.core import Caller, Disk, GridError, Sleep, Steps, log
from aurora.protocol.messages import (
    PIECE_BYTES,
    SILENCE_SECONDS,
    Copy,
    Drop,
    Get,
    Message,
    Ok,
    Piece,
    Put,
    Refused,
    Retain,
    StoreAlive,
)
from aurora.protocol.runs import MIB, Blob
from aurora.services.shelf import DROPPED, Shelf
from aurora.services.store import STALE, Store

# Left on the disk for its owner, and for the writes that free room.
SPARE_DISK_BYTES = 64 * MIB
STRAYS_AT_ONCE = 100


class StateStore(Store):
    def __init__(self, alive: StoreAlive, broker: str, disk: Disk) -> None:
        super().__init__(alive, broker)
        self._disk, self._shelf = disk, Shelf(disk)
        self._full_until = self._next_copy_at = -math.inf
        # Who last asked for each copy that is under way.
        self._copying: dict[tuple[str, Blob, int], Caller] = {}

    def report(self) -> StoreAlive:
        self.alive.used_bytes, self.alive.is_full = self._shelf.used_bytes, self.now < self._full_until
        self.alive.strays = self._shelf.strays()[:STRAYS_AT_ONCE]
        return self.alive

    def handle(self, message: Message, caller: Caller) -> Message | None:
        shelf = self._shelf
        match message:
            case Put(blob, piece, data):
                if blob.lease.epoch < shelf.fence(blob.lease.run).epoch:
                    return STALE
                if len(data) > PIECE_BYTES:
                    return Refused(f"a piece has at most {PIECE_BYTES:,} bytes")
                if not shelf.has(blob, piece) and (refusal := self._lack_of_room(len(data))):
                    if self.now > self._full_until:
                        log.warning("State store: %s", refusal.reason)
                    self._full_until = self.now + SILENCE_SECONDS
                    return refusal
                shelf.put(message)
            case Get(blob, piece):
                found = shelf.get(blob, piece)
                return (
                    Refused("the state store has no such piece")
                    if found is None
                    else Piece(memoryview(found))
                )
            case Copy(source, wanted):
                job = source, wanted[-1], len(wanted)
                if job not in self._copying:
                    self.spawn(self._copy(job, wanted))
                self._copying[job] = caller
                return None
            case Retain():
                shelf.retain(message)
            case Drop(run):
                shelf.drop(run)
            case _:
                return super().handle(message, caller)
        return Ok()

    def _lack_of_room(self, size: int) -> Refused | None:
        if 0 < self.alive.capacity_bytes < self._shelf.used_bytes + size:
            return Refused(f"the state store {self.alive.name} has filled its Memory", for_now=True)
        if self._disk.free_bytes() < size + SPARE_DISK_BYTES:
            return Refused(f"the disk of the state store {self.alive.name} is full", for_now=True)
        return None

    def _copy(self, job: tuple[str, Blob, int], wanted: list[Blob]) -> Steps[None]:
        shelf, answer = self._shelf, Ok()

        def copy(blob: Blob) -> Steps[Refused | None]:
            data = yield from blobs.download(self, [job[0]], blob, blobs.PATIENCE_SECONDS / 4)
            refusal = STALE if shelf.fence(blob.lease.run).epoch == DROPPED else self._lack_of_room(len(data))
            if refusal is None:
                shelf.write(blob, data)
            return refusal

        if missing := [b for b in wanted if not all(shelf.has(b, piece) for piece in blobs.piece_numbers(b))]:
            yield Sleep(self._next_copy_at - self.now)
            self._next_copy_at = self.now + self.alive.replication_seconds
        try:
            refusals = yield from self.together(map(copy, missing), blobs.AT_ONCE)
        except GridError as error:
            # A damaged source is not this store's fault, and anything else may pass.
            refusals = [Refused(str(error), for_now=not isinstance(error, blobs.Lost))]
        self.answer(self._copying.pop(job), next(filter(None, refusals), answer))
